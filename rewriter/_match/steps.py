"""Every step in the graph, in each of the readings that its own structure allows."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from rewriter._base.report import Unfolded
from rewriter._ir import ops, walk
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._language.equations import Blend
from rewriter._language.library import Library
from rewriter._match.activations import IDENTITY
from rewriter._match.blocks import SIDE, TooLargeError
from rewriter._match.feedback import has_feedback, hides_state
from rewriter._match.masks import Mask, masks_around
from rewriter._match.matcher import Match, Matcher
from rewriter._match.replay import Proof
from rewriter._match.weights import Cell, Cells, input_columns
from rewriter._repeat.likeness import Likeness

_READINGS = 8
_PROOFS = 16  # the steps of stacked layers come up in turn
_INSIDE_A_STEP = ops.ELEMENTWISE | {ops.MatMul, ops.Concat, ops.Narrow, ops.Slice, ops.Tile}
_TOO_LARGE = (
    f"with their zeros, its weights would pass the limit of {SIDE} by {SIDE} for a gate, or 1 GiB in all",
    "ONNX's cells take only full matrices. Ordinary ops compute it correctly, with less work.",
)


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
        return _between(self.hidden, [*self.inputs, *self.before])

    @property
    def has_recurrent_weights(self) -> bool:
        return any(weights.recurrent for weights in self.match.weights.values())

    @property
    def is_unmistakable(self) -> bool:
        """Whether one such step is known for a cell. Others are also dense layers, or gates as in a highway."""
        if self.cell.kind == "GRU":
            reset = self.variant.pattern.layouts[self.variant].blocks[1]
            return reset.linear is not None and self.has_recurrent_weights
        return self.cell.kind == "LSTM"

    @property
    def operands(self) -> list[Value]:
        """What it reads besides its states."""
        return [*self.inputs, *([self.mask.condition] if self.mask else [])]


def _between(root: Value, operands: Sequence[Value | None]) -> frozenset[Value]:
    edge = set(filter(None, operands))
    # The matcher may have made such a slice itself, and then the walk would never meet it.
    edge |= {value.inputs[0] for value in edge if value.op is ops.Narrow}

    def inner(values: Sequence[Value]) -> list[Value]:
        return [value for value in values if value.op in _INSIDE_A_STEP and value not in edge]

    return frozenset(walk.reach(inner([root]), lambda value: inner(value.inputs)))


class _Oversized(NamedTuple):
    before: Value | None
    after: Value
    insides: frozenset[Value]


class StepFinder:
    def __init__(self, roots: Collection[Value], library: Library) -> None:
        self.values = walk.needed(roots)
        self.users = walk.users_of(self.values)
        self.matcher = Matcher(library.spellings)
        self.variants = [variant for pattern in library.cells for variant in pattern.layouts]
        self.explained: set[Value] = set()  # the insides of the gated steps that were found
        self._roots = set(roots)
        self._cells = Cells(self.matcher.forms.padding)
        self._too_large: dict[Hashable, list[_Oversized]] = {}  # by their weights
        self._proofs: deque[Proof] = deque(maxlen=_PROOFS)

    @functools.cached_property
    def likeness(self) -> Likeness:
        return Likeness(self.values, ())

    def find(self) -> dict[Value, list[Step]]:
        """The readings of each step, by its h. Outer values go first, so that a gate is never read as a cell."""
        found: dict[Value, list[Step]] = {}
        inside: set[Value] = set()
        for root in sorted(self.values, key=attrgetter("index"), reverse=True):
            if root in inside or root.rank != 2 or root.op not in _INSIDE_A_STEP:
                continue
            if readings := self._read(root):
                found[root] = readings
                # What may be no cell at all must not hide one. Any sum of two products reads as a plain step.
                if gated := next((step for step in readings if step.is_unmistakable), None):
                    inside |= gated.insides
                    self.explained |= gated.insides
                elif readings[0].cell.kind == "RNN" and readings[0].cell.activations != (IDENTITY,):
                    inside |= readings[0].insides
        return dict(reversed(found.items()))

    def too_large(self) -> list[Unfolded]:
        """The layers that match, but whose weights are not written out."""
        left = []
        for steps in self._too_large.values():
            roots = {step.after for step in steps}
            if any(old and (old in roots or old.op is ops.Carried) for old, _, _ in steps):
                self.explained.update(*(step.insides for step in steps))
                first = steps[-1].after
                left.append(Unfolded(first.name, None if first.loops else len(roots), *_TOO_LARGE))
        return left[::-1]

    def _may_end(self, variant: Variant, root: Value) -> bool:
        if isinstance(variant.results[0], Blend):
            return self.matcher.skeleton.is_blend(root)
        return root.op is ops.Add or bool(self.matcher.activations.of(root))

    def _read(self, root: Value) -> list[Step]:
        """The readings by every pattern, since only the steps around this one tell which of them can be folded."""
        projections = self._projections(root)
        widths = [width for user in projections if (width := fixed(user.size(1)))]
        for proof in self._proofs:
            if readings := self._readings(proof.at(root, widths) or [], root, projections):
                return readings
        self.matcher.forget()
        matches = []
        for variant in self.variants:
            if self._may_end(variant, root):
                found = itertools.islice(self.matcher.matches(variant, root, widths), _READINGS)
                matches += [(variant, match) for match in found]
        readings = self._readings(matches, root, projections)
        inside = {value for step in readings for value in step.insides}
        if readings and all(map(_is_closed, readings)):
            proved = [(variant, match) for variant, match in matches if any(step.match is match for step in readings)]
            self._proofs.appendleft(Proof(root, inside, widths, proved))
        return readings

    def _readings(
        self, matches: Sequence[tuple[Variant, Match]], root: Value, projections: Sequence[Value]
    ) -> list[Step]:
        """In the order of the patterns, but last those that get their own state as an input."""
        steps = [step for variant, match in matches for step in self._steps(variant, match, root, projections)]
        if len({step.variant for step in steps}) > 1:
            sound = {step.variant for step in steps if not has_feedback(step.match)}
            steps.sort(key=lambda step: step.variant not in sound)
        return steps

    def _steps(self, variant: Variant, match: Match, root: Value, projections: Sequence[Value]) -> Iterator[Step]:
        if variant.pattern.kind == "GRU":  # its blend reads h itself
            projections = []
        columns = input_columns(match)
        if not columns or hides_state(match):
            return
        before = tuple(match.values.get(state) for state in variant.states)
        try:
            cell = self._cells.of(variant, match, list(columns.values()))
        except TooLargeError:
            key = frozenset((term, weights[1:]) for term, weights in match.weights.items())
            self._too_large.setdefault(key, []).append(_Oversized(before[0], root, _between(root, [*columns, *before])))
            return
        if cell is None or not _have_widths(before, cell.state_widths):
            return
        results = tuple(match.values[result] for result in variant.results)
        plain = Step(cell, variant, match, tuple(columns), before, root, results, results)
        steps = [plain] if cell.state_widths[0] == cell.units else []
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


def _is_closed(step: Step) -> bool:
    """Whether the step's proof looked at nothing but its own values and constants."""
    own = {*step.insides, *step.inputs, *step.before}
    return all(x in own or x.const is not None for value in step.insides for x in value.inputs)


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
        if term.recurrent in partial.values:
            pairs.append((weights.recurrent, wanted.recurrent))
        if term.peephole in partial.values:
            pairs.append((weights.peephole, wanted.peephole))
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
