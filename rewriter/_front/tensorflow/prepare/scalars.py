"""The graph's scalar logic: the rates, thresholds and flags that steer it, worked out for trial values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._front.tensorflow import kinds, variable_ops
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.translate.guards import ENTERS, MERGES, SWITCHES, Branch
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.walk import reach

COPIES = frozenset({*ENTERS, *SWITCHES, *MERGES, "Identity", "IdentityN", "NextIteration", "StopGradient"})
VIEWS = COPIES | {"Cast", "Squeeze", "ExpandDims", "Reshape", "Tile", "BroadcastTo"}
ARITHMETIC = kinds.ELEMENTWISE

_LOGIC = VIEWS | ARITHMETIC | {"StridedSlice"}
_MOST_NODES = 200


def is_scalar(node: Node) -> bool:
    """Whether it is a placeholder that may hold one number."""
    dtype = node.attrs.get("dtype")
    is_number = isinstance(dtype, np.dtype) and dtype.kind in "bfiu"
    return node.op in roles.PLACEHOLDERS and node.attrs.get("shape") in (None, (), (1,)) and is_number


def passed_on(graph: SourceGraph, port: Port) -> list[Port]:
    """The operands of `port`, less the predicate of a Switch."""
    return graph[port.node].inputs[:1] if graph[port.node].op in SWITCHES else graph.operands(port)


def leaves(graph: SourceGraph, port: Port) -> list[Node] | None:
    """The placeholders and variables behind a tensor that a few plain ops compute. None for any other tensor."""
    found, ports = [], [port]
    for current in ports:
        node = graph[current.node]
        if is_scalar(node) or variable_ops.reads_whole(node.op) or variable_ops.is_reference(node.op):
            found.append(node)
        elif node.op not in _LOGIC and node.op not in ("Const", "LoopCond"):
            return None
        elif node.op != "LoopCond":
            ports += [operand for operand in graph.operands(current) if operand not in ports]
        if len(ports) > _MOST_NODES:
            return None
    return found


def steered_by(graph: SourceGraph, name: str) -> set[str]:
    """The scalar logic that reads a placeholder."""

    def further(name: str) -> list[str]:
        users = (user for user in graph.users(name) if user.op not in SWITCHES or user.inputs[0].node == name)
        return [user.name for user in users if leaves(graph, Port(user.name)) is not None]

    return reach([name], further)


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

    def skips(self, branch: Branch) -> bool:
        number = self.number(branch.predicate)
        return number is not None and bool(number) != bool(branch.side)
