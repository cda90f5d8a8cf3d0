"""Tensors that the caller feeds become placeholders."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.option_values import InputSpec
from rewriter._ir.sizes import fixed_part
from rewriter._lower.translator import Translator
from rewriter._source import kinds
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port
from rewriter._source.table import DeclaredShape


def cut(graph: SourceGraph, specs: Mapping[Port, InputSpec]) -> dict[Port, str]:
    """Make a plain placeholder of each tensor, and return the placeholders' names."""
    upstream = Translator(graph)
    attrs = {port: placeholder_attrs(graph, port, spec, upstream) for port, spec in specs.items()}
    return {port: replace_result(graph, port, Node("", "Input", attrs=attrs[port])) for port in specs}


def replace_result(graph: SourceGraph, port: Port, node: Node) -> str:
    """Put a node in the place of one tensor. Returns the name that it gets."""
    is_alone = graph[port.node].result_count == 1
    name = port.node if is_alone else graph.fresh_name(f"{port.node}/{port.number}")
    graph.put(replace(node, name=name))
    for reader in () if is_alone else graph.users(port.node):
        graph.put(replace(reader, inputs=[Port(name) if source == port else source for source in reader.inputs]))
    return name


def placeholder_attrs(graph: SourceGraph, port: Port, spec: InputSpec, upstream: Translator) -> dict[str, Any]:
    """The attributes of a placeholder for this tensor."""
    dtype, shape = type_and_shape(graph, port, upstream)
    is_declared = graph[port.node].kind in kinds.INPUTS
    if is_declared and spec.shape is not None and shape is not None and len(shape) != len(spec.shape):
        raise UsageError(
            f"--inputs gives '{spec.name}' {len(spec.shape)} axes, but the graph declares {len(shape)}.",
            "'rewriter inspect' shows its shape.",
        )
    if dtype is None:
        raise UsageError(f"The type of '{spec.name}' is unknown.", "Cut the graph one op earlier or later.")
    return {"dtype": dtype, "shape": shape if spec.shape is None else spec.shape}


def _declared_shape(graph: SourceGraph, port: Port) -> DeclaredShape:
    node = graph[port.node]
    return next(iter(node.table.result_shapes(node)[port.number :]), None)


def type_and_shape(graph: SourceGraph, port: Port, upstream: Translator) -> tuple[Any, tuple[int | None, ...] | None]:
    if (node := graph[port.node]).kind in kinds.INPUTS:
        return node.attrs.get("dtype"), node.attrs.get("shape")
    origin = graph.origin(port)
    dtype: Any = None
    shape = _declared_shape(graph, port) or _declared_shape(graph, origin)
    with contextlib.suppress(ConversionError):  # what lies before a cut need not be convertible
        value = upstream.value(port)
        dtype = value.dtype
        if value.shape is not None:
            sizes = shape if shape and len(shape) == value.rank else fixed_part(value.shape)
            shape = tuple(own or declared for own, declared in zip(fixed_part(value.shape), sizes))
    if dtype is None:
        dtype = next(iter(graph[origin.node].table.result_types(graph[origin.node])[origin.number :]), None)
    return dtype, shape
