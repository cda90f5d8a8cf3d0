"""A loop as values. Its body is simply what depends on its Iteration and its Carried values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from rewriter._ir import build, ops, walk
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import Size
from rewriter._ir.value import INT32, Graph, Value

UNBOUNDED = 2**31 - 1


@dataclass(frozen=True)
class Loop:
    """Its results are the last value of each carried one, then each collected value, stacked."""

    key: object
    count: Value  # the most iterations that it runs
    condition: Value  # tested before each
    carried: tuple[Value, ...]  # each has its initial value as input
    following: tuple[Value, ...]  # what each is in the next iteration
    collected: tuple[Value, ...]

    @classmethod
    def of(cls, value: Value) -> Loop:
        count, condition, *rest = value.inputs
        n = value.attrs["variables"]
        return cls(value.attrs["loop"], count, condition, tuple(rest[:n]), tuple(rest[n : 2 * n]), tuple(rest[2 * n :]))

    @property
    def value(self) -> Value:
        inputs = (self.count, self.condition, *self.carried, *self.following, *self.collected)
        return self.count.graph.op(ops.Loop, *inputs, loop=self.key, variables=len(self.carried))

    def results(self) -> list[Value]:
        whole = self.value
        return [build.output(whole, index) for index in range(len(self.carried) + len(self.collected))]

    @property
    def initial(self) -> list[Value]:
        return [state.inputs[0] for state in self.carried]

    @property
    def next_of(self) -> dict[Value, Value]:
        return dict(zip(self.carried, self.following))

    @property
    def keeps_shapes(self) -> bool:
        return all(state.attrs["changing"] == frozenset() for state in self.carried)

    @property
    def iteration(self) -> Value:
        return iteration(self.count.graph, self.key)

    @property
    def steps(self) -> Size | None:
        """How often it runs, if that is a size."""
        return size_in(self.count) if self.condition.fill else None

    @property
    def times(self) -> Value:
        """0, 1, 2, ... up to its count."""
        graph = self.count.graph
        return graph.op(ops.Range, graph.const(0, self.count.dtype), self.count, graph.const(1, self.count.dtype))

    @property
    def sequences(self) -> tuple[Value, ...]:
        """What it scans. A loop that has any reads their items in place of its iteration."""
        return self.count.inputs if self.count.op is ops.Steps else ()

    @property
    def items(self) -> list[Value]:
        return items(self.count, self.key) if self.sequences else []

    def body(self) -> list[Value]:
        """The values that change from one iteration to the next, in order."""
        roots = [self.condition, *self.following, *self.collected]
        values = walk.ordered(roots, lambda value: value.inputs if self.varies(value) else ())
        return [value for value in values if self.varies(value)]

    def replaced(self, given: Mapping[Value, Value], count: Value | None = None) -> Loop:
        """The loop with other values in its body."""
        parts = ([self.condition], self.carried, self.following, self.collected)
        new = self._substituted(given, itertools.chain(*parts))
        (condition,), *rest = (tuple(new[value] for value in part) for part in parts)
        return Loop(self.key, count or self.count, condition, *rest)

    def _substituted(self, given: Mapping[Value, Value], roots: Iterable[Value]) -> dict[Value, Value]:
        """What becomes of these values of its body. Nothing outside the body is visited."""

        def operands(value: Value) -> Sequence[Value]:
            return value.inputs if self.varies(value) and value not in given else ()

        new = dict(given)
        for value in walk.ordered(roots, operands):
            if value not in given:
                new[value] = walk.rebuilt(value, [new[x] for x in value.inputs]) if self.varies(value) else value
        return new

    def indexed(self) -> Loop:
        """The same loop, with its items gathered by the iteration."""
        if not self.sequences:
            return self
        reads = {item: build.gather(sequence, self.iteration) for item, sequence in zip(self.items, self.sequences)}
        return self.replaced(reads, build.size_value(self.count.graph, self.steps or 0))

    def at(self, time: Value, states: Sequence[Value], body: Sequence[Value]) -> list[Value]:
        """What these values of its body are in one iteration."""
        new = self._substituted({self.iteration: time, **dict(zip(self.carried, states))}, body)
        return [new[value] for value in body]

    def varies(self, value: Value) -> bool:
        return self.key in value.loops


def loops_among(values: Iterable[Value]) -> list[Loop]:
    return [Loop.of(value) for value in values if value.op is ops.Loop]


def iteration(graph: Graph, key: object) -> Value:
    """0, 1, 2, ..."""
    return graph.op(ops.Iteration, loop=key, dtype=INT32)


def iterations_around(graph: Graph) -> tuple[Value, ...]:
    """Of the loops whose bodies are being made. What is not pure reads them, and so stays in its step."""
    return graph.scope.iterations if graph.scope else ()


def items(steps: Value, key: object) -> list[Value]:
    return [steps.graph.op(ops.Item, steps, loop=key, position=position) for position in range(len(steps.inputs))]


def carried(
    initial: Value, key: object, slot: int, changing: frozenset[int] | None = frozenset(), item_rank: int | None = None
) -> Value:
    """`changing` holds the axes whose size may change; None if even the rank may. `item_rank` is for a list."""
    return initial.graph.op(ops.Carried, initial, loop=key, slot=slot, changing=changing, item_rank=item_rank)


def scan(
    step: Callable[[Value, Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]],
    count: Value,
    initial: Sequence[Value],
) -> list[Value]:
    """Run `step(iteration, states) -> (next states, collected)`, whose states keep their shapes."""
    key, graph = object(), count.graph
    states = tuple(carried(value, key, slot) for slot, value in enumerate(initial))
    following, collected = step(iteration(graph, key), states)
    return Loop(key, count, graph.const(True), states, tuple(following), tuple(collected)).results()
