"""The files of an ONNX model. This module loads before the workers start, so it imports its libraries late."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, first_line
from rewriter._base.external_data import weights_beside
from rewriter._base.files import read_bytes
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


def files_of(path: Path) -> list[Path]:
    try:
        return [path, *weights_beside(path, parsed(path)).values()]
    except LoadError:  # the reader says why
        return [path]


def is_a_result(path: Path) -> bool:
    try:
        return any(entry.key == "rewriter.origin" for entry in parsed(path).metadata_props)
    except LoadError:
        return False
