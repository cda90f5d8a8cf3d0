"""Every step in the graph, in each of the readings that its own structure allows."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from rewriter._ir import ops, walk
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._language.equations import Sum
from rewriter._language.library import Library
from rewriter._match.activations import IDENTITY
from rewriter._match.masks import Mask, masks_around
from rewriter._match.matcher import Match, Matcher
from rewriter._match.replay import Proof
from rewriter._match.weights import Cell, Cells, input_columns

_READINGS = 8
_PROOFS = 16  # the steps of stacked layers come up in turn
_INSIDE_A_STEP = ops.ELEMENTWISE | {ops.MatMul, ops.Concat, ops.Narrow}


@dataclass(frozen=True, eq=False)
class Step:
    cell: Cell
    variant: Variant
    match: Match
    inputs: tuple[Value, ...]  # side by side, they are x
    before: tuple[Value | None, ...]  # None for a state that is zero, or that the cell never reads
    hidden: Value  # h, before any projection or mask
    results: tuple[Value, ...]  # the new states, before any mask
    after: tuple[Value, ...]  # the states that the next step reads
    mask: Mask | None = None

    @functools.cached_property
    def insides(self) -> frozenset[Value]:
        """The values between what it reads and its h."""
        edge = {*self.inputs, *self.before}
        found = walk.ordered([self.hidden], lambda v: v.inputs if v not in edge and v.op in _INSIDE_A_STEP else ())
        return frozenset(value for value in found if value not in edge and value.op in _INSIDE_A_STEP)

    @property
    def operands(self) -> list[Value]:
        """What it reads besides its states."""
        return [*self.inputs, *([self.mask.condition] if self.mask else [])]


class StepFinder:
    def __init__(self, roots: Collection[Value], library: Library) -> None:
        self.values = walk.ordered(roots)
        self.users = walk.users_of(self.values)
        self.matcher = Matcher(self.values, library.spellings)
        self.explained: set[Value] = set()  # the insides of the gated steps that were found
        self._roots = set(roots)
        self._cells = Cells()
        self._proofs: deque[Proof] = deque(maxlen=_PROOFS)
        self._variants = [variant for pattern in library.cells for variant in pattern.layouts]

    def find(self) -> dict[Value, list[Step]]:
        """The readings of each step, by its h. Outer values go first, so that a gate is never read as a cell."""
        found: dict[Value, list[Step]] = {}
        inside: set[Value] = set()
        for root in sorted(self.values, key=lambda value: -value.index):
            if root.rank != 2 or root in inside or root.op not in _INSIDE_A_STEP:
                continue
            if readings := self._read(root):
                found[root] = readings
                parts = readings[0].insides
                # Any sum of two products reads as a plain step without activation, so that hides nothing.
                inside |= set() if readings[0].cell.activations == (IDENTITY,) else parts
                self.explained |= parts if readings[0].cell.kind != "RNN" else set()
        return dict(reversed(found.items()))

    def _may_end(self, variant: Variant, root: Value) -> bool:
        if isinstance(variant.results[0], Sum):
            return self.matcher.skeleton.is_blend(root)
        return root.op is ops.Add or bool(self.matcher.activations.of(root))

    def _read(self, root: Value) -> list[Step]:
        projections = self._projections(root)
        widths = [width for user in projections if (width := fixed(user.size(1)))]
        for proof in self._proofs:
            if (matches := proof.at(root, widths)) is not None:
                return list(self._readings(proof.variant, matches, root, projections))
        self.matcher.forget()
        for variant in (variant for variant in self._variants if self._may_end(variant, root)):
            matches = list(itertools.islice(self.matcher.matches(variant, root, widths), _READINGS))
            if readings := list(self._readings(variant, matches, root, projections)):
                inside = readings[0].insides
                if all(_is_closed(step, inside) for step in readings):
                    self._proofs.appendleft(Proof(variant, root, inside, widths, matches))
                return readings
        return []

    def _readings(
        self, variant: Variant, matches: Sequence[Match], root: Value, projections: Sequence[Value]
    ) -> Iterator[Step]:
        if variant.pattern.kind == "GRU":  # its blend reads h itself
            projections = []
        for match in matches:
            columns = input_columns(match)
            cell = self._cells.of(variant, match, list(columns.values())) if columns else None
            before = tuple(match.values.get(state) for state in variant.states)
            if cell is None or not _have_widths(before, cell.state_widths):
                continue
            results = tuple(match.values[result] for result in variant.results)
            plain = Step(cell, variant, match, tuple(columns), before, root, results, results)
            steps = [plain] * (cell.state_widths[0] == cell.units)
            for user in (user for user in projections if user.size(1) == cell.state_widths[0]):
                states = (user, *results[1:])
                steps.append(replace(plain, cell=cell.projected(user.inputs[1]), results=states, after=states))
            for step in steps:
                yield step
                yield from self.masked(step)

    def _projections(self, h: Value) -> list[Value]:
        products = [user for user in self.users[h] if user.op is ops.MatMul and user.inputs[0] is h]
        return [user for user in products if user.inputs[1].const is not None and user.rank == 2]

    def masked(self, step: Step) -> Iterator[Step]:
        neighbours = [*filter(None, step.before), *(user for result in step.results for user in self.users[result])]
        if any(value.op is ops.Where for value in neighbours):
            for mask in masks_around([step.hidden], self.users, self._roots):
                olds = [old or step.hidden.graph.const(0, step.hidden.dtype) for old in step.before]
                yield replace(step, mask=mask, after=tuple(map(mask.select, step.results, olds)))

    def from_zero(self, later: Step) -> Step | None:
        """The step before `later`, if an optimiser folded its zero state away so that no pattern fits it."""
        state = later.before[0]
        if state is None or later.mask:
            return None
        is_projected = later.cell.projection is not None and state.op is ops.MatMul
        if is_projected != (later.cell.projection is not None):
            return None
        if is_projected and (state.inputs[1].const is None or later.cell.projected(state.inputs[1]) != later.cell):
            return None
        root = state.inputs[0] if is_projected else state
        for variant in later.variant.pattern.from_zero(later.variant):
            for match in self.matcher.matches(variant, root, later.cell.state_widths):
                results = (state, *(match.values.get(result) for result in variant.results[1:]))
                inputs = _inputs_if_same_weights(match, later.match) if results == later.before else None
                if inputs is not None:
                    before = tuple(match.values.get(state) for state in variant.states)
                    after = tuple(filter(None, later.before))
                    step = Step(later.cell, later.variant, later.match, inputs, before, root, after, after)
                    self.explained |= step.insides
                    return step
        return None


def _have_widths(states: Sequence[Value | None], widths: Sequence[int]) -> bool:
    return all(state is None or fixed(state.size(-1)) in (None, width) for state, width in zip(states, widths))


def _is_closed(step: Step, inside: Collection[Value]) -> bool:
    """Whether the step's proof looked at nothing but these values and constants."""
    edge = {*step.inputs, *step.before}
    return all(x in inside or x in edge or x.const is not None for value in inside for x in value.inputs)


