"""A layer whose first steps stand before its loop is folded in two parts. Here they become one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rewriter._base.report import Unfolded
from rewriter._fold.directions import counts_up
from rewriter._fold.recurrence import Recurrence, Result, recurrences
from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import fixed, strided
from rewriter._ir.value import Value

_HINT = "Its two nodes compute it correctly. If the state between them is not needed, leave it out with --outputs."


def join_continued(program: Program) -> list[Unfolded]:
    """Returns the layers that must stay in two nodes."""
    while True:
        values, left = program.values(), []
        pairs = [(first, second) for second in recurrences(values) if (first := _continued_by(second))]
        users = walk.users_of(values if pairs else ())
        for first, second in pairs:
            if replacements := _as_one(first, second, users):
                program.rewrite(replacements)
                break
            left.append(Unfolded(second.name, 0, "the layer goes on in a second node", _HINT))
        else:
            return left


def _continued_by(second: Value) -> Value | None:
    later = Recurrence.of(second)
    starts = later.directions[0].initial
    first = starts[0].inputs[0] if starts[0].op in (ops.Output, ops.Take, ops.Squeeze) else second
    first = first.inputs[0] if first.op is ops.Output else first
    if first is second or first.op is not second.op or first.loops or second.loops:
        return None
    earlier = Recurrence.of(first)
    ends = [{final} for final in earlier.finals()]
    ends[0].add(build.take(earlier.result(Result.OUTPUTS), 0, -1))
    if earlier.cell != later.cell or earlier.live or later.live or not all(x in end for x, end in zip(starts, ends)):
        return None
    return None if first in walk.ordered([later.sequence]) else first  # a decoder reads its own result


def _as_one(first: Value, second: Value, users: walk.Users) -> dict[Value, Value]:
    earlier, later = Recurrence.of(first), Recurrence.of(second)
    count = fixed(earlier.sequence.dims[0])
    finals = [pick for pick in users[first] if pick.attrs["index"] >= Result.FINAL_H]
    if count is None or any(user is not second for final in finals for user in users[final]):
        return {}
    direction = replace(earlier.directions[0], ends=later.directions[0].ends)
    with first.beside():
        whole = Recurrence(_joined(earlier.sequence, later.sequence), None, (direction,))
        replacements = {pick: whole.result(pick.attrs["index"]) for pick in users[second]}
    outputs, parts = whole.result(Result.OUTPUTS), (earlier.result(Result.OUTPUTS), later.result(Result.OUTPUTS))
    replacements |= dict(zip(parts, (build.narrow(outputs, 0, 0, count), build.narrow(outputs, 0, count, None))))
    both = (user for user in users.get(parts[1], ()) if user.op is ops.Concat and user.attrs["axis"] == 0)
    return replacements | {user: outputs for user in both if user.inputs == parts}


def _joined(head: Value, rest: Value) -> Value:
    """Most often they are the first step of a sequence, and all its others."""
    if rest.op in (ops.Gather, ops.Narrow) and rest.attrs["axis"] == 0:
        whole = rest.inputs[0]
        first_steps = (build.expand_dims(build.take(whole, 0, 0), 0), build.narrow(whole, 0, 0, 1))
        if head in first_steps and _are_all_but_the_first(rest):
            return whole
    return build.concat([head, rest], 0)


def _are_all_but_the_first(rest: Value) -> bool:
    steps = rest.inputs[0].dims[0]
    if rest.op is ops.Narrow:
        return rest.attrs["start"] == 1 and rest.attrs["stop"] in (None, steps)
    indices = rest.inputs[1]
    if indices.const is not None:
        return np.array_equal(indices.const, np.arange(1, fixed(steps) or 0))
    if indices.op is ops.Range:
        return (indices.inputs[0].scalar, size_in(indices.inputs[1]), indices.inputs[2].scalar) == (1, steps, 1)
    counting = next((x for x in indices.inputs if x.op is ops.Range), None) if indices.op is ops.Add else None
    if counting is None or [x.scalar for x in indices.inputs if x is not counting] != [1]:
        return False
    return counts_up(counting) and counting.dims[0] == strided(steps, -1)
