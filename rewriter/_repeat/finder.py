"""The runs in a graph. Values with one outline, each computed from the one before, are tried as anchors."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from rewriter._ir import walk
from rewriter._ir.value import Value
from rewriter._repeat.columns import Columns
from rewriter._repeat.likeness import FEWEST_STEPS, Likeness, operands
from rewriter._repeat.period import Role, period_at
from rewriter._repeat.run import Run
from rewriter._repeat.stepping import cut_into_steps

_MOST_PER_STEP = 4  # anchors of one outline


def find_runs(values: Iterable[Value], excluded: Collection[Value] = ()) -> list[Run]:
    """No two share a value, and none holds an excluded one."""
    likeness = Likeness(values, excluded)
    alike: dict[int, list[Value]] = defaultdict(list)
    for value in likeness.values:
        if value in likeness.free and value.const is None and value.inputs:
            alike[likeness.outline(value)].append(value)
    groups = sorted(alike.values(), key=len)  # the rarest first, so that a step wins over what repeats inside it
    runs: list[Run] = []
    for only_simple in (True, False):
        for group in groups:
            members = [value for value in group if value in likeness.free]
            for anchors in _lineages(members, likeness.free) if len(members) >= FEWEST_STEPS else ():
                runs += _runs_along(likeness, anchors, only_simple)
    return sorted(runs, key=lambda run: run.output.index)


def _lineages(members: Sequence[Value], free: Collection[Value]) -> Iterator[list[Value]]:
    """The members in lines of descent. One cell may well run over several sequences."""
    oldest, is_member = min(value.index for value in members), set(members)
    latest: dict[Value, Value] = {}  # the youngest member that each value is or depends on
    parents: dict[Value, Value | None] = {}
    for value in walk.ordered(members, lambda value: operands(value) if value.index > oldest and value in free else ()):
        found = [latest[operand] for operand in operands(value) if operand in latest and value in free]
        parent = max(found, key=lambda member: member.index, default=None)
        if value in is_member:
            parents[value], latest[value] = parent, value
        elif parent is not None:
            latest[value] = parent
    while parents:
        last, parent = parents.popitem()
        line = [last]
        while parent is not None and parent in parents:
            line.append(parent)
            parent = parents.pop(parent)
        yield line[::-1]


def _runs_along(likeness: Likeness, anchors: Sequence[Value], only_simple: bool) -> Iterator[Run]:
    """An odd step splits a line of anchors, so what a run leaves on either side is tried again."""
    pending = [anchors]
    while pending:
        line = [anchor for anchor in pending.pop() if anchor in likeness.free]
        if len(line) < FEWEST_STEPS:
            continue
        middle = (len(line) - 1) // 2
        if run := _run_through(likeness, line, middle, only_simple):
            likeness.free -= {value for value in run.values if value.const is None}
            yield run
        pending += [line[:middle], line[middle + 1 :]]


def _run_through(likeness: Likeness, line: Sequence[Value], middle: int, only_simple: bool) -> Run | None:
    for stride in range(1, _MOST_PER_STEP + 1):
        anchors, place = line[middle % stride :: stride], middle // stride
        roles = period_at(likeness, anchors, place) if len(anchors) >= FEWEST_STEPS and place else None
        if not roles or (only_simple and _may_be_several_steps(roles)):
            continue
        columns = Columns(likeness, roles)
        if columns.is_sound and (run := cut_into_steps(columns)):
            return _after_what_it_reads(run)
    return None


def _after_what_it_reads(run: Run) -> Run:
    """All steps may read a value of the first, such as its batch size. Then that step cannot be one of them."""
    oldest = min(value.index for value in run.steps[0])
    shared = (series[-1] for series in run.series if series[-1] is series[-2])
    read = walk.reach(shared, lambda value: value.inputs if value.index > oldest else ())
    is_read = any(value in read and value.const is None for value in run.steps[0])
    return run.without_first_step() if is_read else run


def _may_be_several_steps(roles: Sequence[Role]) -> bool:
    """Anchors that are read with a long delay skip steps, and then every op is in the period several times."""
    counts = Counter((role.operation, *itertools.compress(operands(role.example), role.shared)) for role in roles)
    return math.gcd(*counts.values()) > 1
