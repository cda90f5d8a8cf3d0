"""The files of an ONNX model. This module loads before the workers start, so it imports its libraries late."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, first_line
from rewriter._base.files import read_bytes
from rewriter._base.onnx_terms import graphs_in
from rewriter._base.workers.onnxruntime_calls import import_onnxruntime

FRESH_COPY = "Copy or download it again, in binary mode."


def import_with_onnx() -> None:
    import onnx  # noqa: F401

    import_onnxruntime()


def parsed(path: Path) -> Any:
    """Without its external data."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(read_bytes(path))
    except (DecodeError, UnicodeDecodeError) as error:
        raise damaged(path, first_line(error)) from error
    if not model.graph.output or not model.opset_import:
        raise damaged(path, "it has no graph, no outputs or no opset")
    return model


def damaged(path: Path, cause: str) -> LoadError:
    return LoadError(f"'{path}' is an ONNX model that is truncated or damaged: {cause}.", FRESH_COPY)


def tensors_in(model: Any) -> Iterator[Any]:
    graphs = list(graphs_in(model.graph))
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    for attribute in (each for body in (*graphs, *model.functions) for node in body.node for each in node.attribute):
        yield from (attribute.t,) if attribute.HasField("t") else attribute.tensors


def data_files(path: Path, model: Any) -> dict[str, Path]:
    """By the name that the model gives. Each must lie in the model's folder, links followed."""
    found, folder = {}, path.parent.resolve()
    for entry in (entry for tensor in tensors_in(model) for entry in tensor.external_data if entry.key == "location"):
        file = path.parent / entry.value
        if "\0" in entry.value or ".." in Path(entry.value).parts or not file.resolve().is_relative_to(folder):
            raise LoadError(
                f"The weights of '{path}' are in '{entry.value}', outside its folder.", "Put them beside it."
            )
        if not file.is_file():
            raise LoadError(
                f"The weights of '{path}' are in '{entry.value}', which is missing.", "Put it beside the model."
            )
        found[entry.value] = file
    return found


def files_of(path: Path) -> list[Path]:
    try:
        return [path, *data_files(path, parsed(path)).values()]
    except LoadError:  # the reader says why
        return [path]


def is_a_result(path: Path) -> bool:
    try:
        return any(entry.key == "rewriter.origin" for entry in parsed(path).metadata_props)
    except LoadError:
        return False
