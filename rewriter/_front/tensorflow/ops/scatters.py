"""Ops that replace some elements of a tensor. Indexed writes to variables are spelled with them."""

from __future__ import annotations

import numpy as np

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, ops
from rewriter._ir.value import INT32, Value
from rewriter._lower.common.layout import scattered_into_zeros, spread, strided_slice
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
        values = -values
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


@translates("ScatterNd")
def _scatter_into_zeros(node: Node, coordinates: Value, values: Value, shape: Value) -> Value:
    return scattered_into_zeros(coordinates, values, shape)


@translates("UnsortedSegmentSum", "SegmentSum", "SegmentMean")
def _by_segment(node: Node, rows: Value, segments: Value, count: Value | None = None) -> Value | None:
    """Rows of a negative segment are dropped. They go to a spare one, which is cut off."""
    if rows.rank is None or segments.rank is None:
        return None
    segments = build.cast(segments, INT32)
    count = build.cast(count, INT32) if count else build.reduce(ops.Max, segments, [0]) + 1
    places = build.apply(ops.Where, build.apply(ops.Less, segments, 0), count, segments)
    others = [build.size_value(rows.graph, size) for size in rows.dims[segments.rank :]]

    def summed(values: Value) -> Value:
        shape = build.stack([count + 1, *others])
        return build.narrow(scattered_into_zeros(build.expand_dims(places, -1), values, shape), 0, 0, -1)

    if node.op != "SegmentMean":
        return summed(rows)
    counts = build.apply(ops.Maximum, summed(build.full(rows.graph, rows.dims, 1, rows.dtype)), 1)
    return build.apply(ops.Div if np.issubdtype(rows.dtype, np.floating) else ops.TruncateDiv, summed(rows), counts)
