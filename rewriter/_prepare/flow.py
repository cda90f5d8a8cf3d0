"""Where values flow. An op that reads only a tensor's shape takes nothing from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from rewriter._ir.walk import reach
from rewriter._source import kinds
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port

_READ_NOTHING = frozenset({*kinds.SHAPE_ONLY, *kinds.INPUTS, "RandomUniform", "RandomNormal", "NewList", "ListLength"})
_READ_ONE = {**dict.fromkeys(("Reshape", "Tile", "BroadcastTo", *kinds.REDUCTIONS), 0), "Fill": 1}


def value_operands(graph: SourceGraph, port: Port) -> list[Port]:
    kind = graph[port.node].kind
    operands = [] if kind in _READ_NOTHING else graph.passed_on(port)
    return operands[_READ_ONE[kind] :][:1] if kind in _READ_ONE else operands


class Flow:
    """Its vertices are ports. All results of a node share port 0, unless they have nothing to do with each other."""

    def __init__(self, graph: SourceGraph, starts: Collection[str], left_out: Collection[str] = ()) -> None:
        """Nothing flows into the nodes of `starts`, whose results are told apart."""
        self.graph, self._starts = graph, starts
        self.operands: dict[Port, list[Port]] = defaultdict(list)  # as the node names them
        self.readers: dict[Port, list[Port]] = defaultdict(list)
        self.order: list[Port] = []
        for node in (graph[name] for name in graph.order() if name not in left_out):
            for port in (Port(node.name, k) for k in range(len(node.inputs) if node.kind == "Copies" else 1)):
                operands = [] if node.name in starts else value_operands(graph, port)
                self.order.append(port)
                self.operands[port] = operands
                for operand in dict.fromkeys(map(self.vertex, operands)):
                    self.readers[operand].append(port)

    def vertex(self, port: Port) -> Port:
        is_apart = port.node in self._starts or self.graph[port.node].kind == "Copies"
        return port if is_apart else Port(port.node)

    def kind(self, port: Port) -> str:
        return self.graph[port.node].kind

    def node(self, port: Port) -> Node:
        return self.graph[port.node]

    def sources(self, port: Port) -> list[Port]:
        return [*map(self.vertex, self.operands[self.vertex(port)])]

    def with_kind(self, wanted: Collection[str]) -> list[Port]:
        return [port for port in self.order if self.kind(port) in wanted]

    def after(self, ports: Iterable[Port]) -> set[Port]:
        return reach(map(self.vertex, ports), self.readers.__getitem__)

    def before(self, ports: Iterable[Port]) -> set[Port]:
        return reach(map(self.vertex, ports), self.sources)

    def spread(self, marks: Mapping[Port, int]) -> dict[Port, int]:
        """For each vertex, the union of the bit sets that mark it and all before it."""
        bits: dict[Port, int] = defaultdict(int, marks)
        has_changed = True
        while has_changed:  # once more for each way round a loop
            has_changed = False
            for port in self.order:
                old = bits[port]
                for source in self.sources(port):
                    bits[port] |= bits[source]
                has_changed |= bits[port] != old
        return bits
