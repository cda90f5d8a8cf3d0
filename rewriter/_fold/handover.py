"""Whether a value hands on one of a layer's states, and in what way."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from rewriter._fold.chains import VIEWS
from rewriter._ir import ops, walk
from rewriter._ir.value import Value

LAST, PICKED, EVERY = "last", "picked", "every"

# Which state a value holds, and when: LAST, EVERY for a loop's whole sequence, or the h of an earlier step.
Trail: TypeAlias = Mapping[Value, tuple[int, Hashable]]


class Change(enum.IntEnum):
    NONE = 0
    KEEPS_A_STATE = 1  # clipped, masked, or blended with the state before: what is done to states
    ANY = 2  # any other elementwise op, as a prediction may have


class Way(NamedTuple):
    when: Hashable  # as in a trail, or PICKED at run time
    change: Change


def way_of(value: Value, trail: Trail, position: int, initial: Value) -> Way | None:
    """None unless `value` is made of nothing but the state at `position`, constants and masks."""

    def operands(value: Value) -> Sequence[Value]:
        return () if value in trail or value is initial or value.is_constant else _states_in(value)

    values = [each for each in walk.ordered([value], operands) if not each.is_constant]
    held = [trail[each] for each in values if each in trail]
    between = [each for each in values if each not in trail and each is not initial]
    if not held or any(k != position for k, _ in held) or not all(map(_states_in, between)):
        return None
    times, used = {when for _, when in held}, {each.op for each in between}
    if len(times) > 1 or EVERY in times:
        if used & {ops.Gather, ops.GatherNd} or (ops.Where in used and EVERY not in times):
            return Way(PICKED, Change.NONE)
        return Way(_index_taken(between), Change.NONE) if used <= set(VIEWS) and ops.Take in used else None
    arithmetic = [each for each in between if each.op in ops.ELEMENTWISE]
    if not arithmetic:
        return Way(times.pop(), Change.NONE)
    is_masked = any(each.op is ops.Where or any(_is_mask(x, each) for x in each.inputs) for each in arithmetic)
    is_linear = {each.op for each in arithmetic} <= {ops.Add, ops.Sub, ops.Mul, ops.Where, ops.Minimum, ops.Maximum}
    keeps = is_linear and (is_masked or initial in values or {ops.Minimum, ops.Maximum} <= used)
    return Way(times.pop(), Change.KEEPS_A_STATE if keeps else Change.ANY)


def _states_in(value: Value) -> Sequence[Value]:
    """The operands through which a state may reach this value."""
    if value.op in VIEWS or value.op in (ops.Gather, ops.GatherNd, ops.Reverse):
        return value.inputs[:1]
    if value.op in (ops.Stack, ops.Concat):
        return value.inputs
    if value.op is ops.Where:
        return value.inputs[1:]
    if value.op in ops.ELEMENTWISE:
        return [operand for operand in value.inputs if not _is_mask(operand, value)]
    return ()


def _is_mask(operand: Value, user: Value) -> bool:
    """One number for each row."""
    if operand.op in (ops.Tile, ops.BroadcastTo):
        operand = operand.inputs[0]
    return not operand.is_constant and operand.size(-1) in (None, 1) and user.size(-1) != 1


def _index_taken(views: Sequence[Value]) -> Hashable:
    index = next(view.attrs["index"] for view in views if view.op is ops.Take)
    return LAST if index == -1 else index


def cut_like(part: Value, placeholder: Value, output: Value) -> tuple[Value, Change]:
    """The piece of `output` that lies where `part` lies in the placeholder, before any change to the whole."""
    used: set[type[ops.Op]] = set()
    while part is not placeholder and output.op in ops.ELEMENTWISE and len(inner := output.varying_operands) == 1:
        used.add(output.op)
        output = inner[0]
    [piece] = walk.substitute([part], {placeholder: output})
    if not used:
        return piece, Change.NONE
    return piece, Change.KEEPS_A_STATE if used == {ops.Minimum, ops.Maximum} else Change.ANY
