"""How far a pattern gets where it does not match.

The matcher's own goals are followed, but a goal that fails is noted, and then looked through or passed over.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from rewriter._ir import ops, walk
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._language.equations import Blend, Linear, Nonlinear, OldState, Term
from rewriter._language.expressions import Variable
from rewriter._match.activations import IDENTITY
from rewriter._match.matcher import Goal, Match, Matcher, next_goal

Branch: TypeAlias = tuple[Match, Sequence[Goal]]

_BUDGET = 300  # goals tried for one pattern at one value
_DETOUR = 4  # how many intruding ops are looked through


class Obstacle(NamedTuple):
    term: Term
    value: Value
    known_as: Term | None  # what the match had already taken the value for

    @property
    def found(self) -> str:
        if isinstance(self.known_as, OldState):
            return f"the state {_name(self.known_as)} itself"
        return in_brief(self.value)

    @property
    def expected(self) -> str:
        term = self.term
        if isinstance(term, Nonlinear):
            shared = ", the same for all gates" if term.is_gate else ""
            return f"an activation that ONNX has, in a known spelling{shared}"
        if isinstance(term, Linear):
            return "the input and the state times constant weights, plus a bias"
        return _formula(term) if isinstance(term, Blend) else f"the state {_name(term)}"


def in_brief(value: Value) -> str:
    if value.op is ops.Carried:
        return _brief(value)
    operands = value.definition.inputs
    return f"{value.kind}({', '.join(map(_brief, operands))})" if 0 < len(operands) < 4 else value.kind


def _brief(value: Value) -> str:
    if value.const is None:
        return "a loop variable" if value.op is ops.Carried else value.kind
    return f"{value.scalar:g}" if isinstance(value.scalar, int | float) else "constant"


def _name(term: Term) -> str:
    if isinstance(term.origin, Variable):
        return term.origin.name
    function = "affine" if isinstance(term, Linear) else "gate" if getattr(term, "is_gate", False) else "activation"
    assigned = re.match(rf"(\w+) = {function}\(", term.line.text)
    return assigned[1] if assigned else f"{function}(...)"


def _formula(term: Blend) -> str:
    parts = []
    for factors, coefficient in term.polynomial.items():
        names = [_name(factor) for factor in sorted(factors, key=lambda factor: isinstance(factor, OldState))]
        words = names if abs(coefficient) == 1 and factors else [f"{abs(coefficient):g}", *names]
        parts.append(f"{'-' if coefficient < 0 else '+'} {' * '.join(words)}")
    return " ".join(parts).removeprefix("+ ")


class Attempt(NamedTuple):
    reached: int  # the terms that were found, if need be behind intruding ops
    matched: int  # those that were found in place
    merit: int
    obstacles: tuple[Obstacle, ...]
    is_recurrent: bool  # some gate reads both an input and a state through weights
    insides: tuple[Value, ...]  # what it took for parts of the step


class ObstacleSearch:
    """`taken` holds the values that belong to other steps, and so can be no more than a state here."""

    def __init__(self, matcher: Matcher, taken: Collection[Value]) -> None:
        self._matcher, self._taken = matcher, taken
        self._budget = 0
        self._state: Value | None = None

    def run(self, variant: Variant, root: Value, state: Value | None = None) -> Attempt:
        """`state` is what the step before left, if the cell must read just that."""
        self._state = state
        units, self._budget = fixed(root.size(1)) or 0, _BUDGET
        best = self._best(Match(units, (units,), {}, {}, {}), [(variant.results[0], root)], ())
        is_misplaced = any(each.term is variant.results[0] for each in best.obstacles)
        return best._replace(merit=best.merit - is_misplaced)  # a step more likely ends where its last op fits

    def _best(self, match: Match, goals: Sequence[Goal], obstacles: tuple[Obstacle, ...]) -> Attempt:
        if not goals:
            absent = [role for role, activation in match.activations.items() if activation == IDENTITY]
            reached = set(match.values) - set(absent)
            is_recurrent = any(weights.recurrent and weights.inputs for weights in match.weights.values())
            matched = reached - {each.term for each in obstacles}
            # One intrusion that is repeated on every gate counts once.
            flaws = len({(type(each.term), each.value.op) for each in obstacles}) + len(absent)
            insides = tuple(value for term, value in match.values.items() if not isinstance(term, OldState))
            return Attempt(len(reached), len(matched), len(reached) - 2 * flaws, obstacles, is_recurrent, insides)
        (term, value), rest = next_goal(goals)
        self._budget -= 1
        direct = self._ways(match, term, value)
        options = [(way, obstacles) for way in direct]
        if not any(_is_solid(term, way) for way in direct):
            known_as = next((other for other, bound in match.values.items() if bound is value), None)
            noted = (*obstacles, Obstacle(term, self._culprit(term, value), known_as))
            behind = [] if term in match.values else list(self._behind(value))
            options += [(way, noted) for x in behind for way in self._ways(match, term, x) if _is_solid(term, way)]
            if isinstance(term, Nonlinear) and len(value.inputs) == 1 and term not in match.values:
                options.append(((match.bind("values", term, value), [(term.argument, value.inputs[0])]), noted))
            options = options or [((match, ()), noted)]
        options.sort(key=lambda option: -self._promise(option[0][1]))
        attempts: list[Attempt] = []
        for (further, subgoals), so_far in options:
            if not attempts or self._budget > 0:
                attempts.append(self._best(further, [*subgoals, *rest], so_far))
        return max(attempts, key=lambda attempt: attempt.merit)

    def _ways(self, match: Match, term: Term, value: Value) -> list[Branch]:
        if value in self._taken and isinstance(term, Nonlinear | Blend):
            return []
        if isinstance(term, OldState) and self._state not in (None, value):
            return []
        ways = itertools.islice(self._matcher.advance(match, term, value), 8)
        return [way for way in ways if all(self._may_be_state(x) for goal, x in way[1] if isinstance(goal, OldState))]

    def _may_be_state(self, value: Value) -> bool:
        return self._state is None or self._state in walk.since(self._state, value)

    def _promise(self, goals: Sequence[Goal]) -> int:
        """Readings in which gates meet sigmoids are tried first, since the budget may not reach the others."""
        promise = 0
        for term, value in goals:
            if isinstance(term, Nonlinear) and (readings := self._matcher.activations.of(value)):
                promise += 2 if term.is_gate == readings[0][0].name.endswith("Sigmoid") else 1
        return promise

    def _behind(self, value: Value) -> Iterator[Value]:
        """The values that reach this one through a few ops that are no part of any cell, the nearest first."""
        skeleton, activations = self._matcher.skeleton, self._matcher.activations
        layer = [value]
        for _ in range(_DETOUR):
            further = []
            for outer in (outer for outer in layer if outer.op in ops.ELEMENTWISE and not activations.of(outer)):
                gated = [x for x in outer.inputs if skeleton.is_blend(x) or activations.of(x)]
                if len(gated) > 1 and self._state is not None:  # the old state is blended in, as by a leak
                    gated = [x for x in gated if self._state not in x.inputs and x is not self._state]
                if len(gated) <= 1:
                    further += [x for x in gated or outer.inputs if x.const is None and x.size(-1) == value.size(-1)]
            layer = list(dict.fromkeys(further))
            yield from layer

    def _culprit(self, term: Term, value: Value) -> Value:
        """Within a sum that should be linear, the first op that is not."""
        if isinstance(term, Linear) and value.rank == 2 and fixed(value.size(1)):
            products = self._matcher.forms.of(value, frozenset()).products
            return next((product.source for product in products if not product.is_dense), value)
        return value


def _is_solid(term: Term, way: Branch) -> bool:
    """Reading any value as an absent activation is always possible, and shows nothing."""
    return not isinstance(term, Nonlinear) or way[0].activations.get(term) != IDENTITY
