"""Elementwise ops, products, reductions, windows and random draws."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter._front.tensorflow import kinds
from rewriter._front.tensorflow.load.attributes import ForeignType
from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate import complex_numbers
from rewriter._front.tensorflow.translate.nodes import axis_of, integers, translates
from rewriter._ir import build, loop, ops
from rewriter._ir.sizes import fixed
from rewriter._ir.value import BOOL, FLOAT32, INT32, INT64, DType, Value

_TEXT = np.dtype(object)
_WINDOW_ATTRIBUTES = ("strides", "padding", "data_format", "dilations", "explicit_paddings", "ksize")


@translates(*kinds.ELEMENTWISE, "Softmax", "LogSoftmax")
def _as_it_is(node: Node, *inputs: Value) -> Value | None:
    op = ops.Op.defined[kinds.RENAMED.get(node.op, node.op)]
    if inputs[0].dtype == _TEXT and op not in (ops.Equal, ops.NotEqual):
        return None
    return inputs[0].graph.op(op, *inputs)


@translates("LeakyRelu")
def _leaky_relu(node: Node, x: Value) -> Value:
    return build.apply(ops.LeakyRelu, x, alpha=node.attrs.get("alpha", 0.2))


@translates("Identity", "RefIdentity", "StopGradient", "Snapshot", "PreventGradient", "CheckNumerics", any_type=True)
@translates("GuaranteeConst", "Print", any_type=True)
def _identity(node: Node, x: Value, *printed: Value) -> Value:
    return x


@translates("EnsureShape")
def _ensure_shape(node: Node, x: Value) -> Value:
    return x if node.attrs["shape"] is None else build.assume(x, node.attrs["shape"])


@translates("Cast")
def _cast(node: Node, x: Value) -> Value | None:
    target = node.attrs["DstT"]
    if isinstance(target, ForeignType):
        return None
    return complex_numbers.cast(complex_numbers.of_real(x), target) if target.kind == "c" else build.cast(x, target)


@translates("Div", "RealDiv")
def _div(node: Node, x: Value, y: Value) -> Value:
    return build.apply(ops.Div if x.dtype is not None and x.dtype.kind == "f" else ops.TruncateDiv, x, y)


@translates("Xdivy", "Xlogy", "Xlog1py")
def _zero_where_x_is(node: Node, x: Value, y: Value) -> Value:
    if node.op == "Xdivy":
        result = build.apply(ops.Div, x, y)
    else:
        result = build.apply(ops.Mul, x, build.apply(ops.Log if node.op == "Xlogy" else ops.Log1p, y))
    return build.apply(ops.Where, build.apply(ops.NotEqual, x, 0), result, 0)


@translates(*kinds.UNIFORM, *kinds.NORMAL, any_type=True)
def _random(node: Node, shape: Value, *seeds: Value) -> Value | None:
    """ONNX cannot repeat TensorFlow's draws, so a seed means nothing, unless it makes them a constant."""
    if seeds and all(operand.const is not None for operand in (shape, *seeds)):
        return None
    op = ops.RandomUniform if node.op in kinds.UNIFORM else ops.RandomStandardNormal
    return shape.graph.op(
        op, shape, *loop.iterations_around(shape.graph), dtype=node.attrs.get("dtype", FLOAT32), draw=object()
    )


@translates("Multinomial")
def _multinomial(node: Node, logits: Value, count: Value) -> Value | None:
    if count.scalar is None:
        return None
    attrs = {"samples": count.scalar, "dtype": node.attrs.get("output_dtype", INT64), "draw": object()}
    return build.apply(ops.Multinomial, build.with_rank(logits, 2), *loop.iterations_around(logits.graph), **attrs)


@translates("BiasAdd", "BiasAddV1")
def _bias_add(node: Node, x: Value, bias: Value) -> Value | None:
    if node.attrs.get("data_format", b"NHWC") == b"NHWC" or x.rank == 2:
        return build.apply(ops.Add, x, build.with_rank(bias, 1))
    return None if x.rank is None else build.apply(ops.Add, x, build.reshape(bias, (-1,) + (1,) * (x.rank - 2)))


@translates("ClipByValue")
def _clip(node: Node, x: Value, low: Value, high: Value) -> Value:
    return build.apply(ops.Maximum, build.apply(ops.Minimum, x, high), low)


