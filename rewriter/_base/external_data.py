"""The files beside an ONNX model that hold its weights."""

from __future__ import annotations

import glob
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def data_name(model: Path, digest: str) -> str:
    """Of the file to which we write a model's weights."""
    return f"{_as_text(model)}.{digest[:16]}.data"


def data_files(model: Path) -> list[Path]:
    """Those beside it that have such a name."""
    return sorted(model.parent.glob(glob.escape(_as_text(model)) + "." + "[0-9a-f]" * 16 + ".data"))


def _as_text(model: Path) -> str:
    """The model stores the name, and protobuf takes only UTF-8."""
    return model.name.encode(errors="backslashreplace").decode().replace("\\udc", "%")


def weight_files(model: onnx.ModelProto) -> list[str]:
    """The names that a model of any converter refers to."""
    names: set[str] = set()
    graphs = [model.graph]
    while graphs:
        graph = graphs.pop()
        tensors = list(graph.initializer)
        for node in graph.node:
            tensors += [attribute.t for attribute in node.attribute if attribute.HasField("t")]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        for tensor in tensors:
            names.update(entry.value for entry in tensor.external_data if entry.key == "location")
    return sorted(names)
