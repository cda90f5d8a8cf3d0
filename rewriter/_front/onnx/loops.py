"""ONNX's sequences, and the ops that `graphs.py` adds around a loop."""

from __future__ import annotations

from rewriter._front.onnx.layout import Attrs, small
from rewriter._front.onnx.table import operator
from rewriter._front.onnx.types import numpy_type
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.loop import UNBOUNDED
from rewriter._ir.value import INT32, INT64, Value
from rewriter._lower.lists import as_tensor, full_list, length_of, stacked


@operator("scalar")
def _scalar(attrs: Attrs, x: Value) -> Value:
    return x if x.shape == () else build.reshape(x, ())


@operator("count")
def _count(attrs: Attrs, x: Value) -> Value:
    x = _scalar(attrs, x)
    is_small = x.const is not None or x.sizes is not None or (x.op is ops.Cast and x.inputs[0].dtype == INT32)
    return small(x if is_small else apply(ops.Minimum, apply(ops.Maximum, x, 0), UNBOUNDED))


@operator("length")
def _length(attrs: Attrs, x: Value) -> Value:
    return build.take(apply(ops.Shape, x), 0, 0)


@operator("steps first")
def _steps_first(attrs: Attrs, x: Value) -> Value:
    x = build.move_axis(x, build.from_front(attrs["axes"], x.rank), 0) if attrs["axes"] else x
    return build.reverse(x, 0) if attrs["directions"] else x


@operator("steps back")
def _steps_back(attrs: Attrs, x: Value) -> Value:
    x = build.reverse(x, 0) if attrs["directions"] else x
    return build.move_axis(x, 0, build.from_front(attrs["axes"], x.rank)) if attrs["axes"] else x


@operator("new list", "SequenceEmpty", any_type=True)
def _empty(attrs: Attrs, size: Value) -> Value:
    holds = attrs.get("holds") or numpy_type(attrs.get("dtype", 1))
    return apply(ops.EmptyList, size, size.graph.const(-1, INT32), holds=holds)


@operator("SequenceInsert", any_type=True)
def _appended(attrs: Attrs, items: Value, item: Value, place: Value | None = None) -> Value | None:
    """Only at the end, which in a loop is its step."""
    if len(attrs["node"].input if "node" in attrs else ()) > 2:
        return None
    return apply(ops.ListSet, items, place or length_of(items), item)


@operator("stack", "ConcatFromSequence", any_type=True)
def _stacked(attrs: Attrs, items: Value) -> Value | None:
    dtype = attrs["holds"] if "holds" in attrs else attrs["results"][0][0]
    rows = as_tensor(items, dtype, items.graph.const(-1, INT32))
    if attrs["op"] == "stack" or rows.rank is None:
        return rows if attrs["op"] == "stack" else None
    if attrs.get("new_axis"):
        return build.move_axis(rows, 0, build.from_front(attrs["axis"], rows.rank))
    axis = build.from_front(attrs["axis"], rows.rank - 1)
    return build.move_axis(build.squeeze(rows, axis + 1), 0, axis) if rows.dims[axis + 1] == 1 else None


@operator("SplitToSequence", any_type=True)
def _steps(attrs: Attrs, x: Value, lengths: Value | None = None) -> Value | None:
    if x.rank is None or (lengths and lengths.fill != 1):
        return None
    axis = build.from_front(attrs.get("axis", 0), x.rank)
    rows = build.move_axis(x, axis, 0)
    return full_list(build.expand_dims(rows, axis + 1) if lengths or attrs.get("keepdims", 1) else rows)


@operator("SequenceAt", any_type=True)
def _item(attrs: Attrs, items: Value, place: Value) -> Value | None:
    rows = stacked(items)
    return rows and build.pick(rows, 0, small(_scalar(attrs, place)))


@operator("SequenceLength", any_type=True)
def _item_count(attrs: Attrs, items: Value) -> Value:
    return build.cast(length_of(items), INT64)
