"""ONNX's ops that cut, join and rearrange. Its sizes are int64, and ours int32."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rewriter._front.onnx.table import operator
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.loop import UNBOUNDED
from rewriter._ir.ops.indexing import END
from rewriter._ir.shapes import broadcast, sizes_in
from rewriter._ir.sizes import Free, fixed, product
from rewriter._ir.value import INT32, INT64, Value
from rewriter._lower.common import layout
from rewriter._lower.common.registry import integers

Attrs: TypeAlias = Mapping[str, Any]

_LARGEST_FACTOR = 1 << 24
_MOVES = (ops.Concat, ops.Stack, ops.ExpandDims, ops.Squeeze, ops.Take, ops.Narrow, ops.Reshape)
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.TruncateDiv, *_MOVES)


def small(x: Value) -> Value:
    """As int32. Arithmetic on sizes is done in that type too, so that it is known for what it is."""
    if x.const is not None:
        return x.graph.const(x.const.clip(-UNBOUNDED, UNBOUNDED), INT32)
    if x.op in _ARITHMETIC and x.dtype == INT64 and x.rank in (0, 1) and x.sizes is None and _is_of_sizes(x, 8):
        return x.definition.remade(*map(small, x.inputs))
    return build.cast(x, INT32)


def _is_of_sizes(x: Value, depth: int) -> bool:
    """So int32 holds it. Data that was cast from int32 may well outgrow that."""
    if x.const is not None:
        return bool(abs(x.const.astype(float)).max(initial=0) < _LARGEST_FACTOR)
    is_a_count = x.dtype == INT32 and x.op in (ops.Measure, ops.Shape, ops.Dim, ops.Carried, ops.Iteration)
    if is_a_count or x.sizes is not None:
        return True
    is_whole = x.op in (*_ARITHMETIC, ops.Cast, ops.Maximum, ops.Minimum) and np.dtype(x.dtype).kind == "i"
    return depth > 0 and is_whole and all(_is_of_sizes(each, depth - 1) for each in x.inputs)


def _are_sizes(values: Sequence[Value]) -> bool:
    return all(_is_of_sizes(x, 8) for x in values)


def _indices(x: Value) -> Value:
    is_small = x.const is not None or (x.op is ops.Cast and x.inputs[0].dtype == INT32)
    return small(x) if is_small or _is_of_sizes(x, 8) else x


@operator("Shape")
def _shape(attrs: Attrs, x: Value) -> Value:
    return build.cast(apply(ops.Shape, x), INT64)


@operator("Reshape")
def _reshape(attrs: Attrs, x: Value, shape: Value) -> Value | None:
    """A size of 0 stands for the operand's own."""
    may_hold_a_zero, shape = not attrs.get("allowzero") and not _is_of_sizes(shape, 8), small(shape)
    sizes = sizes_in(shape)
    if sizes is None or (None in sizes and may_hold_a_zero):
        return None
    if 0 in sizes and not attrs.get("allowzero"):
        own = apply(ops.Shape, x)
        shape = build.stack([build.take(own if size == 0 else shape, 0, axis) for axis, size in enumerate(sizes)])
    return apply(ops.Reshape, x, shape)


@operator("Flatten")
def _flatten(attrs: Attrs, x: Value) -> Value | None:
    if x.rank is None:
        return None
    axis = attrs.get("axis", 1)
    return build.reshape(x, (product(x.dims[:axis]), product(x.dims[axis:])))


@operator("Transpose")
def _transpose(attrs: Attrs, x: Value) -> Value | None:
    perm = attrs.get("perm") or list(reversed(range(x.rank or 0)))
    return build.transpose(build.with_rank(x, len(perm)), perm) if perm else None


@operator("Concat")
def _concat(attrs: Attrs, *parts: Value) -> Value | None:
    if parts[0].dtype == INT64 and parts[0].rank == 1 and _are_sizes(parts):
        return build.cast(build.concat([*map(small, parts)], 0), INT64)
    is_large = any(x.dtype == INT64 and x.rank == 1 and x.const is not None and not _is_of_sizes(x, 0) for x in parts)
    if is_large and any(x.sizes for x in parts):
        return None  # sizes are int32 here
    return layout.concat(*parts, axis=attrs["axis"])


@operator("Squeeze")
def _squeeze(attrs: Attrs, x: Value, axes: Value | None = None) -> Value | None:
    listed = integers(axes) if axes else []
    return None if listed is None else layout.squeezed(x, axes=listed)


