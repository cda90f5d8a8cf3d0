"""TFLite's converter turns a tensor list into a tensor of zeros, and a write into two slices around the new item."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, loop, ops, walk
from rewriter._ir.value import INT32, Value


def as_list(now: Value, then: Value, key: object, others: Sequence[Value]) -> tuple[Value, Value] | None:
    """The loop variable as a list again, if one step only writes an item to it. `others` must not read it."""
    zeros = now.inputs[0]
    if now.dtype is None or not zeros.rank or zeros.fill != 0 or (write := _write(now, then)) is None:
        return None
    if now in walk.ordered([*write, *others], lambda value: value.inputs if key in value.loops else ()):
        return None
    size, *item_sizes = (build.size_value(now.graph, size) for size in zeros.dims)
    declared = build.stack(item_sizes) if item_sizes else now.graph.const([], INT32)
    empty = build.apply(ops.EmptyList, size, declared, holds=now.dtype)
    items = loop.carried(empty, key, now.attrs["slot"])
    return items, build.apply(ops.ListSet, items, *write)


def _write(now: Value, then: Value) -> tuple[Value, Value] | None:
    """The index and the item."""
    parts = list(then.inputs) if then.op is ops.Concat and then.attrs["axis"] == 0 else [then]
    places = [k for k, part in enumerate(parts) if part.size(0) == 1 and _rows(now, part) is None]
    if len(places) != 1 or places[0] > 1 or len(parts) - places[0] > 2:
        return None
    item, before, after = parts[places[0]], parts[: places[0]], parts[places[0] + 1 :]
    index = now.graph.const(0, INT32)
    if before:
        rows = _rows(now, before[0])
        if rows is None or rows[0].scalar != 0 or rows[1] is None:
            return None
        index = rows[1]
    if after:
        rows = _rows(now, after[0])
        if rows is None or rows[1] is not None or rows[0] is not index + 1:
            return None
    elif index.scalar is None or index.scalar + 1 != now.size(0):
        return None
    return index, build.squeeze(item, 0)


def _rows(whole: Value, part: Value) -> tuple[Value, Value | None] | None:
    """If `part` is some whole rows of it: the first, and how many. That is None for all the rest."""
    const = whole.graph.const
    if part.op is ops.Narrow and part.inputs[0] is whole and part.attrs["axis"] == 0:
        start, stop = part.attrs["start"] or 0, part.attrs["stop"]
        if start < 0 or (stop or 0) < 0:
            return None
        return const(start, INT32), None if stop is None or stop == whole.size(0) else const(stop - start, INT32)
    if part.op is not ops.Slice or part.inputs[0] is not whole or not whole.rank:
        return None
    starts, counts = ([build.take(vector, 0, axis) for axis in range(whole.rank)] for vector in part.inputs[1:])
    if any(start.scalar != 0 for start in starts[1:]) or any(count.scalar != -1 for count in counts[1:]):
        return None
    return starts[0], None if counts[0].scalar == -1 else counts[0]
