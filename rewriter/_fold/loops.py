"""A loop's body is one step. If its states are all cells' states, the rest of it is work on whole sequences."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx

from rewriter._base.report import Unfolded
from rewriter._fold.lifting import is_counted
from rewriter._fold.over_time import in_a_loop
from rewriter._fold.recurrence import Direction, Recurrence, Result, initial_states
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop, items
from rewriter._ir.sizes import Size, may_be_zero
from rewriter._ir.value import Scope, Value, Within
from rewriter._match.activations import clip_of
from rewriter._match.steps import Step

AS_A_LOOP = "It stays a loop. If that value is not needed, leave it out with --outputs."
_UNKNOWN_STATE = "the loop carries a value that is not the state of a known cell"


class NotFoldableError(Exception):
    def __init__(self, culprit: Value, reason: str) -> None:
        super().__init__(reason)
        self.culprit, self.reason = culprit, reason


def loop_steps(loop: Loop, readings: Mapping[Value, Sequence[Step]]) -> list[Step]:
    """The steps whose new states are what the loop carries to their old ones."""
    following = loop.next_of

    def recurs(step: Step) -> bool:
        pairs = [(old, new) for old, new in zip(step.before, step.after) if old is not None]
        return bool(pairs) and all(following.get(old) is new for old, new in pairs)

    found = []
    for root, steps in readings.items():
        if loop.varies(root):
            found += [step for step in (_with_its_clip(step, following) for step in steps) if recurs(step)][:1]
    return found


def _with_its_clip(step: Step, following: Mapping[Value, Value]) -> Step:
    """The step, with the clip that its c passes on the way to the next one, if that is all that it passes."""
    clipped = following.get(step.before[-1]) if step.before[-1] else None
    if step.cell.kind != "LSTM" or step.mask or clipped is None:
        return step
    bound = clip_of(clipped)
    if bound is None or clipped.inputs[0].inputs[0] is not step.after[1]:
        return step
    return replace(step, cell=replace(step.cell, bound=bound), after=(step.after[0], clipped))


def fold_loop(
    loop: Loop, steps: Sequence[Step], objection: Callable[[list[Step], Size | None], str | None], may_split: bool
) -> tuple[list[Value], list[Unfolded]]:
    """What the loop's results are without the loop, and the parts of it that became loops of their own."""
    if not loop.condition.fill:
        raise NotFoldableError(loop.condition, "the loop's condition is not a plain count of steps")
    for step in steps:
        if reason := objection([step], loop.steps):
            raise NotFoldableError(step.hidden, reason)
    sequences = _Sequences(loop, steps, may_split and bool(steps) and is_counted(loop))
    left = [Unfolded(part.carried[0].name, None, _UNKNOWN_STATE, AS_A_LOOP) for part in sequences.parts]
    return sequences.results(), left


