"""The things in a graph that look like cells but match no pattern."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from rewriter._base.report import Unfolded
from rewriter._ir import ops, walk
from rewriter._ir.loop import loops_among
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._match.obstacles import Attempt, ObstacleSearch
from rewriter._match.steps import StepFinder
from rewriter._repeat.likeness import operands
from rewriter._repeat.period import period_at

MISS_HINT = "If an ONNX cell can express this, add a cell or a spelling (docs/patterns.md). If not, leave it."

_CELL_LIKE = 0.45  # the share of a pattern's terms that must be reached before a conversion mentions the miss
_OUTLINE_DEPTH = 5


@dataclass
class NearMiss:
    variant: Variant
    roots: list[Value]  # one for each step
    attempt: Attempt
    repeats_in_turn: bool  # the same ops and weights, each time on what they gave before

    @property
    def terms(self) -> int:
        return len(self.variant.terms)

    @property
    def is_cell_like(self) -> bool:
        return self._is_close or self.repeats_in_turn

    @property
    def _is_close(self) -> bool:
        is_gated = self.variant.pattern.kind != "RNN"
        return is_gated and self.attempt.is_recurrent and self.attempt.reached >= _CELL_LIKE * self.terms

    @property
    def closeness(self) -> tuple[bool, bool, float, float, int]:
        merit = max(self.attempt.merit, 0)  # as a share, a merit below zero would favour the largest pattern
        shares = merit / self.terms, self.attempt.matched / self.terms
        return self._is_close, self.repeats_in_turn, *shares, len(self.roots)

    @property
    def is_in_a_loop(self) -> bool:
        return bool(self.roots[0].loops)

    def as_unfolded(self) -> Unfolded:
        obstacle = self.attempt.obstacles[0]
        reason = f"the {self.variant.pattern.name} pattern expects {obstacle.expected} here, not {obstacle.found}"
        return Unfolded(obstacle.value.name, None if self.is_in_a_loop else len(self.roots), reason, MISS_HINT)


def near_misses(finder: StepFinder) -> list[NearMiss]:
    return [miss for miss in closest(finder, finder.variants, candidates(finder)) if miss.is_cell_like]


def may_end_a_step(value: Value, finder: StepFinder) -> bool:
    is_blend, users = finder.matcher.skeleton.is_blend, finder.users[value]
    if is_blend(value):
        return not users or not all(map(is_blend, users))
    if any(argument.op in ops.ELEMENTWISE for _, argument in finder.matcher.activations.of(value)):
        return True
    if value.op not in ops.ELEMENTWISE:
        return False
    return (len(value.inputs) == 1 and value.inputs[0].op is ops.Add) or _changes_a_result(value, finder)


def _changes_a_result(value: Value, finder: StepFinder) -> bool:
    """Whether it is a function of one value, such as a clip, that a loop hands on to its next iteration."""
    return sum(x.const is None for x in value.inputs) == 1 and bool(_carried_as(value, finder))


def _carried_as(value: Value, finder: StepFinder) -> list[Value]:
    """The loop variables that hold the value in the next iteration."""
    return [now for loop in loops_among(finder.users[value]) for now, then in loop.next_of.items() if then is value]


def candidates(finder: StepFinder) -> list[Value]:
    return [value for value in finder.values if value not in finder.explained and may_end_a_step(value, finder)]


def closest(finder: StepFinder, variants: Sequence[Variant], roots: Iterable[Value]) -> list[NearMiss]:
    """One finding for each thing that stops a match, however many steps repeat it. The closest comes first."""
    alike: dict[Hashable, list[Value]] = {}
    outlines: dict[tuple[Value, int], int] = {}
    for root in (root for root in roots if root.rank == 2 and fixed(root.size(1))):
        alike.setdefault((_outline(root, _OUTLINE_DEPTH, outlines), root.loops), []).append(root)
    misses = [miss for group in alike.values() if (miss := _closest_at(group, variants, finder))]
    findings: dict[Hashable, NearMiss] = {}
    covered: set[Value] = set()  # the insides of steps that already have a finding
    for miss in sorted(misses, key=lambda miss: miss.closeness, reverse=True):
        root = miss.roots[0]
        key = (miss.attempt.obstacles[0].term.origin, root.size(1), root.loops)
        known = findings.get(key)
        if known and (miss.attempt.matched, root.op) == (known.attempt.matched, known.roots[0].op):
            known.roots = [*known.roots, *miss.roots]
        elif known or not covered.isdisjoint(miss.roots):
            continue
        findings.setdefault(key, miss)
        covered |= _region(miss.roots, finder) | set(miss.attempt.insides)
    return list(findings.values())


def _closest_at(group: list[Value], variants: Sequence[Variant], finder: StepFinder) -> NearMiss | None:
    first = group[0]
    looks_inside = first in finder.explained or _changes_a_result(first, finder)
    search = ObstacleSearch(finder.matcher, () if looks_inside else finder.explained)
    turn = _turn(group, finder)
    tried = []
    for variant in variants:
        # Any dense layer reads as a plain cell, until the state is held to be what the step before left.
        is_plain = variant.pattern.kind == "RNN"
        attempt = search.run(variant, *turn) if turn and is_plain else search.run(variant, first)
        if attempt.obstacles or is_plain:
            tried.append(NearMiss(variant, group, attempt, turn is not None))
    finder.matcher.forget()
    best = max(tried, key=lambda miss: miss.closeness, default=None)
    return best if best and best.attempt.obstacles else None


def _turn(group: Sequence[Value], finder: StepFinder) -> tuple[Value, Value] | None:
    """Where one step ends, and what the step before left for it. None unless the steps feed each other."""
    if _repeat_in_turn(group, finder):
        return group[-1], group[-2]
    root = group[0]
    if not root.loops:
        return None
    body = walk.reach([root], lambda value: value.inputs if value.loops and value not in finder.explained else ())
    # Without weights and new input in each iteration, it is a sum or a search.
    has_weights = any(value.op is ops.MatMul and value.loops for value in body)
    if not has_weights or not any(value.op is ops.Iteration or value in finder.explained for value in body):
        return None
    later = walk.ordered([root], lambda value: [user for user in finder.users[value] if user.op in ops.ELEMENTWISE])
    states = (state for value in reversed(later) for state in _carried_as(value, finder))
    return next(((root, state) for state in states if state in body and state not in finder.explained), None)


def _region(roots: Sequence[Value], finder: StepFinder) -> set[Value]:
    """The steps that end in these values, and all that lies between them."""
    steps = walk.ordered(roots, lambda value: value.inputs if value.op in ops.ELEMENTWISE else ())
    later = walk.ordered(roots, finder.users.__getitem__) if len(roots) > 1 else []
    return {*steps, *set(later).intersection(walk.ordered(roots) if later else ())}


def _repeat_in_turn(group: Sequence[Value], finder: StepFinder) -> bool:
    anchors = group[-5:]
    roles = period_at(finder.likeness, anchors, (len(anchors) - 1) // 2) if len(anchors) > 2 else None
    outside = [x for role in roles or () for x, link in zip(operands(role.example), role.links) if link is None]
    # Without new input on each round, it is a stack of dense layers that share weights.
    inputs = [x for x in outside if x.const is None]
    nearby = [*(role.example for role in roles or ()), *inputs, *(operand for x in inputs for operand in x.inputs)]
    return bool(inputs) and any(value.op is ops.MatMul for value in nearby)


def _outline(value: Value, depth: int, known: dict[tuple[Value, int], int]) -> int:
    """Equal for values that the same ops compute."""
    if (value, depth) not in known:
        below = [_outline(operand, depth - 1, known) for operand in value.inputs[:4]] if depth else []
        known[value, depth] = hash((value.op, fixed(value.size(-1)), *below))
    return known[value, depth]
