"""A GraphDef's nodes and functions, as those of the source graph."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

from rewriter._base import limits
from rewriter._front.tensorflow.load.attributes import array_of, decode, is_tensor
from rewriter._front.tensorflow.load.frames import with_bodies
from rewriter._front.tensorflow.ops import arithmetic, composites, decoders, fused, layout, lists, scatters, text  # noqa: F401  (they declare the rules)
from rewriter._front.tensorflow.ops.table import TENSORFLOW
from rewriter._front.tensorflow.ops.words import kind_of
from rewriter._ir.value import Array
from rewriter._source.functions import Function, inlined
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port, Site
from rewriter._source.validation import validate

_CALLEES = {"Call": ("f",), "If": ("else_branch", "then_branch"), "While": ("cond", "body")}
_FIRST_WITH_SCALAR_SHAPES = 22  # before this GraphDef version, a scalar shape meant "unknown"


def read_graph(graph_def: Any) -> tuple[SourceGraph, dict[str, Site]]:
    """With the site of each node that came out of a function."""
    limits.check_nodes(len(graph_def.node))
    protos = {function.signature.name: function for function in graph_def.library.function}
    library = {name: functools.partial(_read_function, proto, protos) for name, proto in protos.items()}
    nodes, sites = inlined(with_bodies([read_node(proto, protos) for proto in graph_def.node], ()), library)
    graph = SourceGraph(nodes)
    if len(nodes) != len(graph_def.node):
        graph.saved = {node.name for node in graph_def.node}.union(sites)
    validate(graph)
    is_old = graph_def.versions.producer < _FIRST_WITH_SCALAR_SHAPES
    for node in graph.with_kind("Input"):
        if is_old and node.op == "Placeholder" and node.attrs.get("shape") == ():
            node.attrs["shape"] = None
    for node in graph.with_kind("Dequeue"):
        _declare_shapes(node, graph)
    return graph, sites


def read_node(proto: Any, functions: Collection[str] = (), port: Callable[[str], Port] = Port.parse) -> Node:
    inputs, controls, attrs, saved = [], [], {}, proto.attr
    for each in proto.input[:]:  # protobuf slices much faster than it iterates
        if each[:1] == "^":
            controls.append(each[1:])
        else:
            inputs.append(port(each))
    for key in saved:
        if key[:1] != "_" or key == "_output_shapes":
            attrs[key] = decode(saved[key])
    name, op = sys.intern(proto.name), sys.intern(proto.op)
    node = Node(name, "Call" if op in functions else kind_of(op), inputs, controls, attrs, (), op, TENSORFLOW)
    if node.kind == "Constant":
        attrs["value"] = _undecoded(attrs.get("value"), name)
    elif node.kind == "Input":
        controls.clear()  # TensorFlow does not follow those of a node that is fed
    elif node.kind in _CALLEES or node.kind == "Case":
        named = attrs.get("branches", ()) if node.kind == "Case" else map(attrs.get, _CALLEES[node.kind])
        attrs["callees"] = [op] if op in functions else [getattr(function, "name", "") for function in named]
    elif op.startswith("Ref"):
        attrs["by_reference"] = True
    return node


def _undecoded(tensor: Any, name: str) -> Callable[[], Array] | None:
    """One of a type that we lack is no fault unless it is needed."""
    if not is_tensor(tensor):
        return None
    if dims := tensor.tensor_shape.dim:
        limits.check_constant([dim.size for dim in dims], 1, name)
    return functools.partial(array_of, tensor, name)


def _read_function(proto: Any, library: Collection[str]) -> Function:
    ops = {node.name: node.op for node in proto.node_def}

    def port(tensor: str) -> Port:
        """Inside a function, a tensor is written node:result:index."""
        name, *place = tensor.split(":")
        if len(place) != 2 or not place[1].isdecimal():
            return Port(name)
        op = ops.get(name, "Const")
        return Port(name, (0 if op in library else TENSORFLOW.result_position(op, place[0])) + int(place[1]))

    parameters = [argument.name for argument in proto.signature.input_arg]
    body = with_bodies([read_node(node, library, port) for node in proto.node_def], parameters)
    results = [port(proto.ret.get(out.name, "")) for out in proto.signature.output_arg]
    return Function(parameters, body, results, sorted(proto.control_ret.values()))


def _declare_shapes(dequeue: Node, graph: SourceGraph) -> None:
    """A queue declares those of its items. A second operand asks for a batch of them."""
    shapes = graph[graph.origin(dequeue.inputs[0]).node].attrs.get("shapes") if dequeue.inputs else None
    batch = (None,) if len(dequeue.inputs) > 1 else ()
    dequeue.attrs["output_shapes"] = [None if shape is None else (*batch, *shape) for shape in shapes or ()]