@translates("MatMul")
def _matmul(node: Node, *operands: Value) -> Value:
    matrices = [build.with_rank(operand, 2) for operand in operands]
    return _product(matrices, [node.attrs.get(key) for key in ("transpose_a", "transpose_b")])


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(node: Node, *operands: Value) -> Value | None:
    flips = [node.attrs.get(key) for key in ("adj_x", "adj_y")]
    if any(flip and operand.rank is None for operand, flip in zip(operands, flips)):
        return None
    return _product(operands, flips)


def _product(operands: Sequence[Value], transposed: Sequence[Any]) -> Value:
    left, right = (
        build.move_axis(x, len(x.dims) - 1, len(x.dims) - 2) if flip else x for x, flip in zip(operands, transposed)
    )
    return build.apply(ops.MatMul, left, right)


@translates("_FusedMatMul")
def _fused_matmul(node: Node, x: Value, weights: Value, *extra: Value) -> Value | None:
    """What the optimiser's remapper makes of MatMul, BiasAdd and an activation."""
    result, operands = _matmul(node, x, weights), list(extra)
    for op in (name.decode() for name in node.attrs["fused_ops"]):
        if op in ("BiasAdd", "Add"):
            result = build.apply(ops.Add, result, operands.pop(0))
        elif op in ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid"):
            result = build.apply(ops.Op.defined[op], result)
        else:
            return None
    return result


@translates("Select")
def _select(node: Node, condition: Value, yes: Value, no: Value) -> Value | None:
    """Unlike broadcasting, a vector here picks rows."""
    rank = yes.rank if no.rank is None else no.rank
    if rank is None or condition.rank is None:
        return None
    for axis in range(1, rank if condition.rank == 1 else 0):
        condition = build.expand_dims(condition, axis)
    return build.apply(ops.Where, build.cast(condition, BOOL), yes, no)


@translates("Shape", any_type=True)
def _shape(node: Node, x: Value) -> Value:
    x = x.inputs[0] if x.op is ops.Complex else x
    return build.cast(build.apply(ops.Shape, x), node.attrs.get("out_type", INT32))


@translates("ShapeN")
def _shapes(node: Node, *inputs: Value) -> list[Value]:
    return [_shape(node, x) for x in inputs]


@translates("Size")
def _size(node: Node, x: Value) -> Value:
    return build.cast(build.reduce(ops.Prod, build.apply(ops.Shape, x), [0]), node.attrs.get("out_type", INT32))


@translates("Rank")
def _rank(node: Node, x: Value) -> Value | None:
    return build.take(build.apply(ops.Shape, build.apply(ops.Shape, x)), 0, 0)


@translates("ZerosLike", "OnesLike")
def _filled_like(node: Node, x: Value) -> Value | None:
    number = x.graph.const(int(node.op == "OnesLike"), x.dtype)
    return None if x.dtype is None else build.apply(ops.Fill, build.apply(ops.Shape, x), number)


@translates(*kinds.REDUCTIONS)
def _reduce(node: Node, x: Value, axes: Value) -> Value | None:
    listed = integers(axes)
    if listed is None:
        return None
    return build.reduce(ops.Op.defined[node.op], x, listed, bool(node.attrs.get("keep_dims")))


