"""How close a pattern came where nothing matched, and what stopped it.

The same goals as the matcher's are followed, but a goal that fails is noted and passed over.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rewriter._ir import kinds, walk
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._language.equations import Linear, Nonlinear, State, Term
from rewriter._language.library import Library
from rewriter._match.activations import IDENTITY
from rewriter._match.matcher import Goal, Match, Matcher, next_goal
from rewriter._match.steps import StepFinder
from rewriter._report import Unfolded

_CELL_LIKE = 0.5  # the share of a pattern that must match before a conversion mentions the miss
_BUDGET = 400  # goals tried for one pattern at one value
MISS_HINT = "If ONNX's cell can express this one, add a pattern (docs/tutorial.md). If not, ordinary ops are right."
_DETOUR = 4  # how many intruding ops are looked through


class Obstacle(NamedTuple):
    term: Term
    value: Value

    @property
    def found(self) -> str:
        operands = [
            x.kind if x.const is None else "constant" if x.scalar is None else f"{x.scalar:g}"
            for x in self.value.inputs
        ]
        return f"{self.value.kind}({', '.join(operands)})" if 0 < len(operands) < 4 else self.value.kind

    @property
    def expected(self) -> str:
        term = self.term
        if isinstance(term, Nonlinear):
            return "the activation that the other gates use" if term.is_gate else "an activation that ONNX has"
        if isinstance(term, Linear):
            return "the input and the state times constant weights, plus a bias"
        return (
            "the same state as in the other equations"
            if isinstance(term, State)
            else f"the arithmetic of '{term.line.text}'"
        )


class _Attempt(NamedTuple):
    matched: int
    obstacles: tuple[Obstacle, ...]
    has_weights: bool

    @property
    def merit(self) -> tuple[int, int]:
        return self.matched, -len(self.obstacles)


@dataclass
class NearMiss:
    variant: Variant
    root: Value
    matched: int
    obstacles: tuple[Obstacle, ...]
    has_weights: bool  # some gate reads a state through weights, or several gates matched
    repeats: int = 1

    @property
    def total(self) -> int:
        return len(self.variant.terms)

    @property
    def share(self) -> float:
        return self.matched / self.total

    @property
    def is_cell_like(self) -> bool:
        return self.share >= _CELL_LIKE and self.has_weights and self.variant.pattern.kind != "RNN"

    def as_unfolded(self) -> Unfolded:
        obstacle = self.obstacles[0]
        reason = f"the {self.variant.pattern.name} pattern expects {obstacle.expected} there, not {obstacle.found}"
        return Unfolded(obstacle.value.name, None if self.root.loops else self.repeats, reason, MISS_HINT)


def near_misses(finder: StepFinder, library: Library) -> list[NearMiss]:
    """The things that look like cells but are none, the closest first."""
    variants = [variant for pattern in library.cells for variant in pattern.layouts]
    return [miss for miss in closest(finder, variants, candidates(finder)) if miss.is_cell_like]


def candidates(finder: StepFinder) -> list[Value]:
    is_blend = finder.matcher.skeleton.is_blend
    return [v for v in finder.values if v.rank == 2 and is_blend(v) and v not in finder.explained]


def closest(finder: StepFinder, variants: Sequence[Variant], roots: Iterable[Value]) -> list[NearMiss]:
    """One finding for each thing that stops a match, however many steps repeat it."""
    alike: dict[Hashable, list[Value]] = {}
    outlines: dict[tuple[Value, int], int] = {}
    for root in roots:
        alike.setdefault(_outline(root, 5, outlines), []).append(root)
    misses = []
    for group in alike.values():
        attempts = [(variant, _Search(finder.matcher).run(variant, group[0])) for variant in variants]
        found = [NearMiss(v, group[0], *best, repeats=len(group)) for v, best in attempts if best and best.obstacles]
        if found and all(best is None or best.obstacles or v.pattern.kind == "RNN" for v, best in attempts):
            misses.append(max(found, key=lambda miss: (miss.is_cell_like, miss.matched, miss.share)))
        finder.matcher.forget()
    findings: dict[Hashable, NearMiss] = {}
    covered: set[Value] = set()
    for miss in sorted(misses, key=lambda miss: (-miss.matched, miss.root.index)):
        obstacle = miss.obstacles[0]
        key = (obstacle.term.origin, obstacle.value.op, miss.root.size(1))
        if key in findings:
            findings[key].repeats += miss.repeats * (miss.matched == findings[key].matched)
        elif miss.root not in covered:
            findings[key] = miss
        else:
            continue
        for root in alike[_outline(miss.root, 5, outlines)]:
            covered.update(
                walk.ordered([root], lambda v: v.inputs if v.op in kinds.ELEMENTWISE and v not in covered else ())
            )
    return list(findings.values())


def _outline(value: Value, depth: int, known: dict[tuple[Value, int], int]) -> int:
    if (value, depth) not in known:
        below = [_outline(operand, depth - 1, known) for operand in value.inputs[:4]] if depth else []
        known[value, depth] = hash((value.op, fixed(value.size(-1)), *below))
    return known[value, depth]


class _Search:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._budget = _BUDGET

    def run(self, variant: Variant, root: Value) -> _Attempt | None:
        units = fixed(root.size(1))
        if not units:
            return None
        start = Match(units, (units,), {}, {}, {})
        return self._best(start, [(variant.results[0], root)], ())

    def _best(self, match: Match, goals: Sequence[Goal], obstacles: tuple[Obstacle, ...]) -> _Attempt:
        if not goals:
            gates = [term for term in match.values if isinstance(term, Nonlinear) and term.is_gate]
            reads_state = any(weights.recurrent and weights.inputs for weights in match.weights.values())
            return _Attempt(len(match.values), obstacles, reads_state or len(gates) >= 3)
        (term, value), rest = next_goal(goals)
        self._budget -= 1
        ways, noted = self._ways(match, term, value), obstacles
        if not ways or (isinstance(term, Nonlinear) and ways[0][0].activations.get(term) == IDENTITY):
            noted = (*obstacles, Obstacle(term, _culprit(term, value, self._matcher)))
            detours = (self._ways(match, term, inner) for inner in _behind(value) if term not in match.values)
            plain = [(way, obstacles) for way in ways]
            options = plain + [(way, noted) for way in next((d for d in detours if _is_solid(term, d)), [])]
            options = options or [((match, ()), noted)]
        else:
            options = [(way, obstacles) for way in ways]
        attempts: list[_Attempt] = []
        for (further, subgoals), so_far in options:
            if not attempts or self._budget > 0:
                attempts.append(self._best(further, [*subgoals, *rest], so_far))
        return max(attempts, key=lambda attempt: attempt.merit)

    def _ways(self, match: Match, term: Term, value: Value) -> list[tuple[Match, Sequence[Goal]]]:
        ways = list(itertools.islice(self._matcher.advance(match, term, value), 8))
        ways.sort(key=lambda way: -self._promise(way[1]))
        return ways

    def _promise(self, goals: Sequence[Goal]) -> int:
        """Readings in which gates meet sigmoids are tried first, since the budget may not reach the others."""
        names = [
            (term.is_gate, activation.name)
            for term, value in goals
            if isinstance(term, Nonlinear)
            for activation, _ in self._matcher.activations.of(value)[:1]
        ]
        return sum(1 + (is_gate == name.endswith("Sigmoid")) for is_gate, name in names)


def _is_solid(term: Term, ways: Sequence[tuple[Match, Sequence[Goal]]]) -> bool:
    return bool(ways) and not (isinstance(term, Nonlinear) and ways[0][0].activations.get(term) == IDENTITY)


def _behind(value: Value) -> Iterator[Value]:
    """The values of the same width that reach this one through a few elementwise ops, the nearest first."""
    layer = [value]
    for _ in range(_DETOUR):
        operands = (x for v in layer if v.op in kinds.ELEMENTWISE for x in v.inputs)
        layer = list(dict.fromkeys(x for x in operands if x.const is None and x.size(-1) == value.size(-1)))
        yield from layer


def _culprit(term: Term, value: Value, matcher: Matcher) -> Value:
    """Within a sum that should be linear, the first op that is not."""
    if isinstance(term, Linear) and value.rank == 2 and fixed(value.size(1)):
        products = matcher.forms.of(value, frozenset()).products
        return next((product.source for product in products if not product.is_dense), value)
    return value
