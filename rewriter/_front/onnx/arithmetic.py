"""ONNX's elementwise ops, products, reductions and windows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter._front.onnx.layout import Attrs
from rewriter._front.onnx.table import operator
from rewriter._front.onnx.types import numpy_type
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import BOOL, FLOAT32, INT32, INT64, Value
from rewriter._lower.common.products import einsum, matmul
from rewriter._lower.common.registry import integers
from rewriter._lower.onnx_cells import activated

# For the activations that take parameters: what those are unless they are given.
PARAMETERS = {
    "Affine": (1.0, 0.0),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "LeakyRelu": (0.01,),
    "ScaledTanh": (1.0, 1.0),
    "ThresholdedRelu": (1.0,),
}
_EXACT = 1 << 24  # float32 holds every integer up to here. No loop is taken to have more steps
_OF_SEVERAL = {"Max": ops.Maximum, "Min": ops.Minimum, "Sum": ops.Add}
_REDUCTIONS = {f"Reduce{op.name}": op for op in (ops.Sum, ops.Mean, ops.Max, ops.Min, ops.Prod)}


@operator("Elu", "HardSigmoid", "LeakyRelu", "ThresholdedRelu")
def _activation(attrs: Attrs, x: Value) -> Value:
    given = [attrs.get(key, usual) for key, usual in zip(("alpha", "beta"), PARAMETERS[attrs["op"]])]
    return activated(attrs["op"], given, x)


@operator(*_OF_SEVERAL)
def _of_several(attrs: Attrs, *operands: Value) -> Value:
    combined = functools.partial(functools.reduce, functools.partial(apply, _OF_SEVERAL[attrs["op"]]))
    whole = _as_integers(operands) if attrs["op"] != "Sum" else None
    return build.cast(combined(whole), FLOAT32) if whole else combined(operands)


@operator("Less", "Greater")
def _compared(attrs: Attrs, *operands: Value) -> Value:
    """Rounding to float32 cannot change a comparison with a small constant, or with a size."""
    whole = _as_integers(operands)
    if whole and any(x.const is not None or _is_a_size(x) for x in whole):
        operands = whole
    left, right = operands if attrs["op"] == "Less" else reversed(operands)
    return apply(ops.Less, left, right)


def _as_integers(operands: Sequence[Value]) -> tuple[Value, ...] | None:
    """tf2onnx casts integers to float32 to compare them, which hides that a loop counts its steps."""
    found = []
    for x in operands:
        if x.dtype == FLOAT32 and x.op is ops.Cast and x.inputs[0].dtype == INT32:
            found.append(x.inputs[0])
        elif x.dtype == FLOAT32 and x.scalar is not None and abs(x.scalar) < _EXACT and x.scalar % 1 == 0:
            found.append(build.cast(x, INT32))
    return tuple(found) if len(found) == len(operands) else None


def _is_a_size(x: Value) -> bool:
    """That of one axis. A product of sizes may well be too large for float32."""
    if x.op in (ops.Maximum, ops.Minimum):
        return all(each.const is not None or _is_a_size(each) for each in x.inputs)
    sizes = x.sizes if isinstance(x.sizes, tuple) else (x.sizes,)
    return all(isinstance(size, int) or (size is not None and size.only_factor is not None) for size in sizes)


@operator("Add")
def _sum(attrs: Attrs, left: Value, right: Value) -> Value:
    """tf2onnx writes a loop's mask as c * a + (not c) * b. Outside a loop that stays, since it spreads a NaN."""
    if not left.loops:
        return left + right
    for (test, chosen), (opposite, other) in itertools.product(_gated(left), _gated(right)):
        if apply(ops.LogicalNot, test) is opposite or apply(ops.LogicalNot, opposite) is test:
            return apply(ops.Where, test, chosen, other)
    return left + right


def _gated(product: Value) -> list[tuple[Value, Value]]:
    """Each way to read it as a truth value times something."""
    pairs = itertools.permutations(product.inputs) if product.op is ops.Mul else ()
    return [(gate.inputs[0], x) for gate, x in pairs if gate.op is ops.Cast and gate.inputs[0].dtype == BOOL]


