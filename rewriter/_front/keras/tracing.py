"""One call of a live model at inference, as a graph that stands alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._front.keras.ends import Ends, Input, distinct
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array


class Trace(NamedTuple):
    graph_def: bytes
    inputs: dict[str, str]  # the tensor, by the model's name for it
    outputs: dict[str, str]
    variables: dict[str, Array]  # by node


def trace(model: Any, ends: Ends, inputs: Sequence[Input], has_own_code: bool) -> tuple[Trace, dict[str, Any]]:
    """Also returns the live variable of each node."""
    tf = tensorflow()
    names: list[str] = []

    def call(*given: Any) -> Any:
        results = model(ends.packed(given), training=False)
        names[:] = ends.output_names(results)
        return tf.nest.flatten(results)

    specs = [tf.TensorSpec(each.shape, each.dtype, _node_name(each.name)) for each in inputs]
    function = tf.function(call, autograph=has_own_code).get_concrete_function(*specs)
    graph_def = function.graph.as_graph_def(add_shapes=True)
    variables = _replace_captures(graph_def, function, model)
    if len(function.outputs) != len(names):
        raise ConversionError("An output of the model is sparse or ragged, which ONNX lacks.", "Save a dense one.")
    traced = Trace(
        graph_def.SerializeToString(),
        {each.name: tensor.name for each, tensor in zip(inputs, function.inputs)},
        {name: tensor.name for name, tensor in zip(names, function.outputs)},
        {name: np.asarray(variable.numpy()) for name, variable in variables.items()},
    )
    return traced, variables


def _node_name(name: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_./]", "x", name)


def _replace_captures(graph_def: Any, function: Any, model: Any) -> dict[str, Any]:
    """What the function takes from outside is a placeholder. Each becomes a variable, a table or a constant."""
    tf = tensorflow()
    nodes = {node.name: node for node in graph_def.node}
    by_handle = {id(variable.handle): variable for variable in function.variables}
    layers = model._flatten_layers()
    tables = {id(each.lookup_table.resource_handle): each.lookup_table for each in layers if _has_table(each)}
    variables = {}
    for outside, placeholder in function.graph.captures:
        name = placeholder.op.name
        with tf.Graph().as_default() as graph:
            if id(outside) in by_handle:
                variable = variables[name] = by_handle[id(outside)]
                tf.raw_ops.VarHandleOp(dtype=variable.dtype, shape=variable.shape, shared_name=name, name=name)
            elif id(outside) in tables:
                _table(tables[id(outside)], name)
            elif outside.dtype != tf.resource:
                tf.constant(outside.numpy(), outside.dtype, name=name)
        if not graph.get_operations():
            raise ConversionError(f"The model keeps a resource of unknown kind, at '{name}'.", "Export a SavedModel.")
        first, *others = graph.as_graph_def().node
        nodes[name].CopyFrom(first)
        graph_def.node.extend(others)
    return _renamed(graph_def, variables)


def _has_table(layer: Any) -> bool:
    return hasattr(getattr(layer, "lookup_table", None), "resource_handle")


def _table(table: Any, name: str) -> None:
    tf = tensorflow()
    with tf.__internal__.eager_context.eager_mode():
        keys, values = (part.numpy() for part in table.export())
    handle = tf.raw_ops.HashTableV2(
        key_dtype=table.key_dtype, value_dtype=table.value_dtype, shared_name=name, name=name
    )
    keys = tf.constant(keys, table.key_dtype, name=f"{name}/given_keys")
    values = tf.constant(values, table.value_dtype, name=f"{name}/given_values")
    tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values, name=f"{name}/fill")


def _renamed(graph_def: Any, variables: dict[str, Any]) -> dict[str, Any]:
    """A variable's own name outlasts the next version of Keras, as the name of its first use may not."""
    taken = [node.name for node in graph_def.node if node.name not in variables]
    wishes = [_node_name(variable.name.removesuffix(":0")) for variable in variables.values()]
    used = set(taken)
    new = dict(zip(variables, distinct(f"{wish}/variable" if wish in used else wish for wish in wishes)))
    for node in graph_def.node:
        node.name = new.get(node.name, node.name)
        node.input[:] = [new.get(source, source) for source in node.input]
    return {new[name]: variable for name, variable in variables.items()}
