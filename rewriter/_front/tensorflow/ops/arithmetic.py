"""Arithmetic that only TensorFlow spells so."""

from __future__ import annotations

import numpy as np

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, ops, walk
from rewriter._ir.value import FLOAT32, DType, Value
from rewriter._lower.common.arithmetic import select_rows
from rewriter._lower.common.products import matmul, nearest_neighbours, transposed_convolution
from rewriter._lower.fused_cells import normalised
from rewriter._source.graph import Node


@translates("Select")
def _select(node: Node, condition: Value, yes: Value, no: Value) -> Value | None:
    return select_rows(condition, yes, no)


@translates("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _transposed(node: Node, shape: Value, kernel: Value, x: Value) -> Value | None:
    window = {key: node.attrs[key] for key in ("strides", "padding", "data_format", "dilations") if key in node.attrs}
    return transposed_convolution(shape, kernel, x, **window) if shape.shape == (len(window["strides"]),) else None


@translates("ResizeNearestNeighbor")
def _resized(node: Node, x: Value, size: Value) -> Value | None:
    grid = {key: node.attrs.get(key, False) for key in ("align_corners", "half_pixel_centers")}
    return nearest_neighbours(x, size, **grid)


@translates("EnsureShape")
def _ensure_shape(node: Node, x: Value) -> Value:
    return x if node.attrs["shape"] is None else build.assume(x, node.attrs["shape"])


@translates("Xdivy", "Xlogy", "Xlog1py")
def _zero_where_x_is(node: Node, x: Value, y: Value) -> Value:
    result = x / y if node.op == "Xdivy" else x * build.apply(ops.Log if node.op == "Xlogy" else ops.Log1p, y)
    return build.apply(ops.Where, build.apply(ops.NotEqual, x, 0), result, 0)


@translates("BiasAdd", "BiasAddV1")
def _bias_add(node: Node, x: Value, bias: Value) -> Value | None:
    if node.attrs.get("data_format", b"NHWC") == b"NHWC" or x.rank == 2:
        return x + build.with_rank(bias, 1)
    return None if x.rank is None else x + build.reshape(bias, (-1,) + (1,) * (x.rank - 2))


@translates("_FusedMatMul")
def _fused_matmul(node: Node, x: Value, weights: Value, *extra: Value) -> Value | None:
    """What the optimiser's remapper makes of MatMul, BiasAdd and an activation."""
    flags = {key: node.attrs.get(key, False) for key in ("transpose_a", "transpose_b")}
    result, operands = matmul(x, weights, **flags), list(extra)
    for op in (name.decode() for name in node.attrs["fused_ops"]):
        if op in ("BiasAdd", "Add"):
            result = result + operands.pop(0)
        elif op in ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid"):
            result = build.apply(ops.Op.defined[op], result)
        else:
            return None
    return result


@translates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> list[Value]:
    """In training mode, the statistics are those of `x`."""
    layout, epsilon = node.attrs.get("data_format", b"NHWC"), node.attrs.get("epsilon", 1e-4)
    is_training = node.attrs.get("is_training", True)
    holds_rows = layout == b"NCHW" and x.rank == 4 and x.size(0) == x.size(3) == 1
    if is_training and holds_rows and scale.fill == 1 and offset.fill == 0:
        return [_normalised_rows(x, scale.dtype, epsilon)]
    wide = build.cast(build.with_rank(x, len(layout)), scale.dtype)
    channels = layout.index(b"C")

    def spread(vector: Value) -> Value:
        return build.by_row(build.with_rank(vector, 1), len(layout) - channels)

    stored = [mean, variance]
    if is_training:
        stored = []
        others = [axis for axis in range(len(layout)) if axis != channels]
        wide = wide - build.reduce(ops.Mean, wide, others, keep_dims=True)
        mean, variance = x.graph.const(0, scale.dtype), build.reduce(ops.Mean, build.apply(ops.Square, wide), others)
    inverse = build.apply(ops.Rsqrt, variance + epsilon)
    factor = scale * inverse
    shift = offset if mean.fill == 0 else offset - mean * factor
    y = wide * spread(factor) + spread(shift)
    return [build.cast(y, x.dtype), *stored]


def _normalised_rows(x: Value, dtype: DType | None, epsilon: float) -> Value:
    """Keras 2 normalises a layer as [1, rows, width, 1]. Done in the layer's own shape, its two Reshapes cancel."""
    rows = walk.beneath(x, (ops.Reshape, ops.ExpandDims))
    if rows.size(-1) != x.size(2):
        rows = build.reshape(x, x.dims[1:3])
    return build.reshape(build.cast(normalised(build.cast(rows, dtype), epsilon), x.dtype), x.dims)


@translates("Dequantize")
def _stored_in_bytes(node: Node, codes: Value, low: Value, high: Value) -> Value | None:
    """Weights that TensorFlow's graph transforms shrank to eight bits."""
    mode = node.attrs.get("mode", b"MIN_COMBINED")
    is_plain = codes.dtype == np.uint8 and None not in (low.scalar, high.scalar)
    if not is_plain or mode not in (b"MIN_COMBINED", b"MIN_FIRST") or node.attrs.get("dtype", FLOAT32) != FLOAT32:
        return None
    start = np.float32(low.scalar)
    step = (np.float32(high.scalar) - start) / np.float32(255)
    if mode == b"MIN_FIRST" and step:
        start = np.trunc(start / step + np.copysign(np.float32(0.5), start)) * step  # a half goes away from zero
    weights = build.cast(codes, FLOAT32) * float(step) + float(start)
    return weights if weights.const is None else codes.graph.const(weights.const)
