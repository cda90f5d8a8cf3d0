"""A placeholder that holds several states, which views cut out of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rewriter._fold.chains import VIEWS
from rewriter._ir import build, ops, walk
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value


def row_axis(part: Value) -> int | None:
    """Which axis of a placeholder is the batch axis of a state that is cut from it."""
    axis = 0
    while part.op in VIEWS:
        sources = [own for position, own, fate in part.definition.flows() if not position and fate.to == axis]
        if not sources:
            return None
        axis, part = sources[0], part.inputs[0]
    return axis


def packed_like(placeholder: Value, finals: Mapping[Value, Value]) -> Value | None:
    """The final states, packed as the placeholder packs the initial ones."""
    views = walk.ordered(finals, lambda value: value.inputs[:1] if value.op in VIEWS else ())
    packed: dict[Value, Value | None] = {}
    for whole in reversed(views):
        parts = [(view, packed[view]) for view in views if view.op in VIEWS and view.inputs[0] is whole]
        complete = [(view, new) for view, new in parts if new is not None]
        packed[whole] = finals.get(whole) or (_inverse(whole, complete) if len(complete) == len(parts) else None)
    return packed[placeholder]


def _inverse(whole: Value, parts: Sequence[tuple[Value, Value]]) -> Value | None:
    view, new = parts[0]
    if whole.shape is None or len({(part.op, part.attrs.get("axis")) for part, _ in parts}) > 1:
        return None
    if view.op in (ops.Take, ops.Narrow):
        axis, key = view.attrs["axis"], "index" if view.op is ops.Take else "start"
        ordered = sorted(parts, key=lambda part: part[0].attrs[key])
        ends = [part.attrs.get("stop", part.attrs[key] + 1) for part, _ in ordered]
        if [*(part.attrs[key] for part, _ in ordered), fixed(whole.size(axis))] != [0, *ends]:
            return None
        return (build.stack if view.op is ops.Take else build.concat)([new for _, new in ordered], axis)
    if len(parts) > 1:
        return None
    if view.op is ops.Transpose:
        return build.transpose(new, [view.attrs["perm"].index(axis) for axis in range(len(whole.shape))])
    return build.reshape(new, whole.shape)
