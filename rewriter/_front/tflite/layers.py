"""The ops that no common rule fits."""

from __future__ import annotations

import math
from typing import Any

from rewriter._front.tflite.operators import biased, times_weights, with_activation
from rewriter._front.tflite.schema import name_in
from rewriter._front.tflite.table import RESIZING, by_tf2onnx, operator
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, INT32, Value
from rewriter._lower.common import arithmetic, layout, products, signal
from rewriter._lower.common.arithmetic import clipped
from rewriter._lower.common.layout import scattered_into_zeros
from rewriter._source.graph import Node


@operator("DEQUANTIZE")
def _widened(node: Node, x: Value) -> Value:
    """Only float16 is left by now."""
    return build.cast(x, FLOAT32) if x.const is None else x.graph.const(x.const.astype(FLOAT32))


@operator("ADD", "MUL")
def _arithmetic(node: Node, *operands: Value) -> Value:
    """The converter computes what a zero state gives in the first step, but leaves rows and zeros of it behind."""
    op, (x, y) = ops.Add if "ADD" in node.op else ops.Mul, operands
    for data, stored in ((x, y), (y, x)):
        if stored.const is not None and data.const is None and stored.shape == data.shape and data.rank == 2:
            if stored.fill == 0 and (op is ops.Add or data.op is ops.Sigmoid):
                return with_activation(node, data if op is ops.Add else stored)
            if stored.fill is None and (stored.const == stored.const[0]).all():
                return with_activation(node, apply(op, data, data.graph.const(stored.const[0])))
    return with_activation(node, apply(op, x, y))


@operator("SUB")
def _difference(node: Node, x: Value, y: Value) -> Value:
    return with_activation(node, x - y)


@operator("DIV")
def _quotient(node: Node, x: Value, y: Value) -> Value:
    return with_activation(node, arithmetic.divide(x, y))


@operator("SELECT")
def _select(node: Node, condition: Value, yes: Value, no: Value) -> Value | None:
    return arithmetic.select_rows(condition, yes, no)


@operator("STRIDED_SLICE")
def _strided_slice(node: Node, x: Value, *vectors: Value) -> Value | None:
    if node.attrs.get("offset"):
        raise NoFormError("counts its end from its start, which is not supported")
    return layout.strided_slice(x, *vectors, **{key: x for key, x in node.keywords.items() if key.endswith("_mask")})


