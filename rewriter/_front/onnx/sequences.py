"""ONNX's sequences as our lists, so that the steps which they hold can fold."""

from __future__ import annotations

import onnx

from rewriter._base.onnx_terms import all_nodes
from rewriter._front.onnx.layout import Attrs, small
from rewriter._front.onnx.table import operator
from rewriter._front.onnx.types import numpy_type
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT32, INT64, Value
from rewriter._lower.lists import as_tensor, full_list, length_of, stacked, written_so_far

_UNEVEN = "the items that were appended to its sequence may differ in shape"


def are_sequences_lists(graph: onnx.GraphProto) -> bool:
    """Whether the rules here know each op that takes a sequence. If not, all such ops pass through."""
    for node in all_nodes(graph.node):
        inserts_inside = node.op_type == "SequenceInsert" and any(node.input[2:])
        if inserts_inside or node.op_type in ("SequenceConstruct", "SequenceErase", "Optional"):
            return False
    return True


@operator("new list", "SequenceEmpty", any_type=True)
def _empty(attrs: Attrs, size: Value | None = None) -> Value | None:
    """`graphs.py` adds the size where a list is wanted."""
    if size is None:
        return None
    holds = attrs.get("holds") or numpy_type(attrs.get("dtype", 1))
    return apply(ops.EmptyList, size, size.graph.const(-1, INT32), holds=holds)


@operator("SequenceInsert", any_type=True)
def _appended(attrs: Attrs, items: Value, item: Value, place: Value | None = None) -> Value | None:
    """At the end, which in a loop is its step."""
    return None if _has_passed(items) else apply(ops.ListSet, items, place or length_of(items), item)


@operator("stack", any_type=True)
def _stacked(attrs: Attrs, items: Value) -> Value:
    return as_tensor(items, attrs["holds"], items.graph.const(-1, INT32))


@operator("ConcatFromSequence", any_type=True)
def _joined(attrs: Attrs, items: Value) -> Value | None:
    if _has_passed(items):
        return None
    if (known := written_so_far(items)) and known[1]:
        return (build.stack if attrs.get("new_axis") else build.concat)(known[1], attrs["axis"])
    rows = as_tensor(items, attrs["results"][0][0], items.graph.const(-1, INT32))
    if rows.rank is None:
        raise ValueError(_UNEVEN)
    if attrs.get("new_axis"):
        return build.move_axis(rows, 0, build.from_front(attrs["axis"], rows.rank))
    axis = build.from_front(attrs["axis"], rows.rank - 1)
    count, *sizes = rows.dims
    if fixed(sizes[axis]) is None:
        raise ValueError(_UNEVEN)
    return build.reshape(build.move_axis(rows, 0, axis), (*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]))


@operator("SplitToSequence", any_type=True)
def _steps(attrs: Attrs, x: Value, lengths: Value | None = None) -> Value | None:
    if not attrs["has_lists"] or x.rank is None or (lengths and lengths.fill != 1):
        return None
    axis = build.from_front(attrs.get("axis", 0), x.rank)
    rows = build.move_axis(x, axis, 0)
    keeps_the_axis = attrs.get("keepdims", 1) or (lengths and lengths.rank)
    return full_list(build.expand_dims(rows, axis + 1) if keeps_the_axis else rows)


@operator("SequenceAt", any_type=True)
def _item(attrs: Attrs, items: Value, place: Value) -> Value | None:
    if _has_passed(items):
        return None
    if place.scalar is not None and (known := written_so_far(items)):
        return known[1][place.scalar]
    if (rows := stacked(items)) is None:
        raise ValueError(_UNEVEN)
    return build.pick(rows, 0, small(build.reshape(place, ())))


@operator("SequenceLength", any_type=True)
def _item_count(attrs: Attrs, items: Value) -> Value | None:
    return None if _has_passed(items) else build.cast(length_of(items), INT64)


def _has_passed(items: Value) -> bool:
    return isinstance(items.definition, ops.Foreign)
