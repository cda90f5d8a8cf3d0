"""The matcher: every way in which a variant's equations hold at a value."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._language.declarations import Spelling
from rewriter._language.equations import Blend, Linear, Nonlinear, OldState, Term, is_zero
from rewriter._language.polynomials import Polynomial, outline
from rewriter._match.activations import IDENTITY, Activation, Activations
from rewriter._match.affine import AffineForms
from rewriter._match.blocks import Product, carvings
from rewriter._match.skeleton import Skeleton

Goal: TypeAlias = tuple[Term, Value]


class Weights(NamedTuple):
    """What the graph holds for one linear term."""

    inputs: tuple[Product, ...]
    recurrent: Value | None
    peephole: Value | None
    bias: Value | None


class Match(NamedTuple):
    units: int
    state_widths: Collection[int]  # more than `units`, where a projection may follow the step
    values: dict[Term, Value]
    activations: dict[Nonlinear | None, Activation]  # None is the one that the gates share
    weights: dict[Linear, Weights]

    def bind(self, field: str, key: Any, item: Any) -> Match:
        changed: Any = {field: {**getattr(self, field), key: item}}
        return self._replace(**changed)


Progress: TypeAlias = Iterator[tuple[Match, Sequence[Goal]]]
Parted: TypeAlias = tuple[Product | None, tuple[Product, ...], Value | None]  # recurrent, other products, bias


class Matcher:
    def __init__(self, spellings: Sequence[Spelling]) -> None:
        self.activations = Activations(spellings)
        self.skeleton = Skeleton(self.activations)
        self.forms = AffineForms()

    def matches(self, variant: Variant, root: Value, projected: Collection[int] = ()) -> Iterator[Match]:
        units = fixed(root.size(1))
        if root.rank == 2 and units:
            yield from self._solve(Match(units, (units, *projected), {}, {}, {}), [(variant.results[0], root)])

    def forget(self) -> None:
        """Free what was remembered about one step."""
        self.skeleton.forget()
        self.forms.forget()

    def _solve(self, match: Match, goals: Sequence[Goal]) -> Iterator[Match]:
        if not goals:
            yield match
            return
        goal, rest = next_goal(goals)
        for further, subgoals in self.advance(match, *goal):
            yield from self._solve(further, [*subgoals, *rest])

    def advance(self, match: Match, term: Term, value: Value) -> Progress:
        """Each way to read `value` as `term`, with the goals that this leaves."""
        if term in match.values:
            if match.values[term] is value:
                yield match, ()
            return
        match = match.bind("values", term, value)
        if isinstance(term, OldState):
            if value.rank in (1, 2) and fixed(value.size(-1)) in (None, *match.state_widths):
                yield match, ()
        elif isinstance(term, Linear) and value.rank == 1 and value.const is not None:
            if value.size(0) == match.units and is_zero(term.recurrent):  # a zero state leaves only the bias
                yield match.bind("weights", term, Weights((), None, None, value)), ()
        elif value.rank == 2 and value.size(1) == match.units:
            if isinstance(term, Blend):
                yield from ((match, pairs) for pairs in self._renamings(term, value))
            elif isinstance(term, Nonlinear):
                yield from self._nonlinear(match, term, value)
            elif isinstance(term, Linear):
                yield from self._linear(match, term, value)

    def _renamings(self, term: Blend, value: Value) -> Iterator[list[Goal]]:
        for expansion in self.skeleton.expansions(value, degree=term.outline[-1][0]):
            if len(expansion) == len(term.outline) and outline(expansion) == term.outline:
                yield from _pairings(list(term.polynomial.items()), expansion, {})

    def _nonlinear(self, match: Match, term: Nonlinear, value: Value) -> Progress:
        role = None if term.is_gate else term
        readings = self.activations.of(value)
        if not readings and not term.is_gate:
            readings = [(IDENTITY, value)]
        for activation, argument in readings:
            if match.activations.get(role, activation) == activation and _may_clip(match, term, activation.clip):
                yield match.bind("activations", role, activation), [(term.argument, argument)]

    def _linear(self, match: Match, term: Linear, value: Value) -> Progress:
        states = frozenset(v for t, v in match.values.items() if isinstance(t, OldState | Blend))
        seen = match.values.get(term.peephole) if term.peephole else None
        for state, products, bias in self._recurrent_products(match, term, value, states):
            peeks = [product for product in products if product.source is seen and not product.is_dense][:1]
            if peeks:
                products = _without(products, products.index(peeks[0]))
            for addend, inputs in _addends(term, products):
                reads_a_state = any(p.source in states and p.source.fill is None for p in inputs)
                if reads_a_state or (inputs and not term.reads_input):
                    continue
                weights = Weights(inputs, state and state.weights, peeks[0].weights if peeks else None, bias)
                goals = [(t, p.source) for t, p in ((term.recurrent, state), (term.addend, addend)) if t and p]
                yield match.bind("weights", term, weights), [goal for goal in goals if not is_zero(goal[0])]

    def _recurrent_products(
        self, match: Match, term: Linear, value: Value, states: frozenset[Value]
    ) -> Iterator[Parted]:
        """Each product that may be the recurrent one, parted from the rest.

        Diagonal ones come first: where sizes are equal, x @ W + h * u is likelier than h @ R + x * u.
        """
        yield from self._diagonal_states(match, term, value, states)
        products, bias = self.forms.of(value, states)
        yield from ((state, others, bias) for state, others in _dense_states(term, products, match))

    def _diagonal_states(self, match: Match, term: Linear, value: Value, states: frozenset[Value]) -> Iterator[Parted]:
        # Without any activation, a scaled value in a sum is a moving average and no cell.
        if term.recurrent is None or is_zero(term.recurrent) or set(match.activations.values()) == {IDENTITY}:
            return
        known = match.values.get(term.recurrent)
        for scaled in self.forms.scaled_in(value, states):
            if scaled in states and scaled is not known and not scaled.is_constant:
                continue  # a peephole, or some other term of the cell
            products, bias = self.forms.of(value, states | {scaled})
            for position, product in enumerate(products):
                if not product.is_dense and (state := _as_state(product.source, scaled, known)):
                    yield product._replace(source=state), _without(products, position), bias


def _may_clip(match: Match, term: Nonlinear, clip: float) -> bool:
    """ONNX has one clip for all that enters the gates and the candidate, and none for c."""
    if not isinstance(term.argument, Linear):
        return not clip
    clips = (each.clip for role, each in match.activations.items() if role is None or isinstance(role.argument, Linear))
    return all(other == clip for other in clips)


def _as_state(source: Value, scaled: Value, known: Value | None) -> Value | None:
    """The copies of a constant state for all gates are one constant, whose slices are told apart only by content."""
    if not (scaled.is_constant and source.is_constant):
        return source if source is scaled else None
    if source.const is None:
        return known if known and known.equals(source) and known.shape == source.shape else source
    if known and known.const is not None and np.array_equal(known.const, source.const):
        return known
    return source if source is scaled else source.graph.const(source.const)


def next_goal(goals: Sequence[Goal]) -> tuple[Goal, Sequence[Goal]]:
    """The cheap skeleton goes first, and tells the affine walk where the states are."""
    position = next((k for k, (term, _) in enumerate(goals) if not isinstance(term, Linear)), 0)
    return goals[position], [*goals[:position], *goals[position + 1 :]]


def _pairings(
    wanted: Sequence[tuple[tuple[Term, ...], float]], found: Polynomial[Value], paired: dict[Term, Value]
) -> Iterator[list[Goal]]:
    if not wanted:
        yield sorted(paired.items(), key=lambda goal: not isinstance(goal[0], Nonlinear))
        return
    terms, coefficient = wanted[0]
    for factors in found:
        if found[factors] == coefficient and len(factors) == len(terms):
            rest = {other: found[other] for other in found if other is not factors}
            for order in dict.fromkeys(itertools.permutations(factors)):
                if all(paired.get(term, value) is value for term, value in zip(terms, order)):
                    yield from _pairings(wanted[1:], rest, paired | dict(zip(terms, order)))


def _without(products: tuple[Product, ...], position: int) -> tuple[Product, ...]:
    return products[:position] + products[position + 1 :]


def _addends(term: Linear, products: tuple[Product, ...]) -> Iterator[tuple[Product | None, tuple[Product, ...]]]:
    if term.addend is None:
        yield None, products
        return
    for position, product in enumerate(products):
        if not product.is_dense and product.weights.fill == 1:
            yield product, _without(products, position)


def _dense_states(
    term: Linear, products: tuple[Product, ...], match: Match
) -> Iterator[tuple[Product | None, tuple[Product, ...]]]:
    """Each product that may be the recurrent one. The libraries put it last, so the last comes first."""
    known = match.values.get(term.recurrent) if term.recurrent else None
    vanished = is_zero(term.recurrent)
    for position in reversed(range(len(products) if term.recurrent else 0)):
        for chosen, rest in carvings(products[position]) if products[position].is_dense else ():
            fits = chosen.source.fill == 0 if vanished else known in (None, chosen.source)
            if fits and chosen.weights.size(0) in match.state_widths:
                yield chosen, (*products[:position], *rest, *products[position + 1 :])
    if vanished:
        yield None, products
