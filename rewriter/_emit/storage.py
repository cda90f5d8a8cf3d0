"""Writing a model to disk without another copy of its weights."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from rewriter._base import limits
from rewriter._base.external_data import data_name

_LARGE = 1 << 16  # bytes
_INLINE = 1024  # up to this many bytes, a tensor stays in the model's own file


def save(model: ir.Model, path: Path, external: bool = False) -> onnx.ModelProto:
    """Returns the model without its large weights. They go to a file beside it if asked, or if they do not fit."""
    large = [tensor for tensor in model.graph.initializers.values() if _bytes(tensor) >= _LARGE]
    has_weights = any(_bytes(tensor) > _INLINE for tensor in model.graph.initializers.values())
    if (external and has_weights) or sum(map(_bytes, large)) > limits.FILE_BYTES - (1 << 26):
        _move_out(model, path)
        large = []
    for tensor in large:
        del model.graph.initializers[tensor.name or ""]
    proto = ir.to_proto(model)
    for tensor in large:
        model.graph.register_initializer(tensor)
    _write(proto, large, path)
    return proto


def _bytes(tensor: ir.Value) -> int:
    data = tensor.const_value
    return 0 if data is None or data.dtype.is_string() else data.nbytes


def _move_out(model: ir.Model, path: Path) -> None:
    """The file is named for its contents, so that an older model of this name keeps its own until it is replaced."""
    digest = hashlib.sha256()
    for tensor in model.graph.initializers.values():
        if tensor.const_value is not None and _bytes(tensor):
            digest.update(f"{tensor.name}".encode())
            digest.update(np.ascontiguousarray(tensor.const_value.numpy()).reshape(-1).data)
    name = data_name(path, digest.hexdigest())
    ir.external_data.unload_from_model(model, path.parent, name, size_threshold_bytes=_INLINE)


def _write(proto: onnx.ModelProto, weights: list[ir.Value], path: Path) -> None:
    """Protobuf would hold each weight three times over to serialise it, so these are appended to its bytes."""
    pieces: list[bytes | memoryview] = [proto.graph.SerializeToString(deterministic=True)]
    for tensor in weights:
        assert tensor.const_value is not None
        array = tensor.const_value.numpy()
        head = onnx.TensorProto(name=tensor.name, dims=array.shape, data_type=tensor.const_value.dtype.value)
        start = head.SerializeToString() + _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
        little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        header = _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + array.nbytes)
        pieces += [header, start, little_endian.data]
    rest = onnx.ModelProto()
    rest.CopyFrom(proto)
    rest.ClearField("graph")
    with path.open("wb") as file:
        file.write(rest.SerializeToString(deterministic=True))
        file.write(_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, sum(map(len, pieces))))
        file.writelines(pieces)


def _field(number: int, length: int) -> bytes:
    """What comes before `length` bytes of a field, in protobuf's encoding."""
    encoded = bytearray([number << 3 | 2])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
