"""The files beside an ONNX model that hold its weights."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewriter._base.errors import LoadError

if TYPE_CHECKING:
    import onnx

_HOLDING_TENSORS = ("ModelProto", "GraphProto", "FunctionProto", "NodeProto", "AttributeProto", "SparseTensorProto")


def data_name(model: Path, digest: str) -> str:
    """Of the file to which we write a model's weights."""
    return f"{_as_text(model)}.{digest[:16]}.data"


def data_files(model: Path) -> list[Path]:
    """Those beside it that have such a name."""
    return sorted(model.parent.glob(glob.escape(_as_text(model)) + "." + "[0-9a-f]" * 16 + ".data"))


def _as_text(model: Path) -> str:
    """The model stores the name, and protobuf takes only UTF-8."""
    return model.name.encode(errors="backslashreplace").decode().replace("\\udc", "%")


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "TensorProto":
            yield message
        elif message.DESCRIPTOR.name in _HOLDING_TENSORS:
            for field, value in message.ListFields():
                if field.message_type:
                    pending += value if field.is_repeated else [value]


def weight_files(model: onnx.ModelProto) -> list[str]:
    """The names that a model of any converter refers to."""
    entries = (entry for tensor in tensors_in(model) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def weights_beside(path: Path, model: onnx.ModelProto, may_link_out: bool = False) -> dict[str, Path]:
    """Those files by their names. Each must lie in the model's folder."""
    files = {name: path.parent / name for name in weight_files(model)}
    for name, file in files.items():
        if Path(name).anchor:
            raise LoadError(f"The weights of '{path}' are at the absolute path '{name}'.", "ONNX takes a relative one.")
        is_inside = "\0" not in name and ".." not in Path(name).parts
        if not is_inside or not (may_link_out or file.resolve().is_relative_to(path.parent.resolve())):
            raise LoadError(f"The weights of '{path}' are in '{name}', outside its folder.", "Put them beside it.")
        if not os.path.isfile(file):
            raise LoadError(f"The weights of '{path}' are in '{name}', which is missing.", "Put it beside the model.")
    return files