def _same(first: Value | None, second: Value | None) -> bool:
    if first is None or second is None:
        return all(value is None or value.fill == 0 for value in (first, second))
    return first.graph.const(first.array) is first.graph.const(second.array)


def _inputs_if_same_weights(partial: Match, full: Match) -> tuple[Value, ...] | None:
    """The inputs of a step from zero, in the order of the full step's, if all the weights that it has agree."""
    terms = {term.origin: term for term in full.weights}
    activations = {role and role.origin: activation for role, activation in full.activations.items()}
    if any(activations[role and role.origin] != found for role, found in partial.activations.items()):
        return None
    for term, weights in partial.weights.items():
        wanted = full.weights[terms[term.origin]]
        pairs = [(weights.bias, wanted.bias)]
        pairs += [(weights.recurrent, wanted.recurrent)] * (term.recurrent in partial.values)
        pairs += [(weights.peephole, wanted.peephole)] * (term.peephole in partial.values)
        if not all(_same(*pair) for pair in pairs):
            return None
    remaining = input_columns(partial)
    inputs = []
    for column in input_columns(full).values():
        for source, found in remaining.items():
            if all(_same(found.get(term), column.get(terms[term.origin])) for term in partial.weights):
                inputs.append(source)
                del remaining[source]
                break
        else:
            return None
    return tuple(inputs) if all(source.fill == 0 for source in remaining) else None
