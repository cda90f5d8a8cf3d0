"""Node attributes and tensors as plain Python and numpy values."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import ConversionError, LoadError
from rewriter._ir.value import Array, DType
from rewriter._source.graph import ForeignType

# DataType number -> the numpy type, and the TensorProto field that lists its elements.
_TYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    7: ("object", "string_val"),
    8: ("complex64", "scomplex_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    12: ("uint8", "int_val"),  # quint8, which only Dequantize gives a meaning
    17: ("uint16", "int_val"),
    18: ("complex128", "dcomplex_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
_DTYPES = {number: np.dtype(name) for number, (name, _) in _TYPES.items()}
_REFERENCE_OFFSET = 100


@dataclass(frozen=True)
class FunctionName:
    name: str


def dtype_of(number: int) -> DType | ForeignType:
    known = _DTYPES.get(number % _REFERENCE_OFFSET)
    return ForeignType(number) if known is None else known


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


_DECODERS: dict[str, Any] = {"type": dtype_of, "shape": shape_of, "func": lambda f: FunctionName(f.name)}


def decode(attribute: Any) -> Any:
    """A hashable Python value. A tensor stays a message until `array_of` is asked for it."""
    if (number := attribute.type) in _DTYPES:  # as most attributes are
        return _DTYPES[number]
    kind = attribute.WhichOneof("value")
    if kind == "list":
        fields = attribute.list.ListFields()
        if not fields:
            return ()
        field, items = fields[0]
        return tuple(map(_DECODERS[field.name], items) if field.name in _DECODERS else items)
    if kind is None:
        return None
    return _DECODERS[kind](getattr(attribute, kind)) if kind in _DECODERS else getattr(attribute, kind)


def is_tensor(decoded: Any) -> bool:
    return isinstance(decoded, np.ndarray) or hasattr(decoded, "tensor_content")


def is_plain(tensor: Any) -> bool:
    """Whether it holds floats or integers, as weights do."""
    return tensor.dtype in (1, 2, 3, 9, 19)


def array_of(tensor: Any, name: str) -> Array:
    if isinstance(tensor, np.ndarray):
        return tensor
    if not tensor.tensor_shape.dim and tensor.dtype in (1, 3) and not tensor.tensor_content:
        listed = tensor.float_val if tensor.dtype == 1 else tensor.int_val
        return np.array(listed[0] if listed else 0, _DTYPES[tensor.dtype])  # most constants of an unrolled graph
    if tensor.dtype not in _TYPES:
        raise ConversionError(
            f"The constant '{name}' has TensorFlow's type number {tensor.dtype}, which is not supported.",
            "Export the model in float32.",
        )
    dtype, shape = _DTYPES[tensor.dtype], [dim.size for dim in tensor.tensor_shape.dim]
    repeated = len(tensor.string_val[-1]) if 0 < len(tensor.string_val) < math.prod(shape) else 0  # it fills the rest
    limits.check_constant(shape, dtype.itemsize + repeated, name)
    try:
        return _elements(tensor, dtype, shape)
    except (ValueError, OverflowError) as error:
        raise LoadError(
            f"The constant '{name}' is damaged: its data does not fit its shape {shape}.",
            "Get a fresh copy of the model.",
        ) from error


def _elements(tensor: Any, dtype: DType, shape: list[int]) -> Array:
    if min(shape, default=0) < 0:
        raise ValueError
    content = tensor.tensor_content
    if content and dtype.kind == "O":
        return _strings(content, math.prod(shape)).reshape(shape)
    if content:
        return np.frombuffer(content, dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)
    listed = list(getattr(tensor, _TYPES[tensor.dtype][1]))
    if dtype == np.float16:
        flat = np.array(listed, np.uint16).view(dtype)
    elif dtype.kind == "c":
        flat = np.array(listed, np.finfo(dtype).dtype).view(dtype)
    else:
        flat = np.array(listed, dtype)
    if not len(flat):
        flat = np.array([b"" if dtype.kind == "O" else 0], dtype)
    if len(flat) == 1:
        return np.broadcast_to(flat.reshape(()), shape) if shape else flat.reshape(())
    return np.pad(flat, (0, math.prod(shape) - len(flat)), "edge").reshape(shape)


def _strings(content: bytes, count: int) -> Array:
    """As TensorFlow's C++ writes them: every length as a varint, and then all the bytes."""
    lengths: list[int] = []
    position = 0
    while len(lengths) < count:
        end = next((k for k in range(position, len(content)) if content[k] < 0x80), None)
        if end is None:
            raise ValueError
        lengths.append(sum((byte & 0x7F) << 7 * k for k, byte in enumerate(content[position : end + 1])))
        position = end + 1
    edges = list(itertools.accumulate(lengths, initial=position))
    if edges[-1] != len(content):
        raise ValueError
    return np.array([content[start:stop] for start, stop in itertools.pairwise(edges)], object)
