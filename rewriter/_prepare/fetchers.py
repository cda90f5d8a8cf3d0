"""Ops that only fetch or decode data. What they yield is the model's input."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from rewriter._ir.walk import reach
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port


def find_fetchers(graph: SourceGraph) -> set[str]:
    found = {node.name for node in graph.with_kind(*kinds.FETCHERS)}
    queues = graph.with_kind("Dequeue")
    return found | {node.name for queue in queues for node in _batches_picked_by(graph, queue.name)}


def _batches_picked_by(graph: SourceGraph, queue: str) -> list[Node]:
    """A queue may yield only a number, with which the batch is cut out of a data set that is a constant."""

    def is_stored(port: Port) -> bool:
        nodes = map(graph.__getitem__, graph.upstream([port.node], controls=False))
        varying = (*kinds.INPUTS, *kinds.FETCHERS)
        return not any(node.kind in varying or variable_ops.is_variable(node.op) for node in nodes)

    numbers = graph.followed([queue], lambda user: user.kind in ("Identity", "Mul", "Add", "Stack"))
    cuts = (user for name in numbers for user in graph.users(name) if user.kind in ("StridedSlice", "Slice"))
    return [cut for cut in cuts if is_stored(cut.inputs[0])]


def fetched_for(graph: SourceGraph, roots: Iterable[Port], cuts: Collection[Port]) -> tuple[list[Port], set[Port]]:
    """The fetched tensors that the roots need, and the `cuts` that they then need no more."""
    fetchers = find_fetchers(graph)
    if not fetchers:
        return [], set()

    def operands(port: Port) -> list[Port]:
        is_input = port in cuts or port.node in fetchers or graph[port.node].kind in kinds.INPUTS
        return [] if is_input else graph.operands(port)

    needed = reach(roots, operands)
    fetched = sorted(port for port in needed if port.node in fetchers and port not in cuts)
    before = graph.upstream((port.node for port in fetched), controls=False) | fetchers
    return fetched, {port for port in cuts if port.node in before and port not in needed}
