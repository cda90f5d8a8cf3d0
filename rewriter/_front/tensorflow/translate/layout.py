"""Ops that cut, join and rearrange. The many ways to slice all become Take and Narrow."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.ops import axis_of, integers, opaque, translates
from rewriter._ir import build
from rewriter._ir.sizes import Size, divide, fixed
from rewriter._ir.value import INT32, Value


@translates("ConcatV2", "Concat")
def _concat(node: Node, *inputs: Value) -> Value | None:
    axis, parts = (inputs[0], inputs[1:]) if node.op == "Concat" else (inputs[-1], inputs[:-1])
    rank = next((part.rank for part in parts if part.rank is not None), None)
    if axis.scalar is None or not rank:
        return None
    return build.concat([build.with_rank(part, rank) for part in parts], axis.scalar)


@translates("Pack")
def _pack(node: Node, *parts: Value) -> Value | None:
    if all(part.rank is None for part in parts):
        return None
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
    if axis is None or x.shape is None:
        return None
    whole = x.shape[axis]
    if isinstance(whole, int):
        if whole % count:
            raise ValueError(f"it splits an axis of size {whole} into {count} equal parts")
        return _cut(x, axis, [whole // count] * count)
    part: Size = divide(whole, count) or -1
    parts = build.reshape(x, (*x.shape[:axis], count, part, *x.shape[axis + 1 :]))
    return [build.take(parts, axis, index) for index in range(count)]


@translates("SplitV")
def _split_by_sizes(node: Node, x: Value, sizes: Value, along: Value) -> list[Value] | None:
    axis, lengths = axis_of(x, along), integers(sizes)
    if axis is None or lengths is None or (whole := fixed(x.size(axis))) is None:
        return None
    return _cut(x, axis, [whole - sum(lengths) - 1 if length < 0 else length for length in lengths])


def _cut(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    edges = itertools.accumulate(lengths, initial=0)
    return [build.narrow(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@translates("Slice")
def _slice(node: Node, x: Value, begin: Value, size: Value) -> Value:
    starts, lengths = integers(begin), integers(size)
    if starts is None or lengths is None:
        return build.apply("Slice", x, begin, size)
    x = build.with_rank(x, len(starts))
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        x = build.narrow(x, axis, start, None if length < 0 else start + length)
    return x


@translates("StridedSlice")
def _strided_slice(node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value | list[Value] | None:
    steps = integers(strides)
    if steps is None or x.rank is None:
        return None

    def flagged(mask: str, position: int) -> bool:
        return bool(node.attrs.get(f"{mask}_mask", 0) >> position & 1)

    def count(mask: str) -> int:
        return sum(flagged(mask, position) for position in range(len(steps)))

    result, axis = x, 0
    for position, step in enumerate(steps):
        start = None if flagged("begin", position) else build.take(begin, 0, position)
        stop = None if flagged("end", position) else build.take(end, 0, position)
        if flagged("ellipsis", position):
            axis += x.rank - (len(steps) - 1 - count("new_axis"))
        elif flagged("new_axis", position):
            result, axis = build.expand_dims(result, axis), axis + 1
        elif flagged("shrink_axis", position):
            result = build.pick(result, axis, build.take(begin, 0, position))
        elif (sliced := _span(result, axis, start, stop, step)) is not None:
            result, axis = sliced, axis + 1
        else:
            rank = x.rank + count("new_axis") - count("shrink_axis")
            return opaque(x.graph, node, [x, begin, end, strides], [(None,) * rank])
    return result


def _span(x: Value, axis: int, start: Value | None, stop: Value | None, step: int) -> Value | None:
    if any(bound is not None and bound.scalar is None for bound in (start, stop)):
        return None
    first, last = (None if bound is None else bound.scalar for bound in (start, stop))
    if step == 1:
        return build.narrow(x, axis, first, last)
    if step == -1 and first in (None, -1) and last is None:
        return build.reverse(x, axis)
    length = fixed(x.size(axis))
    if length is None or length > 1 << 20:
        return None
    return build.gather(x, x.graph.const(range(length)[first:last:step], INT32), axis)


@translates("Gather", "GatherV2")
def _gather(node: Node, table: Value, indices: Value, along: Value | int = 0) -> Value | None:
    axis = axis_of(table, along)
    if axis is None or node.attrs.get("batch_dims"):
        return None
    return build.pick(table, axis, indices) if indices.shape == () else build.gather(table, indices, axis)


@translates("Transpose")
def _transpose(node: Node, x: Value, perm: Value) -> Value | None:
    order = integers(perm)
    return None if order is None else build.transpose(build.with_rank(x, len(order)), order)


@translates("ReverseV2")
def _reverse(node: Node, x: Value, axes: Value) -> Value | None:
    listed = integers(axes)
    if listed is None or x.rank is None:
        return None
    for axis in listed:
        x = build.reverse(x, axis)
    return x


@translates("Reverse")
def _reverse_by_flags(node: Node, x: Value, flags: Value) -> Value | None:
    return None if flags.const is None else _reverse(node, x, x.graph.const(flags.const.nonzero()[0]))


@translates("ReverseSequence")
def _reverse_sequence(node: Node, x: Value, lengths: Value) -> Value:
    axes = {"seq_dim": node.attrs["seq_dim"], "batch_dim": node.attrs.get("batch_dim", 0)}
    return build.apply("ReverseSequence", x, build.cast(lengths, INT32), **axes)


@translates("ExpandDims")
def _expand_dims(node: Node, x: Value, along: Value) -> Value | None:
    axis = axis_of(x, along, extra=1)
    return None if axis is None else build.expand_dims(x, axis)


@translates("Squeeze")
def _squeeze(node: Node, x: Value) -> Value | None:
    if x.shape is None:
        return None
    axes = [build.from_front(axis, x.rank) for axis in node.attrs.get("squeeze_dims", ())]
    if not axes and None in map(fixed, x.shape):
        return None
    for axis in sorted(set(axes) or [axis for axis, size in enumerate(x.shape) if size == 1], reverse=True):
        x = build.squeeze(x, axis)
    return x


@translates("ListDiff")
def _list_difference(node: Node, x: Value, y: Value) -> list[Value] | None:
    listed, removed = integers(x), integers(y)
    if listed is None or removed is None:
        return None
    kept = [position for position, item in enumerate(listed) if item not in removed]
    return [x.graph.const(x.array[kept]), x.graph.const(kept, node.attrs.get("out_idx", INT32))]
