"""Sizes, uniform tensors, casts, and arithmetic that does nothing."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops, walk
from rewriter._ir.simplify.registry import rule
from rewriter._ir.sizes import absorbs_shape
from rewriter._ir.value import INT32, INT64, Value

_WEIGHT_OPS = 32


def _owns_a_size(value: Value) -> bool:
    return any(build.is_own_size(value, axis) for axis in range(len(value.dims)))


@rule(ops.Shape)
def _shape_from_origins(value: Value) -> Value | None:
    """Reading a size must not keep a step's inner values alive."""
    shape = value.inputs[0].shape
    return None if shape is None else build.shape_value(value.graph, shape)


@rule(ops.Dim)
def _size_from_origin(value: Value) -> Value | None:
    x, axis = value.inputs[0], value.attrs["axis"]
    return None if build.is_own_size(x, axis) else build.size_value(value.graph, x.dims[axis])


@rule(ops.Concat, ops.Take, ops.Narrow, ops.Gather, ops.ExpandDims, ops.Squeeze, ops.Reshape, ops.Prod)
def _size_arithmetic(value: Value) -> Value | None:
    if value.sizes is None:
        return None
    graph, sizes = value.graph, value.sizes
    plain = build.shape_value(graph, sizes) if isinstance(sizes, tuple) else build.size_value(graph, sizes)
    return build.cast(plain, value.dtype)


@rule(*ops.MOVEMENTS, ops.Sum, ops.Cast)
def _still_uniform(value: Value) -> Value | None:
    fill = value.inputs[0].fill
    if fill is None or value.shape is None or _owns_a_size(value) or (value.op is ops.Sum and fill != 0):
        return None
    number = build.cast(value.graph.const(fill, value.inputs[0].dtype), value.dtype)
    return value.graph.op(ops.Fill, build.shape_value(value.graph, value.shape), number)


@rule(*ops.CONVOLUTIONS)
def _zeros_with_zeros(value: Value) -> Value | None:
    """Keras 2 shapes a convolutional cell's zero state in this way."""
    if any(x.fill != 0 for x in value.inputs) or value.shape is None or _owns_a_size(value):
        return None
    return build.full(value.graph, value.shape, 0, value.dtype)


@rule(ops.Cast)
def _cast(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op is ops.Fill:
        return value.graph.op(ops.Fill, x.inputs[0], build.cast(x.inputs[1], value.dtype))
    if x.op is ops.Cast and (x.inputs[0].dtype, x.dtype) == (INT32, INT64):
        return build.cast(x.inputs[0], value.dtype)
    return x if x.dtype == value.dtype else None


@rule(ops.Mul, ops.Div)
def _times_one(value: Value) -> Value | None:
    left, right = value.inputs
    if right.fill == 1 and absorbs_shape(left.shape, right.shape):
        return left
    if value.op is ops.Mul and left.fill == 1 and absorbs_shape(right.shape, left.shape):
        return right
    return None


@rule(ops.Add, ops.Sub)
def _plus_zero(value: Value) -> Value | None:
    """A matrix of zeros stays, since it may be a first step's product with its state."""
    left, right = value.inputs
    for kept, zero in ((left, right), (right, left))[: 1 + (value.op is ops.Add)]:
        if zero.fill == 0 and zero.rank in (0, 1) and absorbs_shape(kept.shape, zero.shape):
            return kept
    undoes = value.op is ops.Add and value.dtype == INT32 and left.op is ops.Sub and left.inputs[1] is right
    return left.inputs[0] if undoes and right.shape == () else None


@rule(ops.MatMul)
def _computed_weights(value: Value) -> Value | None:
    """An activation of constant arithmetic is not evaluated, since it may be a step. Here it is weights."""
    x, weights = value.inputs
    if weights.const is not None:
        return None
    parts = [weights]
    for part in parts:
        if part.op is ops.Input or part.loops or not part.op.is_pure or len(parts) > _WEIGHT_OPS:
            return None
        parts += [operand for operand in part.inputs if operand.const is None]

    def make(old: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(old, inputs)
        return new if new.const is None else new.graph.const(new.const)

    [evaluated] = walk.rewrite([weights], make=make)
    return None if evaluated.const is None else x @ evaluated
