"""TensorFlow 1 writes branches and loops with Switch, Merge, Enter, NextIteration and Exit. They become bodies.

Each such node keeps its name, since users cut at them. One that only brings a tensor into a body is a copy there.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from rewriter._source.graph import Node, SourceGraph, malformed
from rewriter._source.places import Body, Place, Port

_OPERANDS = {"Switch": 2, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCondition": 1}


def with_bodies(nodes: list[Node], parameters: Collection[str]) -> list[Node]:
    """The nodes of a graph, or of a function with these parameters."""
    if all(node.kind not in _OPERANDS and node.kind != "Merge" for node in nodes):
        return nodes
    steps = {node.name for node in nodes if node.kind == "NextIteration"}
    for node in nodes:
        if _OPERANDS.get(node.kind, len(node.inputs)) != len(node.inputs) or (node.kind == "Merge" and not node.inputs):
            raise malformed(f"the node '{node.name}' ({node.op}) has {len(node.inputs)} inputs")
        if node.kind == "Merge" and len(node.inputs) == 2 and len(steps & {port.node for port in node.inputs}) == 1:
            node.kind, node.inputs = "Carried", sorted(node.inputs, key=lambda port: port.node in steps)
    return _Nesting(SourceGraph([*(Node(name, "Input") for name in parameters), *nodes])).raised(nodes)


def _depth(place: Place) -> tuple[int, bool]:
    """A loop's step lies deeper than its test."""
    return len(place), bool(place) and place[-1].is_loop and not place[-1].is_a_test


class _Nesting:
    def __init__(self, graph: SourceGraph) -> None:
        self._graph = graph
        self._predicates = self._pivots()
        self._loop_gates = self._gates_of_frames()
        self._outside: dict[str, Place] = {}  # by the gate of a loop
        self._branches: dict[tuple[Port, Place], Node] = {}  # the gate for a predicate in a place
        self._gate_of: dict[str, Body] = {}  # by Switch: its side 1
        self._places: dict[str, Place] = {}  # that of a Switch is outside its sides
        for name in graph.order():
            self._places[name] = self._place_of(graph[name])

    def _pivots(self) -> dict[str, Port]:
        """A conditional opens with Switch(p, p), and switches all else by the next copy of p."""
        found: dict[str, Port] = {}
        waiting: dict[Port, str] = {}
        for node in self._graph.with_kind("Switch", "Identity"):
            if node.kind == "Switch" and node.inputs[0] == node.inputs[1]:
                waiting[node.inputs[0]] = node.name
            elif node.kind == "Identity" and node.inputs and node.inputs[0] in waiting:
                found[waiting.pop(node.inputs[0])] = Port(node.name)
        return found

    def _loop_gate(self, switch: Node) -> str | None:
        node = self._graph[switch.inputs[1].node]
        while node.kind == "Identity" and node.inputs:
            node = self._graph[node.inputs[0].node]
        return node.name if node.kind == "LoopCondition" else None

    def _frame(self, node: Node) -> object:
        """Of an Enter, or of the loop variable that it starts."""
        enter = self._graph[node.inputs[0].node] if node.kind == "Carried" else node
        return enter.attrs.get("frame_name", b"")

    def _gates_of_frames(self) -> dict[object, str]:
        gates = {}
        for switch in self._graph.with_kind("Switch"):
            variable = self._graph[self._graph.origin(switch.inputs[0]).node]
            if variable.kind == "Carried" and (gate := self._loop_gate(switch)):
                gates[self._frame(variable)] = gate
                enter = self._graph[variable.inputs[0].node]
                self._graph[gate].attrs["is_sequential"] = enter.attrs.get("parallel_iterations") == 1
        return gates

    def _of_port(self, port: Port) -> Place:
        place = self._places[port.node]
        return (*place, self._gate_of[port.node]._replace(side=port.number)) if port.node in self._gate_of else place

    def _place_of(self, node: Node) -> Place:
        if node.kind == "Carried":
            if self._frame(node) not in self._loop_gates:
                raise malformed(f"the loop at '{node.name}' has no condition")
            gate = self._loop_gates[self._frame(node)]
            return (*self._outside.setdefault(gate, self._of_port(node.inputs[0])), Body(gate, 0, is_loop=True))
        places = [*map(self._of_port, node.inputs)]
        if node.kind == "Merge":
            return min(places, key=len)[: -1 if len(set(places)) > 1 else None]
        deepest = max([*places, *map(self._places.__getitem__, node.controls)], key=_depth, default=())
        if node.kind == "Switch":
            return self._outside_of(node, deepest)
        return deepest[:-1] if node.kind == "Exit" else deepest

    def _outside_of(self, switch: Node, deepest: Place) -> Place:
        if (loop_gate := self._loop_gate(switch)) in self._outside:
            self._gate_of[switch.name] = Body(loop_gate, 1, is_loop=True)
            return self._outside[loop_gate]
        predicate = self._predicates.get(switch.name, switch.inputs[1])
        if (predicate, deepest) not in self._branches:
            name = self._graph.fresh_name(f"{predicate.node}/Condition{len(self._branches)}")
            self._branches[predicate, deepest] = Node(name, "Condition", [predicate], place=deepest)
        self._gate_of[switch.name] = Body(self._branches[predicate, deepest].name, 1)
        return deepest

    def raised(self, nodes: Sequence[Node]) -> list[Node]:
        """Where both results of a Switch are read, result 0 becomes a node of its own."""
        read = {port for node in nodes if node.kind != "Exit" for port in node.inputs if port.node in self._gate_of}
        doubled = [port for port in sorted(read) if port.number == 0 and Port(port.node, 1) in read]
        twins = {port: Port(self._graph.fresh_name(f"{port.node}/0")) for port in doubled}
        result = [*self._branches.values(), *(self._copy(port, twin.node) for port, twin in twins.items())]
        for node in nodes:
            if node.kind == "Switch":
                side = 0 if Port(node.name) in read and Port(node.name) not in twins else 1
                result.append(self._copy(Port(node.name, side), node.name))
            else:
                result.append(self._converted(node))
        for node in result:
            node.inputs = [twins.get(port, port) for port in node.inputs]
        return result

    def _copy(self, port: Port, name: str) -> Node:
        switch = self._graph[port.node]
        return replace(switch, name=name, kind="Copies", inputs=switch.inputs[:1] * 2, place=self._of_port(port))

    def _converted(self, node: Node) -> Node:
        """A Merge or an Exit that belongs to no branch or loop stays as it is. It is refused if it is needed."""
        node = replace(node, place=self._places[node.name])
        if node.kind == "Enter" and (gate := self._loop_gates.get(self._frame(node))) in self._outside:
            return replace(node, kind="Copies", place=(*self._outside[gate], Body(gate, 0, is_loop=True)))
        if node.kind in ("Enter", "NextIteration") or (node.kind == "Merge" and len(node.inputs) == 1):
            return replace(node, kind="Copies")
        if node.kind == "Exit" and (body := self._gate_of.get(node.inputs[0].node)) and body.is_loop:
            return replace(node, kind="Last", inputs=[self._graph[node.inputs[0].node].inputs[0], Port(body.gate)])
        if node.kind == "Merge" and len(node.inputs) == 2:
            sides = {body.side: (port, body) for port in node.inputs for body in self._of_port(port)[-1:]}
            if sides.keys() == {0, 1} and not any(body.is_loop for _, body in sides.values()):
                return replace(node, kind="Choose", inputs=[Port(sides[0][1].gate), sides[0][0], sides[1][0]])
        return node
