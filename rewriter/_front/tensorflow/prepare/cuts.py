"""Tensors that the caller feeds become placeholders."""

from __future__ import annotations

from collections.abc import Mapping

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import InputSpec
from rewriter._front.tensorflow.load.graph import Node, Port, SourceGraph
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.translate.results import result_count
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.sizes import fixed_part


def cut(graph: SourceGraph, specs: Mapping[Port, InputSpec]) -> dict[Port, str]:
    """Make a plain placeholder of each tensor, and return the placeholders' names."""
    upstream = Translator(graph)
    made = {port: _placeholder(graph, port, spec, upstream) for port, spec in specs.items()}
    for port, node in made.items():
        readers = graph.users(port.node) if node.name != port.node else []
        graph.put(node)
        for reader in readers:
            inputs = [Port(node.name) if source == port else source for source in reader.inputs]
            graph.put(Node(reader.name, reader.op, inputs, reader.controls, reader.attrs))
    return {port: node.name for port, node in made.items()}


def _placeholder(graph: SourceGraph, port: Port, spec: InputSpec, upstream: Translator) -> Node:
    node = graph[port.node]
    if node.op in roles.PLACEHOLDERS:
        dtype, shape = node.attrs.get("dtype"), node.attrs.get("shape")
        if spec.shape is not None and shape is not None and len(shape) != len(spec.shape):
            raise UsageError(
                f"--inputs gives '{spec.name}' {len(spec.shape)} axes, but the graph declares {len(shape)}.",
                "'rewriter inspect' shows its shape.",
            )
    else:
        try:
            value = upstream.value(port)
            dtype, shape = value.dtype, None if value.shape is None else fixed_part(value.shape)
        except ConversionError:  # what lies before a cut need not be convertible
            dtype, shape = None, None
        if dtype is None:
            dtype = next((reader.attrs["T"] for reader in graph.users(port.node) if "T" in reader.attrs), None)
    if dtype is None:
        raise UsageError(f"The type of '{spec.name}' is unknown.", "Cut the graph one op earlier or later.")
    name = node.name if result_count(node) == 1 else graph.fresh_name(f"{node.name}_{port.number}")
    return Node(name, "Placeholder", attrs={"dtype": dtype, "shape": shape if spec.shape is None else spec.shape})
