"""Ops that replace some elements of a tensor. Indexed writes to variables are spelled with them."""

from __future__ import annotations

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.layout import strided_slice
from rewriter._front.tensorflow.translate.nodes import translates
from rewriter._ir import build, ops
from rewriter._ir.value import Value

_COMBINATIONS = {
    "TensorScatterUpdate": None,
    "TensorScatterAdd": "add",
    "TensorScatterSub": "add",
    "TensorScatterMul": "mul",  # TensorFlow has this one only for variables
    "TensorScatterMin": "min",
    "TensorScatterMax": "max",
}


@translates(*_COMBINATIONS)
def _scatter(node: Node, table: Value, coordinates: Value, values: Value) -> Value:
    if node.op == "TensorScatterSub":
        values = build.apply(ops.Neg, values)
    if values.rank in (0, None):  # one number for every place
        values = _spread(values, build.apply(ops.GatherNd, table, coordinates))
    return build.apply(ops.Scatter, table, coordinates, values, combine=_COMBINATIONS[node.op])


@translates("TensorStridedSliceUpdate")
def _update_slice(node: Node, table: Value, begin: Value, end: Value, strides: Value, values: Value) -> Value | None:
    """The same slice of the elements' own numbers tells where the values go."""
    shape = build.apply(ops.Shape, table)
    flat = build.reshape(table, (-1,))
    numbered = build.apply(ops.Reshape, build.arange(table.graph, flat.dims[0]), shape)
    places = strided_slice(node, numbered, begin, end, strides)
    if places is None:
        return None
    changed = build.apply(ops.Scatter, flat, build.expand_dims(places, -1), _spread(values, places), combine=None)
    return build.apply(ops.Reshape, changed, shape)


def _spread(values: Value, like: Value) -> Value:
    return build.apply(ops.BroadcastTo, values, build.apply(ops.Shape, like))


@translates("SparseToDense")
def _to_dense(node: Node, coordinates: Value, shape: Value, values: Value, default: Value) -> Value | None:
    if coordinates.rank != 2 or default.dtype == object:
        return None
    table = build.apply(ops.Fill, shape, default)
    if values.rank != 1:
        values = _spread(values, build.take(coordinates, 1, 0))
    return build.apply(ops.Scatter, table, coordinates, values, combine=None)
