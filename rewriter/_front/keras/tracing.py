"""One call of a live model at inference, as a graph that stands alone."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._front.keras.ends import Ends, KerasInput, distinct
from rewriter._front.keras.past.patches import Patches
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array

_HOME = {2: "backend", 3: "backend.tensorflow.rnn"}


class Trace(NamedTuple):
    graph_def: bytes
    inputs: dict[str, str]  # the tensor, by the model's name for it
    outputs: dict[str, str]
    variables: dict[str, Array]  # by node
    layers: dict[str, str]  # the tensor of each layer that was asked for


def trace(model: Any, ends: Ends, inputs: Sequence[KerasInput], has_own_code: bool) -> tuple[Trace, dict[str, Any]]:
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
        {},
    )
    return traced, variables


def results_of_layers(patches: Patches, model: Any, names: Collection[str]) -> dict[str, str]:
    """It fills as the model is traced. Of several calls or results, a layer gives the first."""
    found: dict[str, str] = {}

    def call(name: str, original: Any, *arguments: Any, **keywords: Any) -> Any:
        results = original(*arguments, **keywords)
        found.setdefault(name, tensorflow().nest.flatten(results)[0].name)
        return results

    for layer in (layer for layer in model.layers if layer.name in names):
        patches.around(layer, "call", functools.partial(call, layer.name))
    return found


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


def loop_unrolled_layers(patches: Patches, generation: int) -> None:
    """`unroll=True` only asks for speed in training. The layer is traced as a loop, which is the same at any length."""
    tf = tensorflow()

    def rnn(original: Any, *arguments: Any, **options: Any) -> Any:
        looped = options | {"unroll": False}
        mask: Any = options.get("mask")
        zeroes_backwards = mask is not None and options.get("zero_output_for_mask") and options.get("go_backwards")
        if not (options.get("unroll") and zeroes_backwards):
            return original(*arguments, **looped)
        # Here the two differ: unrolled, Keras sets the results to zero by a mask that it has not reversed.
        last, outputs, states = original(*arguments, **looped | {"zero_output_for_mask": False})

        def zeroed(x: Any, is_live: Any) -> Any:
            is_live = tf.cast(is_live, tf.bool)[(..., *[None] * (x.shape.rank - is_live.shape.rank))]
            return tf.where(is_live, x, tf.zeros_like(x))

        last = zeroed(last, mask[0] if options.get("time_major") else mask[:, 0])
        return last, zeroed(outputs, mask) if options.get("return_all_outputs", True) else outputs, states

    patches.around(patches.inner(_HOME[generation]), "rnn", rnn)


def wrappers_in(model: Any, keras: Any) -> list[Any]:
    found = (layer for layer in model._flatten_layers() if type(layer) is keras.layers.TimeDistributed)
    return [layer for layer in found if not any(getattr(each, "stateful", False) for each in layer._flatten_layers())]


def steps_as_rows(patches: Patches, wrappers: list[Any]) -> None:
    """Keras 3's TimeDistributed is traced with its steps as rows of the batch, which is how Keras 2 computes it.

    Its own trace repeats the layer for each step. At a free length it is also wrong in Keras 3.16, which takes the
    batch size for the length. Keras's own call stays the reference, so the two are compared.
    """
    for wrapper in wrappers:
        is_dense = type(wrapper.layer) is patches.keras.layers.Dense
        patches.set(wrapper, "call", functools.partial(_call_on_rows, wrapper.layer, is_dense))


def _call_on_rows(layer: Any, takes_any_rank: bool, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    tf = tensorflow()
    if takes_any_rank:
        return layer.call(inputs)

    def sizes(x: Any) -> list[Any]:
        return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]

    def as_rows(x: Any) -> Any:
        return tf.reshape(x, [-1, *sizes(x)[2:]])

    given = {"training": training} if layer._call_has_training_arg else {}
    if mask is not None and layer._call_has_mask_arg:
        given["mask"] = as_rows(mask)
    rows = layer.call(as_rows(inputs), **given)
    return tf.reshape(rows, [*sizes(inputs)[:2], *sizes(rows)[1:]])
