"""In which branches and loops each node lies."""

from __future__ import annotations

import functools

from rewriter._front.tensorflow.load.graph import SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.variables import Access
from rewriter._front.tensorflow.translate.frames import Frame, find_frames
from rewriter._front.tensorflow.translate.guards import MERGES, Branch, Guard, Guards
from rewriter._ir.walk import reach


class Places:
    """A place is a guard. The test of a loop, which no Switch guards, counts as side 0 of its LoopCond."""

    def __init__(self, graph: SourceGraph) -> None:
        self._graph, self._guards = graph, Guards(graph)

    @functools.cached_property
    def frames(self) -> dict[Port, Frame]:
        """By their LoopCond."""
        return {frame.condition: frame for frame in find_frames(self._graph).values() if frame.condition}

    @functools.cached_property
    def _tests(self) -> dict[str, Port]:
        return {name: condition for condition in self.frames for name in self._test_of(condition)}

    def _test_of(self, condition: Port) -> set[str]:
        frame = self.frames[condition]
        edge = {*(variable.head for variable in frame.variables), *(enter.name for enter in frame.enters)}
        return reach([condition.node], lambda name: () if name in edge else self._graph[name].sources) - edge

    def of_node(self, name: str) -> Guard:
        guard = self._guards.of_node(name)
        if name not in self._tests:
            return guard
        depth = len(self._guards.of_node(self._tests[name].node))
        return (*guard[:depth], Branch(self._tests[name], 0), *guard[depth:])

    def of_access(self, access: Access) -> Guard:
        node = self._graph[access.node]
        return self._guards.of_port(node.inputs[access.position]) if node.op in MERGES else self.of_node(node.name)

    def loops_around(self, name: str) -> list[Frame]:
        return [self.frames[branch.predicate] for branch in self.of_node(name) if branch.predicate in self.frames]

    def is_in_a_test(self, name: str) -> bool:
        return name in self._tests

    def conditions_of(self, name: str) -> list[Branch]:
        """By the predicates' origins. Of two nodes on opposite sides of one, at most one runs."""
        return [Branch(self._graph.origin(predicate), side) for predicate, side in self._guards.of_node(name)]
