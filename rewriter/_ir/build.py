"""Constructors that put an op's attributes in normal form: axes count from the front where they can.

Those that the ops need themselves stand beside their op, and are gathered here.
"""

# ruff: noqa: F401

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter._ir import ops
from rewriter._ir.ops.definition import from_front
from rewriter._ir.ops.elementwise import cast
from rewriter._ir.ops.indexing import narrow, take
from rewriter._ir.ops.layout import (
    aligned_sequences,
    broadcast_to,
    concat,
    expand_dims,
    move_axis,
    repeated,
    reshape,
    shape_value,
    squeeze,
    stack,
    transpose,
)
from rewriter._ir.ops.sources import size_value
from rewriter._ir.sizes import Free, Size, fixed
from rewriter._ir.value import INT32, Array, DType, Graph, Value


def apply(op: type[ops.Op], first: Value, /, *others: Value | float, **attrs: Any) -> Value:
    """`op` on values and plain numbers, which take the type of the last value before them."""
    inputs = [first]
    for other in others:
        inputs.append(other if isinstance(other, Value) else first.graph.const(other, inputs[-1].dtype))
    return first.graph.op(op, *inputs, **attrs)


def reverse(x: Value, axis: int) -> Value:
    return x.graph.op(ops.Reverse, x, axis=from_front(axis, x.rank))


def by_row(vector: Value, rank: int) -> Value:
    """One element for each row of a tensor of this rank, ready to broadcast against it."""
    for axis in range(1, rank):
        vector = expand_dims(vector, axis)
    return vector


def spans(joined: Value) -> list[tuple[int, int]]:
    """Where each operand of a Concat starts and stops. Empty unless all are of fixed size."""
    lengths = [size for part in joined.inputs if (size := fixed(part.size(joined.attrs["axis"]))) is not None]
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


def full(graph: Graph, shape: Sequence[Size], number: Any, dtype: DType | None) -> Value:
    return graph.op(ops.Fill, shape_value(graph, shape), graph.const(number, dtype))


def length(x: Value, axis: int) -> Value:
    """Of an axis, also where the rank is unknown."""
    return take(apply(ops.Shape, x), 0, axis)


def arange(graph: Graph, count: Size) -> Value:
    return graph.op(ops.Range, graph.const(0, INT32), size_value(graph, count), graph.const(1, INT32))


def output(whole: Value, index: int) -> Value:
    return whole.graph.output(whole, index)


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
