"""Ops that cut, join and rearrange. The many ways to slice all become Take and Narrow."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from rewriter._ir import build, ops
from rewriter._ir.ops.indexing import END
from rewriter._ir.shapes import sizes_in
from rewriter._ir.sizes import Size, divide, fixed
from rewriter._ir.value import BOOL, INT32, INT64, Value
from rewriter._lower.common.registry import axis_of, common, for_each, integers

for_each(build.apply, ["Reshape", "Tile", "BroadcastTo", "Fill", "Range", "GatherNd"])


@common("Pad")
def _pad(x: Value, margins: Value, filler: Value | None = None) -> Value:
    if filler is None and x.dtype != object:
        return build.apply(ops.Pad, x, margins)
    return build.apply(ops.PadV2, x, margins, filler or x.graph.const(b"", x.dtype))


@common("MirrorPad")
def _mirror_pad(x: Value, margins: Value, *, mode: bytes) -> Value:
    return build.apply(ops.MirrorPad, x, margins, mode=mode)


@common("Concat")
def concat(*parts: Value, axis: int | None) -> Value | None:
    rank = next((part.rank for part in parts if part.rank is not None), None)
    if axis is None or rank == 0:
        return None
    return build.concat([build.with_rank(part, rank) if rank else part for part in parts], axis)


@common("Stack")
def _stack(*parts: Value, axis: int = 0) -> Value:
    if len({part.rank for part in parts} - {None}) > 1:
        raise ValueError("its parts differ in their number of axes")
    return build.stack(parts, axis)


@common("Unstack")
def _unstack(x: Value, *, count: int, axis: int = 0) -> list[Value] | None:
    axis = build.from_front(axis, x.rank)
    if x.rank is not None and fixed(x.size(axis)) is None:
        x = build.assume(x, [count if other == axis else None for other in range(x.rank)])
    elif x.rank is not None and x.size(axis) != count:
        raise ValueError(f"it cuts {count} steps from an axis of size {x.size(axis)}")
    return [build.take(x, axis, index) for index in range(count)]


@common("Split")
def split(along: Value, x: Value, *, count: int) -> list[Value] | None:
    axis = axis_of(x, along)
    if axis is None:
        return None
    whole = x.size(axis)
    if isinstance(whole, int):
        if whole % count:
            raise ValueError(f"it splits an axis of size {whole} into {count} equal parts")
        return _cut(x, axis, [whole // count] * count)
    if whole is None:
        return _cut_at_run_time(x, axis, [build.apply(ops.FloorDiv, build.length(x, axis), count)] * count)
    part: Size = divide(whole, count) or -1
    parts = build.reshape(x, (*x.dims[:axis], count, part, *x.dims[axis + 1 :]))
    return [build.take(parts, axis, index) for index in range(count)]


@common("SplitBySizes")
def split_by_sizes(x: Value, sizes: Value, along: Value, *, count: int) -> list[Value] | None:
    axis, lengths = axis_of(x, along), integers(sizes)
    if axis is None:
        return None
    if lengths is not None and (whole := fixed(x.size(axis))) is not None:
        return _cut(x, axis, [whole - sum(lengths) - 1 if length < 0 else length for length in lengths])
    if lengths is not None and min(lengths) >= 0 and x.rank is not None:
        return _cut(build.assume(x, [sum(lengths) if k == axis else None for k in range(x.rank)]), axis, lengths)
    sizes = build.cast(build.with_rank(sizes, 1), INT32)
    rest = build.length(x, axis) - build.reduce(ops.Sum, sizes, [0]) - 1
    parts = [build.take(sizes, 0, index) for index in range(count)]
    return _cut_at_run_time(x, axis, [build.apply(ops.Where, build.apply(ops.Less, n, 0), rest, n) for n in parts])


def _cut_at_run_time(x: Value, axis: int, lengths: Sequence[Value]) -> list[Value]:
    edges = itertools.accumulate(lengths, functools.partial(build.apply, ops.Add), initial=x.graph.const(0, INT32))
    return [build.apply(ops.Span, x, start, stop, 1, axis=axis) for start, stop in itertools.pairwise(edges)]


def _cut(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    edges = itertools.accumulate(lengths, initial=0)
    return [build.narrow(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@common("Slice")
def _slice(x: Value, begin: Value, size: Value) -> Value:
    starts, lengths = integers(begin), sizes_in(size)
    if starts is None or lengths is None:
        return build.apply(ops.Slice, x, begin, size)
    part = build.with_rank(x, len(starts))
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        if isinstance(length, int):
            part = build.narrow(part, axis, start, None if length < 0 else start + length)
        elif start or length != part.size(axis):  # a free length will do if it is that of the whole axis
            return build.apply(ops.Slice, x, begin, size)
    return part


@common("StridedSlice")
def strided_slice(
    x: Value,
    *vectors: Value,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value | None:
    """Python's indexing. The vectors hold starts, stops and steps, and each mask has a bit for each position."""
    count = next((length for vector in vectors if (length := fixed(vector.size(0))) is not None), None)
    if count is None:
        return None

    def flagged(mask: int, position: int) -> bool:
        return bool(mask >> position & 1)

    result, axis, is_after_ellipsis = x, 0, False
    for position in range(count):
        start, stop, step = (build.take(build.with_rank(vector, 1), 0, position) for vector in vectors)
        if flagged(ellipsis_mask, position):  # from here on, axes count from the end
            axis = -sum(not flagged(new_axis_mask, later) for later in range(position + 1, count))
            is_after_ellipsis = True
            continue
        if flagged(new_axis_mask, position):
            result = build.expand_dims(result, axis - 1 if is_after_ellipsis else axis)
            axis += 0 if is_after_ellipsis else 1
        elif flagged(shrink_axis_mask, position):
            result = build.pick(result, axis, start)
            axis += 1 if is_after_ellipsis else 0
        else:
            first = None if flagged(begin_mask, position) else start
            last = None if flagged(end_mask, position) else stop
            result = _span(result, build.from_front(axis, result.rank), first, last, step)
            axis += 1
    return result


