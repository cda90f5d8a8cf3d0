"""One period of a repetition: all that lies on a path from one anchor to the next.

An anchor is any value that comes once in each step, so a period may start in the middle of a step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from rewriter._ir import build, ops, walk
from rewriter._ir.value import Value
from rewriter._repeat.likeness import Likeness, operands, operation

LONGEST_DELAY = 16  # steps that a value may wait for its reader


class Link(NamedTuple):
    """An operand that the repetition computes itself: the value of a role, so many steps earlier."""

    role: int
    delay: int


class Role(NamedTuple):
    """One op of every step."""

    example: Value
    operation: Hashable
    links: tuple[Link | None, ...]  # None for an operand from outside
    shared: tuple[bool, ...]  # whether each operand is a constant that all steps must have in common
    waiting: tuple[Value, ...]  # its values of the periods before, which only later periods read

    @property
    def has_weights(self) -> bool:
        return self.example.op in (ops.MatMul, ops.Einsum, *ops.CONVOLUTIONS) and any(self.shared)


def period_at(likeness: Likeness, anchors: Sequence[Value], middle: int) -> list[Role] | None:
    """The roles of the period that starts at `anchors[middle]`, each after those that it reads without delay."""
    first, last = max(middle - LONGEST_DELAY - 1, 0), min(middle + LONGEST_DELAY + 1, len(anchors) - 1)
    for end in dict.fromkeys((last, min(middle + 3, last))):  # the nearer end may avoid an odd step
        levels = _levels(anchors[first : end + 1], first)
        earlier = _predecessors(likeness, anchors[end], anchors[end - 1], levels)
        members = [value for value, level in levels.items() if level == middle]
        if members and all(value in earlier and value in likeness.free and _is_steady(value) for value in members):
            return _roles(likeness, members, earlier, levels)
    return None


def _levels(anchors: Sequence[Value], first: int) -> dict[Value, int]:
    """For each value between the anchors, the number of the latest anchor that it depends on."""
    numbers = {anchor: number for number, anchor in enumerate(anchors, start=first)}
    levels: dict[Value, int] = {}
    for value in walk.ordered(anchors[-1:], lambda value: operands(value) if value.index > anchors[0].index else ()):
        reached = [levels[operand] for operand in operands(value) if operand in levels]
        if value in numbers or (reached and value.op is not ops.Dim):  # a size is read from the first step that has it
            levels[value] = numbers[value] if value in numbers else max(reached)
    return levels


def _predecessors(likeness: Likeness, last: Value, before: Value, levels: Mapping[Value, int]) -> dict[Value, Value]:
    """The like value of one period earlier, found by walking back from two anchors side by side."""
    earlier, pending = {last: before}, [last]
    while pending:
        value = pending.pop()
        twin = earlier[value]
        if operation(value) == operation(twin):
            for operand, other in zip(operands(value), likeness.orders(twin, operands(value))[0]):
                if operand in levels and operand not in earlier and levels.get(other, -1) < levels[operand]:
                    earlier[operand] = other
                    pending.append(operand)
    return earlier


def _is_steady(value: Value) -> bool:
    """A free size of its own making could grow from step to step, unless it comes of broadcasting."""
    if value.shape is None or value.dtype is None:
        return False
    is_broadcast = value.op.is_elementwise or value.op in (ops.MatMul, ops.Choose)
    return is_broadcast or not any(build.is_own_size(value, axis) for axis in range(len(value.dims)))


def _roles(
    likeness: Likeness, members: Sequence[Value], earlier: Mapping[Value, Value], levels: Mapping[Value, int]
) -> list[Role] | None:
    links: dict[Value, Link] = {}
    for role, value in enumerate(members):
        for delay in range(LONGEST_DELAY + 1):
            links.setdefault(value, Link(role, delay))
            if value not in earlier:
                break
            value = earlier[value]
    later = {twin: value for value, twin in earlier.items()}
    read = [links[x] for value in members for x in operands(value) if x in links]
    longest = {link.role: link.delay for link in sorted(read)}
    waiting: dict[int, list[Value]] = defaultdict(list)
    for value, link in links.items():
        if 0 < link.delay < longest.get(link.role, 0):
            waiting[link.role].append(value)
    roles = []
    for number, value in enumerate(members):
        own, twin = operands(value), later.get(value, earlier[value])
        if operation(twin) != operation(value) or any(x in levels and x not in links for x in own):
            return None
        others = likeness.orders(twin, own)[0]
        shared = tuple(x.const is not None and _must_be_shared(value, x, other) for x, other in zip(own, others))
        if any(is_shared and x is not other for is_shared, x, other in zip(shared, own, others) if x not in links):
            return None
        roles.append(Role(value, operation(value), tuple(map(links.get, own)), shared, tuple(waiting[number])))
    return roles


def _must_be_shared(user: Value, constant: Value, in_the_next_step: Value) -> bool:
    """A constant that differs by step is a sequence. Weights are not: with other weights it is another layer."""
    is_data = user.op.is_elementwise or user.op in (ops.Concat, ops.Stack, ops.Choose)
    is_index = user.op is ops.Gather and constant is user.inputs[1]
    return not (is_data or is_index) or (constant is in_the_next_step and constant.array.size > 1)
