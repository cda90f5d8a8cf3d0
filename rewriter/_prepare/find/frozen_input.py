"""Freezing turns an input that was a variable, or that had a default, into a constant."""

from __future__ import annotations

from rewriter._base.errors import ConversionError
from rewriter._ir.walk import reach
from rewriter._prepare.flow import Flow
from rewriter._source import kinds
from rewriter._source.graph import SourceGraph
from rewriter._source.places import Port


def without_input(graph: SourceGraph) -> ConversionError:
    message = "No result of the graph depends on an input."
    port = _likely_input(graph)
    if port is None:
        return ConversionError(message, "Name them with --inputs and --outputs.")
    return ConversionError(
        message, f"The constant '{port}' goes through its layers as an input would.", [{"inputs": [str(port)]}]
    )


def _likely_input(graph: SourceGraph) -> Port | None:
    """Of the constants that enter a product as data and not as weights, the one with the most axes."""
    flow = Flow(graph, ())

    def data(port: Port) -> list[Port]:
        if flow.kind(port) == "Gather" and flow.kind(graph.origin(flow.operands[port][0])) == "Constant":
            return flow.sources(port)[1:2]  # the ids of an embedding
        if flow.kind(port) in kinds.WITH_WEIGHTS:
            position = {"BoundedCell": 1, "TransposedConvolution": 2}.get(flow.kind(port), 0)
            return flow.sources(port)[position:][:1]
        return flow.sources(port)

    layers = flow.with_kind(kinds.WITH_WEIGHTS)
    constants = [port for port in reach(layers, data) if flow.kind(port) == "Constant"]
    arrays = {port: graph[port.node].array for port in sorted(constants)}
    fitting = [port for port, array in arrays.items() if array.ndim > 1]
    return max(fitting, key=lambda port: (arrays[port].ndim, arrays[port].any(), arrays[port].size), default=None)