class _Sequences:
    """Each value of a loop's body, for all iterations at once."""

    def __init__(self, loop: Loop, steps: Sequence[Step], may_split: bool) -> None:
        self._loop = loop
        self._owners: dict[Value, Step] = {step.hidden: step for step in steps}
        self._states = {old: (step, k) for step in steps for k, old in enumerate(step.before) if old is not None}
        self._held: dict[Value, Value] = {}  # where(live, h, its own last value) -> its initial value
        for step in steps:
            for now, then in zip(loop.carried, loop.following):
                if step.mask and tuple(step.mask.sides(then)) == (step.results[0], now):
                    self._owners[then], self._held[then] = step, now.inputs[0]
        self.parts = _parts_of(loop, {*self._states, *self._owners}) if may_split else []
        self._in_part = {value: part for part in self.parts for value in part.inside}
        self._finals: dict[Value, Value] = {}  # of the parts' states
        self._recurrences: dict[Step, Recurrence] = {}
        self._times = loop.times
        self._known: dict[Value, Value] = {loop.iteration: self._times}
        self._steps = list(steps)

    def results(self) -> list[Value]:
        loop = self._loop
        plain = [then for now, then in loop.next_of.items() if now not in self._states and now not in self._in_part]
        wanted: list[Step | _StateGroup | Value] = [*self._steps, *self.parts, *plain, *loop.collected]
        for node in walk.ordered(wanted, self._needs):
            if isinstance(node, Step):
                self._recurrences[node] = self._recurrence(node)
            elif isinstance(node, _StateGroup):
                finals, sequences = node.results(loop, self._sequence)
                self._finals |= finals
                self._known |= sequences
            elif loop.varies(node) and node not in self._known:
                self._known[node] = self._lift(node)
        return [*map(self._final, loop.carried, loop.following), *map(self._sequence, loop.collected)]

    def _final(self, now: Value, then: Value) -> Value:
        if now in self._finals:
            return self._finals[now]
        if now in self._states:
            step, position = self._states[now]
            return self._recurrences[step].finals()[position]
        if then in self._held:
            return self._recurrences[self._owners[then]].last_held(self._held[then])
        sequence = self._sequence(then)
        if may_be_zero(sequence.dims[0]):
            sequence = build.concat([build.expand_dims(now.inputs[0], 0), sequence], 0)
        return build.take(sequence, 0, -1)

    def _needs(self, node: Any) -> Sequence[Any]:
        if isinstance(node, Step):
            return [*node.inputs, *([node.mask.live] if node.mask else [])]
        if isinstance(node, _StateGroup):
            return node.inputs
        if node in self._in_part:
            return [self._in_part[node]]
        if node.op is ops.Carried and node in self._loop.carried:
            if node in self._states:
                raise NotFoldableError(node, "a cell's state is used outside the cell, or by its own input")
            raise NotFoldableError(node, _UNKNOWN_STATE)
        if node in self._owners:
            return [self._owners[node]]
        return node.definition.inputs if self._loop.varies(node) else ()

    def _sequence(self, value: Value) -> Value:
        if self._loop.varies(value):
            if value not in self._known:
                raise NotFoldableError(value, "a step's input is computed from its own result")
            return self._known[value]
        if value.shape is None:
            raise NotFoldableError(value, "the shape of a value in the loop is unknown")
        return build.repeated(value, self._times.dims[0])

    def _lift(self, value: Value) -> Value:
        if value in self._owners:
            recurrence = self._recurrences.get(self._owners[value])
            if recurrence is None:
                raise NotFoldableError(value, "a step's input is computed from its own result")
            return recurrence.held(self._held[value]) if value in self._held else recurrence.result(Result.OUTPUTS)
        lifted = in_a_loop(self._loop, value, self._sequence)
        if lifted is None:
            raise NotFoldableError(value, f"the loop's body holds {value.kind}, which has no form for whole sequences")
        return lifted

    def _recurrence(self, step: Step) -> Recurrence:
        parts = [self._sequence(x) for x in step.inputs]
        initial = [None if old is None else old.inputs[0] for old in step.before]
        rows = [part.dims[1] for part in parts] + [state.dims[0] for state in initial if state and state.rank == 2]
        batch = next((size for size in rows if size != 1), 1)

        def for_batch(sequence: Value) -> Value:
            shape = (sequence.dims[0], batch, *sequence.dims[2:])
            return build.broadcast_to(sequence, shape) if sequence.dims[1] == 1 != batch else sequence

        live = for_batch(self._sequence(step.mask.live)) if step.mask else None
        with step.hidden.beside():
            direction = Direction(step.cell, initial_states(step.cell, initial, batch))
            sequence = build.concat([for_batch(part) for part in parts], 2)
            return Recurrence.of(Recurrence(sequence, live, (direction,)).value)  # made here, for the step's name


@dataclass(eq=False)
class _StateGroup:
    """States that feed each other, and all that lies between them."""

    inside: Collection[Value]
    carried: list[Value]
    following: list[Value]
    inputs: list[Value]  # what it reads of the rest of the body
    outputs: list[Value]  # what the rest reads of it

    def results(
        self, loop: Loop, sequence_of: Callable[[Value], Value]
    ) -> tuple[dict[Value, Value], dict[Value, Value]]:
        """The final value of each state, and the sequence of each output."""
        graph = loop.count.graph
        steps = graph.op(ops.Steps, *map(sequence_of, self.inputs))
        own = Loop(loop.key, steps, loop.condition, tuple(self.carried), tuple(self.following), tuple(self.outputs))
        own = own.replaced(dict(zip(self.inputs, items(steps, loop.key))))
        with Within(graph, Scope(self.carried[0].name, loop.value.scope.depth)):
            results = own.results()
        return dict(zip(self.carried, results)), dict(zip(self.outputs, results[len(self.carried) :]))


def _parts_of(loop: Loop, known: Collection[Value]) -> list[_StateGroup]:
    """The states of a loop that belong to no known cell, in groups that can each be a loop of their own.

    `known` holds the states of cells. A group that feeds one of those and is fed by it is no part.
    """
    body, following = loop.body(), loop.next_of
    graph: nx.DiGraph[Value] = nx.DiGraph((x, value) for value in body for x in value.inputs if loop.varies(x))
    graph.add_edges_from((then, now) for now, then in following.items())
    parts = []
    for inside in nx.strongly_connected_components(graph):
        states = [x for x in loop.carried if x in inside and (graph.out_degree(x) or x in loop.collected)]
        if states and inside.isdisjoint(known):
            members = [value for value in body if value in inside]
            inputs = [x for value in members for x in graph.predecessors(value) if x not in inside and loop.varies(x)]
            outputs = [v for v in members if v in loop.collected or not inside.issuperset(graph.successors(v))]
            nexts = [following[state] for state in states]
            parts.append(_StateGroup(inside, states, nexts, list(dict.fromkeys(inputs)) or [loop.iteration], outputs))
    return parts
