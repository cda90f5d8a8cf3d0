"""Ops that only fetch or decode data. What they yield is the model's input."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._ir.walk import reach

_FETCHING = re.compile(
    r"IteratorGetNext(Sync)?|OptionalGetValue|MultiDeviceIteratorGetNextFromShard|DatasetToSingleElement"
    r"|QueueDequeue(Many|UpTo)?(V2)?|(Map|OrderedMap)?Unstage(NoKey)?"
    r"|Parse(Single)?(Sequence)?Example(V2)?|ParseTensor|Decode(Wav|Audio(V2)?|CSV|Raw|Image|Jpeg|Png|Bmp|Gif)"
)


def find_fetchers(graph: SourceGraph) -> set[str]:
    found = {node.name for node in graph.where(lambda node: _FETCHING.fullmatch(node.op))}
    return found | {node.name for name in found for node in _batches_picked_by(graph, name)}


def _batches_picked_by(graph: SourceGraph, queue: str) -> list[Node]:
    """A queue may yield only a number, with which the batch is cut out of a data set that is a constant."""

    def arithmetic(name: str) -> list[str]:
        return [user.name for user in graph.users(name) if user.op in ("Identity", "Mul", "Add", "AddV2", "Pack")]

    def is_stored(port: Port) -> bool:
        ops = {graph[name].op for name in graph.upstream([port.node], controls=False)}
        return not any(op.startswith(("Placeholder", "Var")) or _FETCHING.fullmatch(op) for op in ops)

    numbers = reach([queue], arithmetic) if graph[queue].op.startswith("Queue") else ()
    cuts = (user for name in numbers for user in graph.users(name) if user.op in ("StridedSlice", "Slice"))
    return [cut for cut in cuts if is_stored(cut.inputs[0])]


def fetched_for(graph: SourceGraph, roots: Iterable[Port], cuts: Collection[Port]) -> tuple[list[Port], set[Port]]:
    """The fetched tensors that the roots need, and the `cuts` that they then need no more."""
    fetchers = find_fetchers(graph)
    if not fetchers:
        return [], set()

    def operands(port: Port) -> list[Port]:
        is_input = port in cuts or port.node in fetchers or graph[port.node].op in roles.PLACEHOLDERS
        return [] if is_input else graph.operands(port)

    needed = reach(roots, operands)
    fetched = sorted(port for port in needed if port.node in fetchers and port not in cuts)
    before = graph.upstream((port.node for port in fetched), controls=False) | fetchers
    return fetched, {port for port in cuts if port.node in before and port not in needed}


def declared_shape(graph: SourceGraph, port: Port) -> tuple[int | None, ...] | None:
    node = graph[port.node]
    for key in ("_output_shapes", "output_shapes"):
        shapes = node.attrs.get(key) or ()
        if port.number < len(shapes) and shapes[port.number] is not None:
            return shapes[port.number]
    if node.op.startswith("QueueDequeue") and node.inputs:
        shapes = graph[graph.origin(node.inputs[0]).node].attrs.get("shapes") or ()
        if port.number < len(shapes) and shapes[port.number] is not None:
            return (None, *shapes[port.number]) if len(node.inputs) > 1 else shapes[port.number]
    return None
