"""The graph's scalar logic: the rates, thresholds and flags that steer it, worked out for trial values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._ir.walk import reach
from rewriter._lower.translator import Translator
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Body, Port

_LOGIC = kinds.VIEWS | kinds.ELEMENTWISE | {"StridedSlice", "Condition", "Constant"}
_MOST_NODES = 200


def is_scalar(node: Node) -> bool:
    """Whether it is a placeholder that may hold one number."""
    dtype = node.attrs.get("dtype")
    is_number = isinstance(dtype, np.dtype) and dtype.kind in "bfiu"
    return node.kind in kinds.INPUTS and node.attrs.get("shape") in (None, (), (1,)) and is_number


def leaves(graph: SourceGraph, port: Port) -> list[Node] | None:
    """The placeholders and variables behind a tensor that a few plain ops compute. None for any other tensor."""
    found, ports = [], [port]
    for current in ports:
        node = graph[current.node]
        if is_scalar(node) or variable_ops.reads_whole(node.op) or variable_ops.is_reference(node.op):
            found.append(node)
        elif node.kind not in _LOGIC:
            return None
        else:
            ports += [operand for operand in graph.operands(current) if operand not in ports]
        if len(ports) > _MOST_NODES:
            return None
    return found


def steered_by(graph: SourceGraph, name: str) -> set[str]:
    """The scalar logic that reads a placeholder."""
    return graph.followed([name], lambda n: n.kind not in kinds.GATES and leaves(graph, Port(n.name)) is not None)


class Trial:
    """The graph, with some of its placeholders and variables given a number."""

    def __init__(self, graph: SourceGraph, numbers: Mapping[str, Any]) -> None:
        self._graph, self._translator = graph, Translator(graph)
        self._known: dict[Port, Any] = {}
        for name, number in numbers.items():
            attrs = graph[name].attrs
            array = np.full((1,) if attrs.get("shape") == (1,) else (), number).astype(attrs["dtype"])
            self._translator.known[name] = [self._translator.graph.const(array)]

    def number(self, port: Port) -> Any:
        """What all elements of a tensor equal, or None."""
        if port not in self._known:
            try:
                is_logic = leaves(self._graph, port) is not None
                self._known[port] = self._translator.value(port).fill if is_logic else None
            except ConversionError:
                self._known[port] = None
        return self._known[port]

    def skips(self, body: Body) -> bool:
        number = None if body.is_loop else self.number(Port(body.gate))
        return number is not None and bool(number) != bool(body.side)

    def needed_for(self, roots: Iterable[Port]) -> set[str]:
        """The nodes whose values go into these tensors. What a decided condition passes over does not."""

        def runs(port: Port) -> bool:
            return not any(map(self.skips, self._graph[port.node].place))

        def operands(port: Port) -> list[Port]:
            node = self._graph[port.node]
            if node.kind == "Choose":
                gate, *sides = node.inputs
                return [gate, *(x for side, x in enumerate(sides) if not self.skips(Body(gate.node, side)))]
            if node.kind == "Where" and (holds := self.number(node.inputs[0])) is not None:
                return [node.inputs[1 if holds else 2]]
            return self._graph.operands(port)

        return {port.node for port in reach(filter(runs, roots), operands)}
