"""What is known of a list. Those that only feed or collect a loop's steps leave no trace."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.shapes import sizes_in
from rewriter._ir.value import INT32, DType, Value

# For each op that brings items into a list: which operand holds them, and how many axes it has besides an item's.
_WRITTEN: dict[type[ops.Op], tuple[int, int]] = {ops.ListSet: (2, 0), ops.FullList: (0, 1), ops.SplitList: (0, 0)}


def full_list(rows: Value) -> Value:
    return build.apply(ops.FullList, rows)


def padded(size: Value, rows: Value) -> Value:
    """`rows`, and zeros for the items up to `size` that were never written."""
    if size.scalar == 0:  # a list that grows
        return rows
    if rows.shape is None or sizes_in(size) == [rows.shape[0]] or size is _iterations(rows):
        return rows
    present = build.size_value(size.graph, rows.shape[0])
    missing = build.apply(ops.Maximum, size - present, 0)
    others = [build.size_value(size.graph, other) for other in rows.shape[1:]]
    zeros = build.apply(ops.Fill, build.stack([missing, *others]), size.graph.const(0, rows.dtype))
    return build.concat([rows, zeros], 0)


def _iterations(rows: Value) -> Value | None:
    whole = rows.inputs[0] if rows.op is ops.Output else rows
    return Loop.of(whole).count if whole.op is ops.Loop and Loop.of(whole).condition.fill else None


def written_so_far(items: Value) -> tuple[Value, list[Value]] | None:
    """The size and the items of a list that was filled from index 0 on, outside any loop."""
    written: dict[int, Value] = {}
    while items.op is ops.ListSet and items.inputs[1].scalar is not None:
        written.setdefault(items.inputs[1].scalar, items.inputs[2])
        items = items.inputs[0]
    if items.op is not ops.EmptyList or sorted(written) != list(range(len(written))):
        return None
    return items.inputs[0], [written[index] for index in sorted(written)]


def stacked(items: Value, is_even: bool = False) -> Value | None:
    """The list as one tensor. Its items must be seen to have one shape, unless `is_even` vouches for that."""
    filled = written_so_far(items)
    if filled and filled[1] and (is_even or _have_one_shape(filled[1])):
        return padded(filled[0], build.stack(filled[1]))
    return items.inputs[0] if items.op is ops.FullList else None


def _have_one_shape(items: Sequence[Value]) -> bool:
    return items[0].shape is not None and all(item.shape == items[0].shape for item in items)


def item_shape(items: Value, declared: Value | None) -> tuple[int | None, ...] | None:
    """What holds for every item: the declared sizes, and the rank of those that were written."""
    history = walk.ordered([items], lambda value: [x for x in _earlier(value) if x.dtype is None])
    shapes = [declared, *(value.inputs[1] for value in history if value.op is ops.EmptyList)]
    for sizes in (sizes_in(shape) for shape in shapes if shape is not None and shape.rank == 1):
        if sizes is not None:
            return tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
    for value in history:
        if value.op in _WRITTEN and (rank := _rank_written(value)) is not None:
            return (None,) * rank
    assumed = [value.attrs["item_rank"] for value in history if value.op is ops.Carried]
    return next(((None,) * rank for rank in assumed if rank is not None), None)


def ranks_written(items: Value, key: object) -> set[int | None]:
    """The ranks of the items that one step of a loop puts into a list."""
    history = walk.ordered([items], lambda value: [x for x in _earlier(value) if x.dtype is None and key in x.loops])
    return {_rank_written(value) for value in history if value.op in _WRITTEN}


def _rank_written(write: Value) -> int | None:
    position, extra_axes = _WRITTEN[write.op]
    rank = write.inputs[position].rank
    return None if rank is None else rank - extra_axes


def likely_rank(items: Value) -> int | None:
    """The rank of the item that was written last, or else of what that item is made of."""
    if items.op is not ops.ListSet:
        return None
    parts = walk.ordered(items.inputs[2:], lambda value: value.inputs if value.rank is None else ())
    operands = [x for part in parts if part.op in ops.ELEMENTWISE or part.op is ops.Choose for x in part.inputs]
    return max((x.rank for x in (items.inputs[2], *operands) if x.rank is not None), default=None)


def _earlier(items: Value) -> Sequence[Value]:
    if items.op is ops.Output and items.inputs[0].op is ops.Loop:
        return [Loop.of(items.inputs[0]).following[items.attrs["index"]]]
    return items.inputs


def length_of(items: Value) -> Value:
    if items.op is ops.EmptyList:
        return build.apply(ops.Maximum, items.inputs[0], 0)
    if (rows := stacked(items)) is not None:
        return build.length(rows, 0)
    return build.apply(ops.ListLength, items, dtype=INT32)


def as_tensor(items: Value, dtype: DType | None, declared: Value) -> Value:
    if (rows := stacked(items, is_even=True)) is not None:
        return rows
    every = build.apply(ops.Range, items.graph.const(0, INT32), length_of(items), 1)
    return build.apply(ops.ListGather, items, every, declared, dtype=dtype, item=item_shape(items, declared))
