"""Ops that cut, join and rearrange. The many ways to slice all become Take and Narrow."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.nodes import axis_of, integers, translates
from rewriter._ir import build, ops
from rewriter._ir.ops.indexing import END
from rewriter._ir.shapes import described
from rewriter._ir.sizes import Size, divide, fixed
from rewriter._ir.value import BOOL, INT32, INT64, Value


@translates("Reshape", "Tile", "BroadcastTo", "Fill", "Range", "PadV2")
def _as_it_is(node: Node, *inputs: Value) -> Value:
    return build.apply(ops.Op.defined[node.op], *inputs)


@translates("Pad")
def _pad(node: Node, x: Value, margins: Value) -> Value:
    if x.dtype == object:
        return build.apply(ops.PadV2, x, margins, x.graph.const(b"", x.dtype))
    return build.apply(ops.Pad, x, margins)


@translates("MirrorPad")
def _mirror_pad(node: Node, x: Value, margins: Value) -> Value:
    return build.apply(ops.MirrorPad, x, margins, mode=node.attrs["mode"])


@translates("ConcatV2", "Concat")
def _concat(node: Node, *inputs: Value) -> Value | None:
    axis, parts = (inputs[0], inputs[1:]) if node.op == "Concat" else (inputs[-1], inputs[:-1])
    rank = next((part.rank for part in parts if part.rank is not None), None)
    if axis.scalar is None or rank == 0:
        return None
    return build.concat([build.with_rank(part, rank) if rank else part for part in parts], axis.scalar)


@translates("Pack")
def _pack(node: Node, *parts: Value) -> Value:
    if len({part.rank for part in parts} - {None}) > 1:
        raise ValueError("its parts differ in their number of axes")
    return build.stack(parts, node.attrs.get("axis", 0))


@translates("Unpack")
def _unpack(node: Node, x: Value) -> list[Value] | None:
    axis, count = axis_of(x, node.attrs.get("axis", 0)), node.attrs["num"]
    if axis is None:
        return None
    if x.rank is not None and fixed(x.size(axis)) is None:
        x = build.assume(x, [count if other == axis else None for other in range(x.rank)])
    elif x.rank is not None and x.size(axis) != count:
        raise ValueError(f"it cuts {count} steps from an axis of size {x.size(axis)}")
    return [build.take(x, axis, index) for index in range(count)]


@translates("Split")
def _split(node: Node, along: Value, x: Value) -> list[Value] | None:
    axis, count = axis_of(x, along), node.attrs["num_split"]
    if axis is None:
        return None
    whole = x.size(axis)
    if isinstance(whole, int):
        if whole % count:
            raise ValueError(f"it splits an axis of size {whole} into {count} equal parts")
        return _cut(x, axis, [whole // count] * count)
    if whole is None:
        return _cut_at_run_time(x, axis, [build.apply(ops.FloorDiv, _length(x, axis), count)] * count)
    part: Size = divide(whole, count) or -1
    parts = build.reshape(x, (*x.dims[:axis], count, part, *x.dims[axis + 1 :]))
    return [build.take(parts, axis, index) for index in range(count)]


@translates("SplitV")
def _split_by_sizes(node: Node, x: Value, sizes: Value, along: Value) -> list[Value] | None:
    axis, lengths = axis_of(x, along), integers(sizes)
    if axis is None:
        return None
    if lengths is not None and (whole := fixed(x.size(axis))) is not None:
        return _cut(x, axis, [whole - sum(lengths) - 1 if length < 0 else length for length in lengths])
    if lengths is not None and min(lengths) >= 0 and x.rank is not None:
        return _cut(build.assume(x, [sum(lengths) if k == axis else None for k in range(x.rank)]), axis, lengths)
    sizes = build.cast(build.with_rank(sizes, 1), INT32)
    rest = build.apply(ops.Sub, build.apply(ops.Sub, _length(x, axis), build.reduce(ops.Sum, sizes, [0])), 1)
    parts = [build.take(sizes, 0, index) for index in range(node.attrs["num_split"])]
    return _cut_at_run_time(x, axis, [build.apply(ops.Where, build.apply(ops.Less, n, 0), rest, n) for n in parts])


def _length(x: Value, axis: int) -> Value:
    return build.take(build.apply(ops.Shape, x), 0, axis)


def _cut_at_run_time(x: Value, axis: int, lengths: Sequence[Value]) -> list[Value]:
    edges = itertools.accumulate(lengths, functools.partial(build.apply, ops.Add), initial=x.graph.const(0, INT32))
    return [build.apply(ops.Span, x, start, stop, 1, axis=axis) for start, stop in itertools.pairwise(edges)]


def _cut(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    edges = itertools.accumulate(lengths, initial=0)
    return [build.narrow(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@translates("Slice")
def _slice(node: Node, x: Value, begin: Value, size: Value) -> Value:
    starts, lengths = integers(begin), described(size)
    if starts is None or lengths is None:
        return build.apply(ops.Slice, x, begin, size)
    part = build.with_rank(x, len(starts))
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        if isinstance(length, int):
            part = build.narrow(part, axis, start, None if length < 0 else start + length)
        elif start or length != part.size(axis):  # a free length will do if it is that of the whole axis
            return build.apply(ops.Slice, x, begin, size)
    return part


@translates("StridedSlice")
def strided_slice(node: Node, x: Value, *vectors: Value) -> Value | None:
    count = next((length for vector in vectors if (length := fixed(vector.size(0))) is not None), None)
    if count is None:
        return None

    def flagged(mask: str, position: int) -> bool:
        return bool(node.attrs.get(f"{mask}_mask", 0) >> position & 1)

    result, axis, is_after_ellipsis = x, 0, False
    for position in range(count):
        start, stop, step = (build.take(build.with_rank(vector, 1), 0, position) for vector in vectors)
        if flagged("ellipsis", position):  # from here on, axes count from the end
            axis = -sum(not flagged("new_axis", later) for later in range(position + 1, count))
            is_after_ellipsis = True
            continue
        if flagged("new_axis", position):
            result = build.expand_dims(result, axis - 1 if is_after_ellipsis else axis)
            axis += 0 if is_after_ellipsis else 1
        elif flagged("shrink_axis", position):
            result = build.pick(result, axis, start)
            axis += 1 if is_after_ellipsis else 0
        else:
            first, last = None if flagged("begin", position) else start, None if flagged("end", position) else stop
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


@translates("Gather", "GatherV2")
def _gather(node: Node, table: Value, indices: Value, along: Value | int = 0) -> Value | None:
    axis, shared = axis_of(table, along), node.attrs.get("batch_dims", 0)
    if axis is None or (shared and None in (table.rank, indices.rank)):
        return None
    if not shared:
        return build.pick(table, axis, indices) if indices.shape == () else build.gather(table, indices, axis)
    shared = build.from_front(shared, indices.rank) if shared < 0 else shared
    axis = max(axis, shared)
    picked = build.apply(
        ops.GatherNd, build.move_axis(table, axis, shared), build.expand_dims(indices, -1), batch_dims=shared
    )
    own, between = range(shared, len(indices.dims)), range(len(indices.dims), len(indices.dims) + axis - shared)
    return build.transpose(picked, [*range(shared), *between, *own, *range(between.stop, len(picked.dims))])


@translates("GatherNd")
def _gather_by_coordinates(node: Node, table: Value, indices: Value) -> Value:
    return build.apply(ops.GatherNd, table, indices)


@translates("Where")
def _coordinates(node: Node, x: Value) -> Value | None:
    return build.apply(ops.Coordinates, build.cast(x, BOOL)) if x.rank else None


@translates("Transpose")
def _transpose(node: Node, x: Value, perm: Value) -> Value | None:
    order = integers(perm)
    return None if order is None else build.transpose(build.with_rank(x, len(order)), order)


@translates("ReverseV2")
def _reverse(node: Node, x: Value, axes: Value) -> Value | None:
    listed = integers(axes)
    if listed is None:
        return None
    for axis in listed:
        x = build.reverse(x, axis)
    return x


@translates("Reverse")
def _reverse_by_flags(node: Node, x: Value, flags: Value) -> Value | None:
    return None if flags.const is None else _reverse(node, x, x.graph.const(flags.const.nonzero()[0]))


@translates("ReverseSequence")
def _reverse_sequence(node: Node, x: Value, lengths: Value) -> Value:
    axes = {key: build.from_front(node.attrs.get(key, 0), x.rank) for key in ("seq_dim", "batch_dim")}
    return build.apply(ops.ReverseSequence, x, build.cast(lengths, INT32), **axes)


@translates("ExpandDims")
def _expand_dims(node: Node, x: Value, along: Value) -> Value | None:
    axis = axis_of(x, along, extra=1)
    return None if axis is None else build.expand_dims(x, axis)


@translates("Squeeze")
def _squeeze(node: Node, x: Value) -> Value | None:
    axes = {build.from_front(axis, x.rank) for axis in node.attrs.get("squeeze_dims", ())}
    if not axes:
        return build.apply(ops.SqueezeAll, x)
    for axis in sorted(axes, key=abs, reverse=True):
        x = build.squeeze(x, axis)
    return x


@translates("ListDiff")
def _list_difference(node: Node, x: Value, y: Value) -> list[Value] | None:
    listed, removed = integers(x), integers(y)
    if listed is None or removed is None:
        return None
    kept = [position for position, item in enumerate(listed) if item not in removed]
    return [x.graph.const(x.array[kept]), x.graph.const(kept, node.attrs.get("out_idx", INT32))]
