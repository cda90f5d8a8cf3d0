"""Constant evaluation in numpy. Only the pure ops listed here ever run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._ir.sizes import Free
from rewriter._ir.value import Array, Value


def _narrow(x: Array, axis: int, start: int, stop: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keep_dims: reduce(x, axis=axes, keepdims=keep_dims)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddN": lambda *parts: functools.reduce(np.add, parts),
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Neg": np.negative,
    "Abs": np.abs,
    "Square": np.square,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Round": np.round,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
    "Where": np.where,
    "MatMul": np.matmul,
    "Range": np.arange,
    "Cast": lambda x, dtype: x if x.dtype == object else x.astype(dtype),
    "Fill": lambda shape, x: np.broadcast_to(x, tuple(shape.ravel())),
    "BroadcastTo": lambda x, shape: np.broadcast_to(x, tuple(shape)),
    "Tile": np.tile,
    "Reshape": lambda x, shape: x.reshape(shape),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Reverse": np.flip,
    "ExpandDims": np.expand_dims,
    "Squeeze": np.squeeze,
    "Take": lambda x, axis, index: np.take(x, index, axis),
    "Gather": np.take,
    "Narrow": _narrow,
    "Stack": lambda *parts, axis: np.stack(parts, axis),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Sum": _reduction(np.sum),
    "Mean": _reduction(np.mean),
    "Prod": _reduction(np.prod),
    "Max": _reduction(np.max),
    "Min": _reduction(np.min),
    "Any": _reduction(np.any),
    "All": _reduction(np.all),
}

# The ops that also run on symbolic sizes, and how many of their leading inputs may be symbolic.
_ON_SIZES: dict[str, int | None] = {
    **dict.fromkeys(("Stack", "Concat", "Mul")),
    **dict.fromkeys(("Take", "Narrow", "Gather", "ExpandDims", "Squeeze", "Reshape", "Prod", "Cast"), 1),
}


def set_constant(value: Value, array: Array) -> None:
    value.const = array
    if array.size and array.dtype != object:
        first = array.flat[0]
        if not any(array.strides) or (first == array.flat[-1] and (array == first).all()):
            value.fill = first.item()


def annotate(value: Value) -> None:
    if value.op == "Dim":
        size = value.inputs[0].size(value.attrs["axis"])
        _set_sizes(value, np.array(size, object))
    elif value.op in _FUNCTIONS and all(operand.const is not None for operand in value.inputs):
        _fold(value)
    elif value.op == "Fill":
        value.fill = value.inputs[1].scalar
    elif value.op in _ON_SIZES and value.dtype is not None and value.dtype.kind == "i":
        _fold_sizes(value)


def _fold(value: Value) -> None:
    shape = [size for size in value.shape or () if isinstance(size, int)]
    if value.dtype is None or value.shape is None or len(shape) < len(value.shape):
        return
    limits.check_constant(shape, value.dtype.itemsize, value.name)
    with np.errstate(all="ignore"):
        result = _FUNCTIONS[value.op](*(operand.const for operand in value.inputs), **value.attrs)
        array = np.asarray(result, value.dtype)
    value.graph.constant_bytes += array.nbytes if array.flags.owndata else 0
    if value.graph.constant_bytes > 4 * limits.CONSTANT_BYTES:
        raise LoadError(
            f"At '{value.name}', the constants that the graph computes pass the limit of 8 GiB.",
            "Convert the model in parts, with --inputs and --outputs.",
        )
    set_constant(value, array)


def _fold_sizes(value: Value) -> None:
    if not all(v.sizes is not None or (v.const is not None and v.const.size <= 64) for v in value.inputs):
        return
    symbolic = value.inputs[: _ON_SIZES[value.op]]
    rest = [operand.const for operand in value.inputs[len(symbolic) :]]
    if any(operand is None for operand in rest):
        return
    operands = [v.array.astype(object) if v.sizes is None else v.sizes for v in symbolic]
    _set_sizes(value, np.asarray(_FUNCTIONS[value.op](*operands, *rest, **value.attrs), object))


def _set_sizes(value: Value, sizes: Array) -> None:
    if not any(isinstance(size, Free) for size in sizes.flat):
        set_constant(value, sizes.astype(value.dtype))
    elif sizes.ndim <= 1 and all(size.scale > 0 for size in sizes.flat if isinstance(size, Free)):
        value.sizes = sizes
