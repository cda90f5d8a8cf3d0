"""From the node that the user names to its value."""

from __future__ import annotations

from rewriter._app.analysis import Analysis
from rewriter._base.errors import UsageError
from rewriter._front.tensorflow.prepare.interface import resolve
from rewriter._ir.value import Value


def values_at(analysis: Analysis, name: str) -> list[Value]:
    graph = analysis.model.graph
    port = resolve(name, graph, analysis.model.outputs, "--at")[1]
    origin, live = graph.origin(port), analysis.folding.finder.values
    known = analysis.prepared.translator.known.get(origin.node, ())[origin.number : origin.number + 1]
    found = [value for value in live if value in known] or [value for value in live if value.name == origin.node]
    if not found:
        raise UsageError(f"--at names '{name}', which the outputs do not need.", "Name a node inside a step.")
    return found