@operator("Unsqueeze")
def _unsqueeze(attrs: Attrs, x: Value, axes: Value) -> Value | None:
    listed = integers(axes)
    if listed is None or (x.rank is None and min(listed) < 0):
        return None
    for axis in sorted(axis if axis >= 0 else axis + len(x.dims) + len(listed) for axis in listed):
        x = build.expand_dims(x, axis)
    return x


@operator("Split")
def _split(attrs: Attrs, x: Value, lengths: Value | None = None) -> list[Value] | None:
    count, axis = len(attrs["results"]), x.graph.const(attrs.get("axis", 0), INT32)
    whole = fixed(x.size(attrs.get("axis", 0)))
    if lengths:
        return layout.split_by_sizes(x, small(lengths), axis, count=count)
    return layout.split(axis, x, count=count) if whole and not whole % count else None


@operator("Slice")
def _slice(
    attrs: Attrs, x: Value, starts: Value, stops: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    count = fixed(starts.size(0))
    along = integers(axes) if axes else range(count or 0)
    strides = integers(steps) if steps else [1] * (count or 0)
    if count is None or along is None or strides is None or x.rank is None:
        return None
    for k, (axis, step) in enumerate(zip(along, strides)):
        start, stop = (build.take(_indices(vector), 0, k) for vector in (starts, stops))
        if step < 0 and (start.scalar != -1 or stop.scalar is None or stop.scalar >= UNBOUNDED):  # unlike in Python
            return None
        if abs(stop.scalar or 0) >= UNBOUNDED:
            stop = x.graph.const(END if stop.scalar > 0 else -END, INT64)
        x = apply(ops.Span, x, start, stop, small(x.graph.const(step, INT64)), axis=build.from_front(axis, x.rank))
    return x


@operator("Gather")
def _gather(attrs: Attrs, table: Value, indices: Value) -> Value | None:
    return layout.gather(table, _indices(indices), attrs.get("axis", 0))


@operator("Expand")
def _expand(attrs: Attrs, x: Value, shape: Value) -> Value | None:
    """Unlike a broadcast to a shape, it keeps a size for which 1 is given."""
    shape = small(shape)
    sizes = sizes_in(shape)
    if x.shape is None or sizes is None:
        return None
    if all(size == 1 for size in x.dims) and len(x.dims) <= len(sizes):
        return apply(ops.BroadcastTo, x, shape)
    known = [size for size in sizes if size is not None]
    both = broadcast([x.shape, tuple(known)]) if len(known) == len(sizes) else None
    settled = [size for size in both or () if isinstance(size, int | Free)]
    return build.broadcast_to(x, settled) if both is not None and len(settled) == len(both) else None


@operator("ConstantOfShape")
def _filled(attrs: Attrs, shape: Value) -> Value:
    return apply(ops.Fill, small(shape), shape.graph.const(attrs.get("value", np.zeros(1, np.float32)).reshape(())))


@operator("Tile")
def _tile(attrs: Attrs, x: Value, times: Value) -> Value:
    return apply(ops.Tile, x, small(times))


@operator("Range")
def _range(attrs: Attrs, *bounds: Value) -> Value | None:
    if any(bound.shape != () for bound in bounds):
        return None
    is_of_sizes = bounds[0].dtype == INT64 and _are_sizes(bounds)
    return build.cast(apply(ops.Range, *(map(small, bounds) if is_of_sizes else bounds)), bounds[0].dtype)


@operator("Pad")
def _pad(attrs: Attrs, x: Value, pads: Value, filler: Value | None = None, axes: Value | None = None) -> Value | None:
    mode = attrs.get("mode", b"constant")
    if mode not in (b"constant", b"reflect") or pads.const is None or axes or pads.const.min(initial=0) < 0:
        return None
    margins = x.graph.const(pads.const.reshape(2, -1).T, INT32)
    if mode == b"reflect":
        return apply(ops.MirrorPad, x, margins, mode=b"REFLECT")
    if filler and filler.fill != 0:
        return apply(ops.PadV2, x, margins, build.reshape(filler, ()))
    return apply(ops.Pad, x, margins)


@operator("ReverseSequence")
def _reversed_rows(attrs: Attrs, x: Value, lengths: Value) -> Value:
    time, rows = attrs.get("time_axis", 0), attrs.get("batch_axis", 1)
    return apply(ops.ReverseSequence, x, small(lengths), seq_dim=time, batch_dim=rows)
