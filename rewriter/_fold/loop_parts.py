"""The states of a loop that belong to no known cell, in groups that can each be a loop of their own."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import networkx as nx

from rewriter._ir import ops
from rewriter._ir.loop import Loop, items
from rewriter._ir.value import Scope, Value, Within


@dataclass(eq=False)
class StateGroup:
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


def parts_of(loop: Loop, known: Collection[Value]) -> list[StateGroup]:
    """`known` holds the states of cells. A group that feeds one of those and is fed by it is no part."""
    body, following = loop.body(), dict(zip(loop.carried, loop.following))
    graph: nx.DiGraph[Value] = nx.DiGraph((x, value) for value in body for x in value.inputs if loop.varies(x))
    graph.add_edges_from((then, now) for now, then in following.items())
    parts = []
    for inside in nx.strongly_connected_components(graph):
        states = [
            state for state in loop.carried if state in inside and (graph.out_degree(state) or state in loop.collected)
        ]
        if states and inside.isdisjoint(known):
            members = [value for value in body if value in inside]
            inputs = [x for value in members for x in graph.predecessors(value) if x not in inside and loop.varies(x)]
            outputs = [v for v in members if v in loop.collected or not inside.issuperset(graph.successors(v))]
            nexts = [following[state] for state in states]
            parts.append(StateGroup(inside, states, nexts, list(dict.fromkeys(inputs)) or [loop.iteration], outputs))
    return parts