def _span(x: Value, axis: int, start: Value | None, stop: Value | None, step: Value) -> Value:
    if step.scalar == 1 and all(bound is None or bound.scalar is not None for bound in (start, stop)):
        return build.narrow(x, axis, start.scalar if start else None, stop.scalar if stop else None)
    backwards, const = build.apply(ops.Less, step, 0), functools.partial(x.graph.const, dtype=INT64)
    start = start or build.apply(ops.Where, backwards, const(-1), const(0))
    stop = stop or build.apply(ops.Where, backwards, const(-END), const(END))
    return build.apply(ops.Span, x, start, stop, step, axis=axis)


@common("Gather")
def gather(table: Value, indices: Value, along: Value | int = 0, *, batch_dims: int = 0) -> Value | None:
    axis, shared = axis_of(table, along), batch_dims
    if axis is None or (shared and None in (table.rank, indices.rank)):
        return None
    if not shared:
        return build.pick(table, axis, indices) if indices.shape == () else build.gather(table, indices, axis)
    shared = build.from_front(shared, indices.rank) if shared < 0 else shared
    axis = max(axis, shared)
    table = build.move_axis(table, axis, shared)
    picked = build.apply(ops.GatherNd, table, build.expand_dims(indices, -1), batch_dims=shared)
    own, between = range(shared, len(indices.dims)), range(len(indices.dims), len(indices.dims) + axis - shared)
    return build.transpose(picked, [*range(shared), *between, *own, *range(between.stop, len(picked.dims))])


@common("Coordinates")
def _coordinates(x: Value) -> Value | None:
    return build.apply(ops.Coordinates, build.cast(x, BOOL)) if x.rank else None


@common("Transpose")
def _transpose(x: Value, perm: Value) -> Value | None:
    order = integers(perm)
    return None if order is None else build.transpose(build.with_rank(x, len(order)), order)


@common("Reverse")
def reverse(x: Value, axes: Value) -> Value | None:
    listed = integers(axes)
    if listed is None:
        return None
    for axis in listed:
        x = build.reverse(x, axis)
    return x


@common("ReverseSequence")
def _reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    axes = {"seq_dim": build.from_front(seq_dim, x.rank), "batch_dim": build.from_front(batch_dim, x.rank)}
    return build.apply(ops.ReverseSequence, x, build.cast(lengths, INT32), **axes)


@common("ExpandDims")
def _expand_dims(x: Value, along: Value) -> Value | None:
    axis = axis_of(x, along, extra=1)
    return None if axis is None else build.expand_dims(x, axis)


@common("Squeeze")
def squeezed(x: Value, *, axes: Sequence[int] = ()) -> Value:
    if not axes:
        return build.apply(ops.SqueezeAll, x)
    for axis in sorted({build.from_front(axis, x.rank) for axis in axes}, key=abs, reverse=True):
        x = build.squeeze(x, axis)
    return x


@common("SparseToDense")
def _to_dense(coordinates: Value, shape: Value, values: Value, default: Value) -> Value | None:
    if coordinates.rank != 2 or default.dtype == object:
        return None
    table = build.apply(ops.Fill, shape, default)
    if values.rank != 1:
        values = spread(values, build.take(coordinates, 1, 0))
    return build.apply(ops.Scatter, table, coordinates, values, combine=None)


def spread(values: Value, like: Value) -> Value:
    return build.apply(ops.BroadcastTo, values, build.apply(ops.Shape, like))


def scattered_into_zeros(coordinates: Value, values: Value, shape: Value) -> Value:
    """Values for the same place add up."""
    zeros = build.apply(ops.Fill, build.cast(shape, INT32), values.graph.const(0, values.dtype))
    return build.apply(ops.Scatter, zeros, coordinates, values, combine="add")


@common("BroadcastArgs")
def _broadcast_shape(left: Value, right: Value) -> Value | None:
    counts = [fixed(shape.size(0)) for shape in (left, right)]
    if counts[0] is None or counts[1] is None:
        return None
    if counts[0] < counts[1]:
        return _broadcast_shape(right, left)
    if not counts[1]:
        return left
    own, shared = build.narrow(left, 0, 0, counts[0] - counts[1]), build.narrow(left, 0, counts[0] - counts[1], None)
    return build.concat([own, build.apply(ops.Where, build.apply(ops.Equal, shared, 1), right, shared)], 0)
