"""What TensorFlow does with the tiny graph of a foreign op. It takes and gives only what a worker can be sent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rewriter._base.errors import first_line
from rewriter._base.noise import quiet
from rewriter._front.tensorflow.load.attributes import FunctionName
from rewriter._front.tensorflow.tf_import import op_definition, tensorflow
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import Array
from rewriter._source.graph import ForeignType


class PlainNode(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str]
    attrs: Mapping[str, Any]  # as `decode` gives them, but with arrays for tensors


def graph_def_of(nodes: Sequence[PlainNode]) -> bytes:
    tf = tensorflow()
    from tensorflow.python.framework import op_def_library

    graph_def = tf.compat.v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    for node in nodes:
        proto = graph_def.node.add(name=node.name, op=node.op, input=node.inputs)
        for attr in (attr for attr in op_definition(node.op).attr if attr.name in node.attrs):
            try:
                value = _encoded(node.attrs[attr.name], attr.type)
                proto.attr[attr.name].CopyFrom(op_def_library.value_to_attr_value(value, attr.type, attr.name))
            except (TypeError, ValueError) as error:
                raise NoFormError(f"has no ONNX form: {first_line(error)}") from error
    return graph_def.SerializeToString(deterministic=True)


def _encoded(item: Any, kind: str) -> Any:
    tf = tensorflow()
    if kind.startswith("list("):
        return [_encoded(each, kind[5:-1]) for each in item]
    if isinstance(item, FunctionName):
        raise ValueError("it calls a function")
    if isinstance(item, ForeignType | np.dtype):
        return tf.as_dtype(item.number if isinstance(item, ForeignType) else item)
    if kind == "tensor":
        return tf.make_tensor_proto(item)
    return tf.TensorShape(item) if kind == "shape" else item


def imported(graph_def: bytes) -> tuple[Any, list[Any]]:
    """A graph, and the results of its last node."""
    tf = tensorflow()
    parsed = tf.compat.v1.GraphDef.FromString(graph_def)
    try:
        with quiet, tf.Graph().as_default() as graph:
            tf.import_graph_def(parsed, name="")
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise NoFormError(f"does not fit its inputs: {first_line(error).partition(' for ')[0]}") from error
    return graph, list(graph.get_operation_by_name(parsed.node[-1].name).outputs)


def shapes(graph_def: bytes) -> list[list[int | None] | None]:
    return [None if result.shape.rank is None else result.shape.as_list() for result in imported(graph_def)[1]]


def evaluate(graph_def: bytes, feed: Mapping[str, Array]) -> list[Array] | None:
    tf, (graph, results) = tensorflow(), imported(graph_def)
    try:
        with quiet, tf.compat.v1.Session(graph=graph) as session:
            return [np.asarray(result) for result in session.run(results, feed)]
    except tf.errors.OpError:
        return None
