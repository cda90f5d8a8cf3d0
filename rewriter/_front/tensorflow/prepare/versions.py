"""A variable's value at any point, threaded through the branches and loops that write it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.places import Places
from rewriter._front.tensorflow.translate.guards import Branch, Guard


class _LoopVariable(NamedTuple):
    in_test: Port
    in_body: Port
    afterwards: Port


class Versions:
    """Each write stands for the value that it leaves. This adds the Switch, Merge and loop nodes between them."""

    def __init__(self, graph: SourceGraph, places: Places, slot: str, writes: Sequence[str]) -> None:
        self._graph, self._frames, self._slot, self._writes = graph, places.frames, slot, writes
        self._places = [places.of_node(write) for write in writes]
        self._known: dict[tuple[int, Guard], Port] = {}
        self._loops: dict[Port, _LoopVariable] = {}

    def final(self) -> Port:
        """Ask this first: going forwards keeps the recursion shallow."""
        return [self.after(count, ()) for count in range(len(self._writes) + 1)][-1]

    def after(self, count: int, place: Guard) -> Port:
        """The value after so many writes, as a tensor that lies in this place."""
        while count and _are_opposite(self._places[count - 1], place, self._frames):
            count -= 1
        if (count, place) not in self._known:
            self._known[count, place] = self._find(count, place)
        return self._known[count, place]

    def _find(self, count: int, place: Guard) -> Port:
        written = self._places[count - 1] if count else ()
        if written[: len(place)] != place:
            return self._from_outside(count, place[:-1], place[-1])
        if written == place:
            return Port(self._writes[count - 1] if count else self._slot)
        predicate = written[len(place)].predicate
        if predicate in self._frames:
            return self._loop(place, predicate).afterwards
        return self._new("Merge", *(self.after(count, (*place, Branch(predicate, side))) for side in (0, 1)))

    def _from_outside(self, count: int, outside: Guard, branch: Branch) -> Port:
        predicate, is_loop = branch.predicate, branch.predicate in self._frames
        if is_loop and self._written_in(predicate):
            loop = self._loop(outside, predicate)
            return loop.in_body if branch.side else loop.in_test
        if is_loop:
            entered = self._entered(self.after(count, outside), predicate)
            return Port(self._new("Switch", entered, predicate).node, 1) if branch.side else entered
        return Port(self._new("Switch", self.after(count, outside), predicate).node, branch.side)

    def _written_in(self, condition: Port) -> list[int]:
        return [position for position, place in enumerate(self._places) if Branch(condition, 1) in place]

    def _entered(self, value: Port, condition: Port) -> Port:
        return self._new("Enter", value, frame_name=self._frames[condition].enters[0].attrs.get("frame_name", b""))

    def _loop(self, outside: Guard, condition: Port) -> _LoopVariable:
        if condition not in self._loops:
            inner = self._written_in(condition)
            entered = self._entered(self.after(inner[0], outside), condition)
            head = self._new("Merge", entered)
            switch = self._new("Switch", head, condition)
            self._loops[condition] = _LoopVariable(head, Port(switch.node, 1), self._new("Exit", switch))
            following = self._new("NextIteration", self.after(inner[-1] + 1, (*outside, Branch(condition, 1))))
            self._graph.put(Node(head.node, "Merge", [entered, following]))
        return self._loops[condition]

    def _new(self, op: str, *inputs: Port, **attrs: Any) -> Port:
        name = self._graph.fresh_name(f"{self._slot}/{op}_{len(self._graph)}")
        return self._graph.put(Node(name, op, list(inputs), attrs=attrs))


def _are_opposite(first: Guard, second: Guard, loops: Collection[Port]) -> bool:
    return any(
        a.predicate == b.predicate and a.side != b.side and a.predicate not in loops for a, b in zip(first, second)
    )
