"""Comparisons, selections and conditionals, so that every mask has one form."""

from __future__ import annotations

from rewriter._ir import build, ops
from rewriter._ir.simplify.registry import rule
from rewriter._ir.sizes import absorbs_shape
from rewriter._ir.value import Value


@rule(ops.Greater, ops.GreaterEqual, ops.LessEqual)
def _as_less(value: Value) -> Value | None:
    left, right = value.inputs
    if value.op is ops.Greater:
        return build.apply(ops.Less, right, left)
    if not left.holds("iu"):  # with NaN, a >= b is not the opposite of a < b
        return None
    operands = (left, right) if value.op is ops.GreaterEqual else (right, left)
    return build.apply(ops.LogicalNot, build.apply(ops.Less, *operands))


@rule(ops.LogicalNot)
def _double_negation(value: Value) -> Value | None:
    return value.inputs[0].inputs[0] if value.inputs[0].op is ops.LogicalNot else None


@rule(ops.ExpandDims)
def _negation_last(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op is not ops.LogicalNot:
        return None
    return build.apply(ops.LogicalNot, value.graph.op(value.op, x.inputs[0], **value.attrs))


@rule(ops.Where, ops.Choose)
def _decided(value: Value) -> Value | None:
    condition, yes, no = value.inputs
    if condition.op is ops.LogicalNot:
        return value.graph.op(value.op, condition.inputs[0], no, yes, **value.attrs)
    if condition.fill is None and yes is not no:
        return None
    chosen = yes if condition.fill else no
    fits = value.op is ops.Choose or all(absorbs_shape(chosen.shape, other.shape) for other in value.inputs)
    return chosen if fits else None


@rule(ops.Where)
def _leave_it_to_broadcasting(value: Value) -> Value | None:
    for position, operand in enumerate(value.inputs):
        if operand.fill is not None and operand.shape != ():
            smaller = value.graph.const(operand.fill, operand.dtype)
        elif operand.op in (ops.Tile, ops.BroadcastTo) and operand.rank == operand.inputs[0].rank is not None:
            smaller = operand.inputs[0]
            if any(a not in (1, b) for a, b in zip(smaller.dims, operand.dims)):
                continue
        else:
            continue
        others = value.inputs[:position] + value.inputs[position + 1 :]
        if any(absorbs_shape(other.shape, operand.shape) for other in others):
            return value.graph.op(ops.Where, *others[:position], smaller, *others[position:])
    return None


@rule(ops.Where)
def _packed_states_apart(value: Value) -> Value | None:
    condition, *sides = value.inputs
    joined = next((side for side in sides if side.op is ops.Concat and side.attrs["axis"] == 1), None)
    if joined is None or value.rank != 2 or condition.rank != 2 or condition.size(1) != 1:
        return None
    spans = build.spans(joined)
    if not spans or not all(side.shape == () or side.size(1) == value.size(1) for side in sides):
        return None
    parts = [[build.narrow(side, 1, *span) if side.shape else side for side in sides] for span in spans]
    return build.concat([build.apply(ops.Where, condition, *pair) for pair in parts], 1)


@rule(ops.Choose)
def _shortcut_of_a_mask(value: Value) -> Value | None:
    """`if t < min(lengths): a else: where(t < lengths, a, b)` is the `where` alone; likewise for max."""
    condition, yes, no = value.inputs
    if condition.op is not ops.Less or condition.inputs[1].op not in (ops.Min, ops.Max):
        return None
    step, extreme = condition.inputs
    shortcut, general, side = (yes, no, 1) if extreme.op is ops.Min else (no, yes, 2)
    if general.op is ops.Concat and general.attrs["axis"] == 1 and (spans := build.spans(general)):
        pairs = [[build.narrow(branch, 1, *span) for branch in (yes, no)] for span in spans]
        parts = []
        if shortcut.size(1) == general.size(1):
            parts = [build.apply(ops.Choose, condition, *pair, **value.attrs) for pair in pairs]
        return general if tuple(parts) == general.inputs else None
    if general.op is not ops.Where or extreme.inputs[0].rank != 1 or step.shape != ():
        return None
    mask = build.by_row(build.apply(ops.Less, step, extreme.inputs[0]), general.rank or 2)
    return general if general.inputs[0] is mask and general.inputs[side].equals(shortcut) else None