@operator("FULLY_CONNECTED")
def _dense(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    if node.attrs.get("weightsFormat"):
        raise NoFormError("has shuffled weights, which are not supported")
    width = weights.size(1)
    if not node.attrs.get("keepNumDims") and (x.rank != 2 or fixed(x.size(1)) not in (None, width)):
        x = build.reshape(x, (-1, width or -1))
    return with_activation(node, biased(times_weights(x, weights), bias))


def _window(node: Node, *axes: str) -> dict[str, Any]:
    def per_axis(option: str) -> tuple[int, ...]:
        return (1, *(node.attrs.get(option.format(axis), 1) for axis in axes), 1)

    padding = name_in("Padding", node.attrs["padding"]).encode()
    return {"padding": padding, "strides": per_axis("stride{}"), "dilations": per_axis("dilation{}Factor")}


def _windowed(
    node: Node, op: type[ops.Op], x: Value, *kernel: Value, bias: Value | None = None, **window: Any
) -> Value:
    y = products.windowed(op, x, *kernel, **window)
    if y is None:
        raise NoFormError("has a kernel of unknown size")
    return with_activation(node, biased(y, bias))


@operator("CONV_2D")
def _convolution(node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    return _windowed(node, ops.Conv2D, x, build.transpose(kernel, (1, 2, 3, 0)), bias=bias, **_window(node, "H", "W"))


@operator("CONV_3D")
def _convolution_3d(node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    return _windowed(node, ops.Conv3D, x, kernel, bias=bias, **_window(node, "D", "H", "W"))


@operator("DEPTHWISE_CONV_2D")
def _depthwise(node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    _, height, width, outputs = kernel.array.shape
    channels = fixed(x.size(3)) or outputs // node.attrs["depthMultiplier"]
    kernel = build.reshape(kernel, (height, width, channels, outputs // channels))
    return _windowed(node, ops.DepthwiseConv2dNative, x, kernel, bias=bias, **_window(node, "H", "W"))


@operator("TRANSPOSE_CONV")
def _transposed(node: Node, shape: Value, kernel: Value, x: Value, bias: Value | None = None) -> Value:
    kernel, window = build.transpose(kernel, (1, 2, 0, 3)), _window(node, "H", "W")
    y = products.transposed_convolution(shape, kernel, x, **window)
    y = y or by_tf2onnx(node, "Conv2DBackpropInput", shape, kernel, x, T=x.dtype, **window)[0]
    return with_activation(node, biased(y, bias))


@operator("SCATTER_ND")
def _scattered(node: Node, coordinates: Value, values: Value, shape: Value) -> Value:
    return scattered_into_zeros(coordinates, values, shape)


@operator("RESIZE_NEAREST_NEIGHBOR")
def _resized(node: Node, x: Value, size: Value) -> Value:
    grid = {name: node.attrs.get(option, False) for name, option in RESIZING.items()}
    y = products.nearest_neighbours(x, size, **grid)
    return y or by_tf2onnx(node, "ResizeNearestNeighbor", x, size, T=x.dtype, **grid)[0]


@operator("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(node: Node, x: Value) -> Value:
    window = _window(node, "H", "W")
    size = (1, node.attrs["filterHeight"], node.attrs["filterWidth"], 1)
    op = ops.MaxPool if "MAX" in node.op else ops.AvgPool
    return _windowed(node, op, x, ksize=size, padding=window["padding"], strides=window["strides"])


@operator("CONCATENATION")
def _concatenation(node: Node, *parts: Value) -> Value | None:
    joined = layout.concat(*parts, axis=node.attrs.get("axis", 0))
    return joined and with_activation(node, joined)


@operator("RESHAPE")
def _reshape(node: Node, x: Value, shape: Value | None = None) -> Value:
    """Older files hold the shape as an option, in which [0] means a scalar."""
    if shape is None or shape.rank != 1:
        sizes = node.attrs.get("newShape", ())
        shape = x.graph.const(() if sizes == (0,) else sizes, INT32)
    return apply(ops.Reshape, x, shape)


@operator("GATHER")
def _gather(node: Node, table: Value, indices: Value) -> Value | None:
    return layout.gather(table, indices, node.attrs.get("axis", 0), batch_dims=node.attrs.get("batchDims", 0))


@operator("EMBEDDING_LOOKUP")
def _embedding(node: Node, ids: Value, table: Value) -> Value:
    return build.gather(table, ids)


@operator("MIRROR_PAD")
def _mirror_pad(node: Node, x: Value, margins: Value) -> Value:
    return apply(ops.MirrorPad, x, margins, mode=name_in("MirrorPadMode", node.attrs["mode"]).encode())


@operator("DYNAMIC_UPDATE_SLICE")
def _updated(node: Node, x: Value, part: Value, starts: Value) -> Value:
    """A start that would push the part over the end is moved back. The part may be smaller along one axis."""
    partial = [axis for axis in range(len(x.dims)) if x.dims[axis] != part.dims[axis] and fixed(part.dims[axis])]
    if len(partial) > 1:
        raise NoFormError("updates a part that is smaller along several axes, which is not supported")
    axis = partial[0] if partial else 0
    whole, length = (build.size_value(x.graph, each.dims[axis]) for each in (x, part))
    given = build.cast(build.take(starts, 0, axis), INT32)
    start = apply(ops.Maximum, apply(ops.Minimum, given, whole - length), 0)
    before = apply(ops.Span, x, 0, start, 1, axis=axis)
    return build.concat([before, part, apply(ops.Span, x, start + length, whole, 1, axis=axis)], axis)


@operator("SOFTMAX")
def _softmax(node: Node, x: Value) -> Value:
    beta = node.attrs.get("beta", 0)
    return apply(ops.Softmax, x if beta == 1 else x * beta)


@operator("RELU_N1_TO_1", "RELU_0_TO_1")
def _bounded(node: Node, x: Value) -> Value:
    return clipped(x, -1 if "N1" in node.op else 0, 1)


@operator("PRELU")
def _prelu(node: Node, x: Value, slope: Value) -> Value:
    return apply(ops.Where, apply(ops.Less, x, 0), x * slope, x)


@operator("HARD_SWISH")
def _hard_swish(node: Node, x: Value) -> Value:
    return x * (apply(ops.Relu6, x + 3) / 6)


@operator("GELU")
def _gelu(node: Node, x: Value) -> Value:
    if node.attrs.get("approximate"):
        cubic = x + apply(ops.Pow, x, 3) * 0.044715
        curve = apply(ops.Tanh, cubic * math.sqrt(2 / math.pi))
    else:
        curve = apply(ops.Erf, x / math.sqrt(2))
    return x * 0.5 * (curve + 1)


@operator("L2_NORMALIZATION")
def _unit_length(node: Node, x: Value) -> Value:
    length = apply(ops.Sqrt, build.reduce(ops.Sum, apply(ops.Square, x), [-1], keep_dims=True))
    return with_activation(node, x / apply(ops.Maximum, length, 1e-06))


@operator("RFFT2D")
def _spectrum(node: Node, x: Value, lengths: Value) -> Value:
    """The converter writes a transform along one axis as one of a single row."""
    if lengths.const is None or lengths.const[0] != 1 or x.size(-2) != 1:
        raise NoFormError("transforms along two axes, which is not supported")
    return signal.rfft(x, build.narrow(lengths, 0, 1, 2))
