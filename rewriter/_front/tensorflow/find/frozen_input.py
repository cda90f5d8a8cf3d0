"""Freezing turns an input that was a variable, or that had a default, into a constant."""

from __future__ import annotations

from rewriter._base.errors import ConversionError
from rewriter._front.tensorflow import kinds
from rewriter._front.tensorflow.find.flow import Flow
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._ir.walk import reach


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
        if flow.op(port) in ("Gather", "GatherV2") and flow.op(graph.origin(flow.operands[port][0])) == "Const":
            return flow.sources(port)[1:2]  # the ids of an embedding
        if flow.op(port).startswith(("BlockLSTM", *kinds.WITH_WEIGHTS)):
            return flow.sources(port)[flow.op(port).startswith("BlockLSTM") :][:1]
        return flow.sources(port)

    layers = [port for port in flow.order if flow.op(port).startswith(kinds.WITH_WEIGHTS)]
    constants = [port for port in reach(layers, data) if flow.op(port) == "Const"]
    arrays = {port: array_of(graph[port.node].attrs["value"], port.node) for port in sorted(constants)}
    fitting = [port for port, array in arrays.items() if array.ndim > 1]
    return max(fitting, key=lambda port: (arrays[port].ndim, arrays[port].any(), arrays[port].size), default=None)
