"""A step that some rows of the batch skip: where(live, new state, old state) around any cell."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rewriter._ir import build, ops
from rewriter._ir.ops.definition import Axis, Fate
from rewriter._ir.value import Value
from rewriter._ir.walk import Users


class Mask(NamedTuple):
    condition: Value  # [batch, 1]
    inverted: bool

    def select(self, live: Value, skipped: Value) -> Value:
        return build.apply(ops.Where, self.condition, *((skipped, live) if self.inverted else (live, skipped)))

    def sides(self, value: Value) -> Sequence[Value]:
        """What `value` is on live and on skipped rows, if this mask selects it."""
        if value.op is not ops.Where or value.inputs[0] is not self.condition:
            return ()
        return value.inputs[:0:-1] if self.inverted else value.inputs[1:]

    @property
    def live(self) -> Value:
        """[batch]"""
        rows = build.squeeze(self.condition, 1)
        return build.apply(ops.LogicalNot, rows) if self.inverted else rows


def masks_around(results: Sequence[Value], users: Users, roots: Collection[Value]) -> Iterable[Mask]:
    """The masks that hide all that a step computes for skipped rows, so that it may compute anything there."""
    reached = list(results)
    found: dict[Mask, None] = {}
    for value in reached:
        if value in roots or len(reached) > 1000:
            return ()
        for user in users[value]:
            if user.op is ops.Dim:  # a size shows nothing of what a row holds
                continue
            mask = _selecting(user, value)
            if mask and (not found or mask in found):
                found[mask] = None
            elif not keeps_rows_apart(user, value):
                return ()
            elif user not in reached:
                reached.append(user)
    return found


def _selecting(user: Value, value: Value) -> Mask | None:
    if user.op is not ops.Where or user.inputs.count(value) != 1 or user.inputs[0] is value or user.rank != 2:
        return None
    condition = user.inputs[0]
    return Mask(condition, user.inputs[2] is value) if condition.rank == 2 and condition.size(1) == 1 else None


def keeps_rows_apart(user: Value, value: Value) -> bool:
    if user.rank != 2 or not user.op.is_pure:
        return False
    rows = [fate for position, axis, fate in user.definition.flows() if user.inputs[position] is value and axis == 0]
    return all(fate == Axis(Fate.KEPT, 0) for fate in rows)
