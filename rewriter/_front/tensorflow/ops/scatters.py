"""Ops that replace some elements of a tensor. Indexed writes to variables are spelled with them."""

from __future__ import annotations

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, ops
from rewriter._ir.value import Value
from rewriter._lower.common.layout import spread, strided_slice
from rewriter._source.graph import Node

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
        values = spread(values, build.apply(ops.GatherNd, table, coordinates))
    return build.apply(ops.Scatter, table, coordinates, values, combine=_COMBINATIONS[node.op])


@translates("TensorStridedSliceUpdate")
def _update_slice(node: Node, table: Value, begin: Value, end: Value, strides: Value, values: Value) -> Value | None:
    """The same slice of the elements' own numbers tells where the values go."""
    shape = build.apply(ops.Shape, table)
    flat = build.reshape(table, (-1,))
    numbered = build.apply(ops.Reshape, build.arange(table.graph, flat.dims[0]), shape)
    masks = {key: mask for key, mask in node.attrs.items() if key.endswith("_mask")}
    places = strided_slice(numbered, begin, end, strides, **masks)
    if places is None:
        return None
    changed = build.apply(ops.Scatter, flat, build.expand_dims(places, -1), spread(values, places), combine=None)
    return build.apply(ops.Reshape, changed, shape)
