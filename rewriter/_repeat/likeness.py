"""When two values play the same part in two steps."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from rewriter._ir import ops
from rewriter._ir.sizes import Free, Size
from rewriter._ir.value import Value

FEWEST_STEPS = 4
_OUTLINE_DEPTH = 3
_IDENTIFYING = ("draw", "conditional")  # attributes that tell two ops apart, but not what they compute
_MOST_GATES = 8  # a tensor that is cut into more pieces is a sequence
_SAFE = ops.ELEMENTWISE | ops.REDUCTIONS | ops.CONVOLUTIONS | ops.POOLS | ops.MOVEMENTS
_SAFE |= {ops.MatMul, ops.Einsum, ops.Concat, ops.Stack, ops.Softmax, ops.LogSoftmax, ops.ArgMax, ops.OneHot}
_SAFE |= {ops.Choose, ops.Multinomial, ops.Dim, ops.Fill}


def _whole(value: Value) -> Value:
    return value.inputs[0] if value.op is ops.Output else value


def operands(value: Value) -> Sequence[Value]:
    """Each result of an op that has several counts as an op of its own."""
    return _whole(value).inputs


def operation(value: Value) -> tuple[object, ...]:
    """Equal for two values that one function computes from their operands."""
    whole, shape = _whole(value), value.fixed_shape
    attrs = {key: each for key, each in whole.attrs.items() if key not in _IDENTIFYING}
    if whole.op is ops.Foreign:
        attrs["node"] = attrs["node"].computation
    result = None if whole is value else value.attrs["index"]
    return whole.op, frozenset(attrs.items()), result, len(whole.inputs), value.dtype, shape


def may_fail(value: Value) -> bool:
    """Whether the data can make it fail, so that it must not run where the source did not run it."""
    if value.op is ops.Gather:
        table, indices = value.inputs
        rows = table.size(value.attrs["axis"])
        return indices.op is not ops.ArgMax or indices.inputs[0].size(indices.attrs["axis"]) != rows
    divides = value.op in (ops.Div, ops.FloorDiv, ops.FloorMod) and not value.inputs[1].fill
    return value.op not in _SAFE or (divides and value.dtype is not None and value.dtype.kind != "f")


def same_type(first: Value, second: Value) -> bool:
    if first.dtype is None or first.dtype != second.dtype or first.shape is None or first.rank != second.rank:
        return False
    pairs = enumerate(zip(first.dims, second.dims))
    return first.shape == second.shape or all(_same_size(a, b, axis == 0) for axis, (a, b) in pairs)


def _same_size(first: Size, second: Size, is_batch: bool) -> bool:
    """Placeholders that meet in one model are taken to have one batch size, as ONNX's cells take them."""
    if isinstance(first, Free) and isinstance(second, Free):
        return not first.covers.isdisjoint(second.covers) or (is_batch and first.scale == second.scale)
    return first == second


class Likeness:
    """The values that a run may take, with their users and outlines."""

    def __init__(self, values: Iterable[Value], excluded: Collection[Value]) -> None:
        self.values = [value for value in values if not value.op.has_results and not value.loops]
        self.free = {value for value in self.values if value not in excluded}
        self.users: dict[Value, list[Value]] = defaultdict(list)
        for value in self.values:
            for operand in operands(value):
                self.users[operand].append(value)
        self.operation = functools.cache(operation)
        self._outlines: dict[tuple[Value, int], int] = {}

    def outline(self, value: Value, depth: int = _OUTLINE_DEPTH) -> int:
        """Equal for values that the same ops compute from the same shared constants. It only guides the search."""
        if (value, depth) not in self._outlines:
            inner = operands(value) if depth and value in self.free else ()
            below = [self.outline(operand, depth - 1) for operand in inner[:_MOST_GATES]]
            own = self.outline(value, 0) if depth else self._own_outline(value)
            self._outlines[value, depth] = hash((own, *(sorted(below) if value.op.is_commutative else below)))
        return self._outlines[value, depth]

    def _own_outline(self, value: Value) -> int:
        if value.op is ops.Const and len(self.users[value]) >= FEWEST_STEPS:
            return value.index
        if value.op is ops.Input:
            return hash(value.dtype)
        if value.op is ops.Take or (value.op is ops.Narrow and len(self.users[value.inputs[0]]) > _MOST_GATES):
            return hash((value.op, value.attrs["axis"], value.rank))
        return hash(self.operation(value))

    def resemblance(self, first: Value, second: Value) -> int:
        return sum(self.outline(first, depth) == self.outline(second, depth) for depth in range(_OUTLINE_DEPTH + 1))

    def orders(self, value: Value, example: Sequence[Value]) -> list[Sequence[Value]]:
        """Its operands in each order that means the same. An optimiser sorts them by name, so steps may differ."""
        own = operands(value)
        if not value.op.is_commutative or len(own) != 2:
            return [own]
        if self.outline(own[0], 1) == self.outline(example[0], 1) != self.outline(own[1], 1):
            return [own, own[::-1]]
        return sorted([own, own[::-1]], key=lambda order: -sum(map(self.resemblance, order, example)))
