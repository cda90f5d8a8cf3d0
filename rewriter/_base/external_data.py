"""The files beside an ONNX model that hold its weights."""

from __future__ import annotations

import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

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


def weight_files(model: onnx.ModelProto) -> list[str]:
    """The names that a model of any converter refers to."""
    names: set[str] = set()
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "TensorProto":
            names.update(entry.value for entry in message.external_data if entry.key == "location")
        elif message.DESCRIPTOR.name in _HOLDING_TENSORS:
            for field, value in message.ListFields():
                if field.message_type:
                    pending += value if field.is_repeated else [value]
    return sorted(names)