@translates("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Value, axis: Value) -> Value | None:
    number = axis_of(x, axis)
    return (
        None
        if number is None
        else build.apply(ops.Op.defined[node.op], x, axis=number, dtype=node.attrs.get("output_type", INT64))
    )


@translates("OneHot")
def _one_hot(node: Node, indices: Value, *others: Value) -> Value:
    return build.apply(ops.OneHot, indices, *others, axis=node.attrs.get("axis", -1), dtype=others[1].dtype)


@translates("Cumsum")
def _cumsum(node: Node, x: Value, axis: Value) -> Value | None:
    flags = {key: bool(node.attrs.get(key)) for key in ("exclusive", "reverse")}
    return None if axis.scalar is None else build.apply(ops.Cumsum, x, build.reshape(axis, ()), **flags)


@translates("TopKV2", "TopK")
def _top_k(node: Node, x: Value, k: Value | None = None) -> list[Value]:
    whole = build.apply(
        ops.TopK, x, k or x.graph.const(node.attrs["k"], INT32), index_type=node.attrs.get("index_type", INT32)
    )
    return [build.output(whole, 0), build.output(whole, 1)]


@translates("Einsum")
def _einsum(node: Node, *operands: Value) -> Value | None:
    given, _, wanted = node.attrs["equation"].decode().replace(" ", "").partition("->")
    terms = given.split(",")
    if any(x.rank is None and "..." in term for x, term in zip(operands, terms)):
        return None
    hidden = [len(x.dims) - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, terms)]
    letters = iter(string.ascii_lowercase)
    batch = "".join(next(letters) for _ in range(max(hidden)))
    renamed = str.maketrans({old: next(letters) for old in dict.fromkeys(given) if old.isalpha()})
    terms = [term.translate(renamed).replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden)]
    output = wanted.translate(renamed).replace("...", batch)
    ranked = [build.with_rank(x, len(term)) for x, term in zip(operands, terms)]
    if len(terms) == 2 and len(terms[0]) > 1 and len(set(terms[0] + terms[1])) == len(terms[0]) + 1 == len(output) + 1:
        for matrix, turned in ((terms[1], False), (terms[1][::-1], True)):  # a dense layer, which may be a gate's
            if matrix == terms[0][-1] + output[-1] and terms[0][:-1] == output[:-1]:
                return _product(ranked, [False, turned])
    return build.apply(ops.Einsum, *ranked, operands=tuple(terms), output=output)


@translates(*kinds.CONVOLUTIONS, *kinds.POOLS)
def _windowed(node: Node, x: Value, *kernel: Value) -> Value | None:
    attrs = {key: node.attrs[key] for key in _WINDOW_ATTRIBUTES if key in node.attrs}
    result = None
    if all(each.shape is not None and None not in map(fixed, each.shape) for each in kernel):
        channels = 1 if attrs.get("data_format", b"").startswith(b"NC") else -1
        if all(attrs[key][0] == attrs[key][channels] == 1 for key in ("strides", "ksize") if key in attrs):
            result = build.apply(ops.Op.defined[node.op], build.with_rank(x, len(attrs["strides"])), *kernel, **attrs)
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
        vector = build.with_rank(vector, 1)
        for axis in range(1, len(layout) - channels):
            vector = build.expand_dims(vector, axis)
        return vector

    stored = [mean, variance]
    if is_training:
        stored = []
        others = [axis for axis in range(len(layout)) if axis != channels]
        wide = build.apply(ops.Sub, wide, build.reduce(ops.Mean, wide, others, keep_dims=True))
        mean, variance = x.graph.const(0, scale.dtype), build.reduce(ops.Mean, build.apply(ops.Square, wide), others)
    inverse = build.apply(ops.Rsqrt, build.apply(ops.Add, variance, epsilon))
    factor = build.apply(ops.Mul, scale, inverse)
    shift = offset if mean.fill == 0 else build.apply(ops.Sub, offset, build.apply(ops.Mul, mean, factor))
    y = build.apply(ops.Add, build.apply(ops.Mul, wide, spread(factor)), spread(shift))
    return [build.cast(y, x.dtype), *stored]


def _normalised_rows(x: Value, dtype: DType | None, epsilon: float) -> Value:
    """Keras 2 normalises a layer as [1, rows, width, 1]. Done in the layer's own shape, its two Reshapes cancel."""
    rows = x
    while rows.op in (ops.Reshape, ops.ExpandDims):
        rows = rows.inputs[0]
    if rows.size(-1) != x.size(2):
        rows = build.reshape(x, x.dims[1:3])
    rows = build.cast(rows, dtype)
    centred = build.apply(ops.Sub, rows, build.reduce(ops.Mean, rows, [-1], keep_dims=True))
    variance = build.reduce(ops.Mean, build.apply(ops.Square, centred), [-1], keep_dims=True)
    y = build.apply(ops.Mul, centred, build.apply(ops.Rsqrt, build.apply(ops.Add, variance, epsilon)))
    return build.reshape(build.cast(y, x.dtype), x.dims)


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
    weights = build.apply(ops.Add, build.apply(ops.Mul, build.cast(codes, FLOAT32), float(step)), float(start))
    return weights if weights.const is None else codes.graph.const(weights.const)
