"""Constructors that put an op's attributes in normal form: axes count from the front where they can."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rewriter._ir import ops
from rewriter._ir.sizes import Free, Size, fixed
from rewriter._ir.value import INT32, Array, DType, Value

if TYPE_CHECKING:
    from rewriter._ir.graph import Graph


def apply(op: type[ops.Op], first: Value, /, *others: Value | float, **attrs: Any) -> Value:
    """`op` on values and plain numbers, which take the type of the last value before them."""
    inputs = [first]
    for other in others:
        inputs.append(other if isinstance(other, Value) else first.graph.const(other, inputs[-1].dtype))
    return first.graph.op(op, *inputs, **attrs)


def from_front(axis: int, rank: int | None) -> int:
    if rank is None:
        return axis
    if not -rank <= axis < rank:
        raise IndexError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def take(x: Value, axis: int, index: int) -> Value:
    """One index of an axis, which is dropped."""
    length = fixed(x.size(axis))
    index = index if length is None else range(length)[index]
    return x.graph.op(ops.Take, x, axis=from_front(axis, x.rank), index=index)


def narrow(x: Value, axis: int, start: int | None, stop: int | None) -> Value:
    """`x[start:stop]` along an axis, with Python's meaning."""
    length = fixed(x.size(axis))
    if length is not None:
        start, stop, _ = slice(start, stop).indices(length)
    return x.graph.op(ops.Narrow, x, axis=from_front(axis, x.rank), start=start or 0, stop=stop)


def transpose(x: Value, perm: Sequence[int]) -> Value:
    return x.graph.op(ops.Transpose, x, perm=tuple(from_front(axis, len(perm)) for axis in perm))


def move_axis(x: Value, source: int, target: int) -> Value:
    perm = [axis for axis in range(len(x.dims)) if axis != source]
    perm.insert(target, source)
    return transpose(x, perm)


def reverse(x: Value, axis: int) -> Value:
    return x.graph.op(ops.Reverse, x, axis=from_front(axis, x.rank))


def expand_dims(x: Value, axis: int) -> Value:
    return x.graph.op(ops.ExpandDims, x, axis=from_front(axis, None if x.rank is None else x.rank + 1))


def by_row(vector: Value, rank: int) -> Value:
    """One element for each row of a tensor of this rank, ready to broadcast against it."""
    for axis in range(1, rank):
        vector = expand_dims(vector, axis)
    return vector


def squeeze(x: Value, axis: int) -> Value:
    return x.graph.op(ops.Squeeze, x, axis=from_front(axis, x.rank))


def _any_rank(parts: Sequence[Value]) -> int | None:
    return next((part.rank for part in parts if part.rank is not None), None)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    rank = _any_rank(parts)
    return parts[0].graph.op(ops.Stack, *parts, axis=from_front(axis, None if rank is None else rank + 1))


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].graph.op(ops.Concat, *parts, axis=from_front(axis, _any_rank(parts)))


def spans(joined: Value) -> list[tuple[int, int]]:
    """Where each operand of a Concat starts and stops. Empty unless all are of fixed size."""
    lengths = [length for part in joined.inputs if (length := fixed(part.size(joined.attrs["axis"]))) is not None]
    edges = itertools.accumulate(lengths, initial=0)
    return list(itertools.pairwise(edges)) if len(lengths) == len(joined.inputs) else []


def pick(x: Value, axis: int, index: Value) -> Value:
    """One item, by an index that need not be a constant."""
    return gather(x, index, axis) if index.scalar is None else take(x, axis, index.scalar)


def gather(table: Value, indices: Value, axis: int = 0) -> Value:
    return table.graph.op(ops.Gather, table, indices, axis=from_front(axis, table.rank))


def reduce(op: type[ops.Op], x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    ordered = tuple(sorted({from_front(axis, x.rank) for axis in axes}))
    return x.graph.op(op, x, axes=ordered, keep_dims=keep_dims) if ordered else x


def cast(x: Value, dtype: DType | None) -> Value:
    return x if x.dtype == dtype else x.graph.op(ops.Cast, x, dtype=dtype)


def assume(x: Value, shape: Sequence[int | None]) -> Value:
    """`x`, with what its user proves about its shape."""
    return x.graph.op(ops.Assume, x, shape=tuple(shape))


def with_rank(x: Value, rank: int) -> Value:
    if x.rank not in (None, rank):
        raise ValueError(f"it takes {rank} axes, but gets {x.rank}")
    return assume(x, (None,) * rank) if x.rank is None else x


def is_own_size(x: Value, axis: int) -> bool:
    """Whether nothing but `x` itself tells the size of this axis."""
    size = x.dims[axis]
    return isinstance(size, Free) and any(symbol.origin is x for symbol in size.symbols)


def size_value(graph: Graph, size: Size) -> Value:
    """An int32 scalar that holds `size`, read from the earliest values that have it."""
    if not isinstance(size, Free):
        return graph.const(size, INT32)
    factors = [graph.op(ops.Dim, symbol.origin, axis=symbol.axis) for symbol in size.symbols]
    factors += [graph.const(size.scale, INT32)] * (size.scale != 1)
    return functools.reduce(lambda a, b: graph.op(ops.Mul, a, b), factors)


def shape_value(graph: Graph, shape: Sequence[Size]) -> Value:
    if any(isinstance(size, Free) for size in shape):
        return graph.op(ops.Stack, *(size_value(graph, size) for size in shape), axis=0)
    return graph.const(np.array(shape, INT32))


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    return x.graph.op(ops.Reshape, x, shape_value(x.graph, shape))


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    return x.graph.op(ops.BroadcastTo, x, shape_value(x.graph, shape))


def full(graph: Graph, shape: Sequence[Size], number: Any, dtype: DType | None) -> Value:
    return graph.op(ops.Fill, shape_value(graph, shape), graph.const(number, dtype))


def arange(graph: Graph, count: Size) -> Value:
    return graph.op(ops.Range, graph.const(0, INT32), size_value(graph, count), graph.const(1, INT32))


def output(whole: Value, index: int) -> Value:
    return whole.graph.output(whole, index)


def repeated(value: Value, steps: Size) -> Value:
    return broadcast_to(value, (steps, *value.dims))


def aligned_sequences(operands: Sequence[Value], varying: Sequence[bool], rank: int) -> list[Value]:
    """The operands that have time first get this rank after it, so that time broadcasts against no other axis."""
    aligned = []
    for x, varies in zip(operands, varying):
        while varies and len(x.dims) <= rank:
            x = expand_dims(x, 1)
        aligned.append(x)
    return aligned


def constant_rows(state: Value) -> Array | None:
    """What a state holds if that is a constant: one row, where the batch size is free."""
    if state.const is not None:
        return state.const
    if state.shape is None:
        return None
    row = [fixed(size) or 1 for size in state.shape]
    if state.fill is not None:
        return np.full([1] * len(row), state.fill, state.dtype)
    if state.op in (ops.BroadcastTo, ops.Tile) and (rows := state.inputs[0].const) is not None:
        return rows.reshape(row) if [*[1] * (len(row) - rows.ndim), *rows.shape] == row else None
    return None