@operator("Clip")
def _clip(attrs: Attrs, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = apply(ops.Maximum, x, low) if low else x
    return apply(ops.Minimum, x, high) if high else x


@operator("Pow")
def _power(attrs: Attrs, x: Value, exponent: Value) -> Value | None:
    return apply(ops.Pow, x, build.cast(exponent, x.dtype)) if np.issubdtype(x.dtype, np.floating) else None


@operator("Cast", "CastLike")
def _cast(attrs: Attrs, x: Value, like: Value | None = None) -> Value | None:
    dtype = like.dtype if like else numpy_type(attrs["to"])
    if x.op is ops.Cast and x.dtype == FLOAT32 and _is_a_size(x.inputs[0]):
        x = x.inputs[0]
    return build.cast(x, dtype) if all(np.dtype(each).kind in "biuf" for each in (x.dtype, dtype)) else None


@operator("Dropout")
def _dropout(attrs: Attrs, x: Value, rate: Value | None = None, is_on: Value | None = None) -> list[Value] | None:
    if is_on and is_on.fill is not False and is_on.fill != 0:
        return None
    return [x, apply(ops.Fill, apply(ops.Shape, x), x.graph.const(True))]


@operator("Softmax", "LogSoftmax")
def _softmax(attrs: Attrs, x: Value) -> Value | None:
    if not x.rank:
        return None
    axis, last = build.from_front(attrs.get("axis", -1), x.rank), x.rank - 1
    return build.move_axis(apply(ops.Op.defined[attrs["op"]], build.move_axis(x, axis, last)), last, axis)


@operator(*_REDUCTIONS)
def _reduced(attrs: Attrs, x: Value, axes: Value | None = None) -> Value | None:
    listed = integers(axes) if axes else attrs.get("axes", [])
    if listed is None or x.rank is None or np.dtype(x.dtype).kind == "b":
        return None
    listed = listed or ([] if attrs.get("noop_with_empty_axes") else range(x.rank))
    return build.reduce(_REDUCTIONS[attrs["op"]], x, listed, bool(attrs.get("keepdims", 1)))


@operator("GlobalAveragePool", "GlobalMaxPool")
def _pooled_whole(attrs: Attrs, x: Value) -> Value | None:
    op = ops.Max if attrs["op"] == "GlobalMaxPool" else ops.Mean
    return build.reduce(op, x, range(2, x.rank), keep_dims=True) if x.rank else None


@operator("ArgMax", "ArgMin")
def _place_of_the_extreme(attrs: Attrs, x: Value) -> Value | None:
    if attrs.get("select_last_index") or not x.rank:
        return None
    axis = build.from_front(attrs.get("axis", 0), x.rank)
    place = apply(ops.Op.defined[attrs["op"]], x, axis=axis, dtype=INT64)
    return build.expand_dims(place, axis) if attrs.get("keepdims", 1) else place


@operator("CumSum")
def _running_sum(attrs: Attrs, x: Value, axis: Value) -> Value | None:
    if axis.const is None:
        return None
    flags = {key: bool(attrs.get(key)) for key in ("exclusive", "reverse")}
    return apply(ops.Cumsum, x, x.graph.const(axis.const.reshape(()), INT32), **flags)


@operator("MatMul")
def _product(attrs: Attrs, left: Value, right: Value) -> Value | None:
    if left.rank is None and right.rank == 2:
        return left @ right
    if not (left.rank and right.rank):
        return None
    rows = build.expand_dims(left, 0) if left.rank == 1 else left
    result = rows @ (build.expand_dims(right, 1) if right.rank == 1 else right)
    result = build.squeeze(result, -2) if left.rank == 1 else result
    return build.squeeze(result, -1) if right.rank == 1 else result


@operator("Einsum")
def _einsum(attrs: Attrs, *operands: Value) -> Value | None:
    return einsum(*operands, equation=attrs["equation"]) if b"->" in attrs["equation"] else None


@operator("Gemm")
def _dense(attrs: Attrs, left: Value, right: Value, bias: Value | None = None) -> Value:
    product = matmul(left, right, transpose_a=bool(attrs.get("transA")), transpose_b=bool(attrs.get("transB")))
    product = product * attrs.get("alpha", 1)
    if bias and bias.op is ops.Squeeze and bias.attrs["axis"] == 0 and bias.rank == 1:  # tf2onnx, for one row
        bias = bias.inputs[0]
    return product + bias * attrs.get("beta", 1) if bias else product


def _window(attrs: Attrs, rank: int) -> dict[str, Any] | None:
    """With an entry for every axis. The channels come first."""
    mode = attrs.get("auto_pad", b"NOTSET")
    if mode == b"SAME_LOWER" or attrs.get("ceil_mode"):
        return None
    margins = np.reshape(attrs.get("pads") or [0, 0] * (rank - 2), (2, -1)).T.ravel().tolist()
    padding = b"SAME" if mode == b"SAME_UPPER" else b"EXPLICIT" if any(margins) else b"VALID"
    explicit = (0, 0, 0, 0, *margins) if any(margins) else ()
    return _steps(attrs, rank) | {"padding": padding, "explicit_paddings": explicit}


def _steps(attrs: Attrs, rank: int) -> dict[str, Any]:
    steps = {key: (1, 1, *attrs.get(key, [1] * (rank - 2))) for key in ("strides", "dilations")}
    return {**steps, "data_format": b"NC"}


def _biased(x: Value, bias: Value | None) -> Value:
    return x + build.reshape(bias, (-1, *[1] * (len(x.dims) - 2))) if bias else x


@operator("Conv")
def _convolution(attrs: Attrs, x: Value, kernel: Value, bias: Value | None = None) -> Value | None:
    window = _window(attrs, kernel.rank) if kernel.const is not None and kernel.rank and x.dtype == FLOAT32 else None
    if window is None:
        return None
    if window["padding"] == b"SAME" and any(np.greater(window["strides"][2:], kernel.array.shape[2:])):
        return None  # onnxruntime then pads by less than nothing
    rank = kernel.array.ndim
    x = build.assume(x, [None, kernel.array.shape[1] * attrs.get("group", 1), *[None] * (rank - 2)])
    kernel = build.transpose(kernel, [*range(2, rank), 1, 0])
    return _biased(apply(ops.Conv3D if rank == 5 else ops.Conv2D, x, kernel, **window), bias)


@operator("ConvTranspose")
def _transposed(attrs: Attrs, x: Value, kernel: Value, bias: Value | None = None) -> Value | None:
    has_margins = attrs.get("auto_pad", b"NOTSET") == b"NOTSET" and "output_shape" not in attrs
    if kernel.const is None or not has_margins or attrs.get("group", 1) != 1 or x.dtype != FLOAT32:
        return None
    rank = kernel.const.ndim
    before, after = np.reshape(attrs.get("pads") or [0, 0] * (rank - 2), (2, -1))
    crops = tuple(zip(before.tolist(), (after - attrs.get("output_padding", 0)).tolist()))
    kernel = build.transpose(kernel, [*range(2, rank), 1, 0])
    return _biased(apply(ops.ConvTranspose, build.with_rank(x, rank), kernel, crops=crops, **_steps(attrs, rank)), bias)


@operator("MaxPool", "AveragePool")
def _pool(attrs: Attrs, x: Value) -> Value | None:
    rank = len(attrs["kernel_shape"]) + 2
    window = _window(attrs, rank) if rank <= 4 and x.dtype == FLOAT32 else None
    if window is None or len(attrs["results"]) > 1 or max(window.pop("dilations")) > 1:
        return None
    if attrs["op"] == "AveragePool" and window["padding"] != b"VALID" and attrs.get("count_include_pad"):
        return None
    op = ops.MaxPool if attrs["op"] == "MaxPool" else ops.AvgPool
    return apply(op, build.with_rank(x, rank), ksize=(1, 1, *attrs["kernel_shape"]), **window)
