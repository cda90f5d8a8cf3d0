"""A variable's value at any point, threaded through the branches and loops that write it."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Body, Place, Port


class Versions:
    """Each write stands for the value that it leaves. This adds the Choose, Carried and Last nodes between them."""

    def __init__(self, graph: SourceGraph, slot: str, writes: Sequence[str]) -> None:
        self._graph, self._slot, self._writes = graph, slot, writes
        self._places = [graph[write].place for write in writes]
        self._known: dict[tuple[int, Place], Port] = {}
        self._carried: dict[str, Port] = {}  # by the gate of a loop that writes

    def final(self) -> Port:
        """Ask this first: going forwards keeps the recursion shallow."""
        return [self.after(count, ()) for count in range(len(self._writes) + 1)][-1]

    def after(self, count: int, place: Place) -> Port:
        """The value after so many writes, as it is in this place."""
        while count and _are_opposite(self._places[count - 1], place):
            count -= 1
        if (count, place) not in self._known:
            self._known[count, place] = self._find(count, place)
        return self._known[count, place]

    def _find(self, count: int, place: Place) -> Port:
        written = self._places[count - 1] if count else ()
        if written == place:
            return Port(self._writes[count - 1] if count else self._slot)
        if written[: len(place)] != place:  # the last write lies outside this body
            *outside, body = place
            if body.is_loop and self._written_in(body.gate):
                return self._loop_variable(tuple(outside), body.gate)
            return self.after(count, tuple(outside))
        gate = written[len(place)].gate
        if written[len(place)].is_loop:
            return self._new(place, "Last", self._loop_variable(place, gate), Port(gate))
        sides = [self.after(count, (*place, Body(gate, side))) for side in (0, 1)]
        return self._new(place, "Choose", Port(gate), *sides)

    def _written_in(self, gate: str) -> list[int]:
        return [position for position, place in enumerate(self._places) if Body(gate, 1, is_loop=True) in place]

    def _loop_variable(self, outside: Place, gate: str) -> Port:
        if gate not in self._carried:
            inner = self._written_in(gate)
            test, step = ((*outside, Body(gate, side, is_loop=True)) for side in (0, 1))
            initial = self.after(inner[0], outside)
            variable = self._carried[gate] = self._new(test, "Carried", initial, initial)
            self._graph.rewire(variable.node, 1, self.after(inner[-1] + 1, step))
        return self._carried[gate]

    def _new(self, place: Place, kind: str, *inputs: Port) -> Port:
        name = self._graph.fresh_name(f"{self._slot}/{kind}_{len(self._graph)}")
        return self._graph.put(Node(name, kind, list(inputs), place=place))


def _are_opposite(first: Place, second: Place) -> bool:
    return any(a.gate == b.gate and a.side != b.side and not a.is_loop for a, b in zip(first, second))
