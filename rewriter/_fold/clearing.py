"""A state that the graph clears in some rows before its layer starts from it, as where an episode begins."""

from __future__ import annotations

from rewriter._fold.chains import VIEWS, viewed
from rewriter._ir import ops, walk
from rewriter._ir.sizes import may_equal
from rewriter._ir.value import Value

_MOST_OPS = 16  # between the input and the layer


def before_clearing(initial: Value) -> Value | None:
    """The input, or the part of one, that a layer starts from if nothing is cleared."""
    if viewed(initial).op is ops.Input:
        return initial
    path = [initial]
    while len(path) < _MOST_OPS and (operand := _state_operand(path[-1])):
        path.append(operand)
    if path[-1].op is not ops.Input:
        return None
    start = path.pop()
    for value in reversed(path):
        if value.op in VIEWS:
            start = walk.rebuilt(value, [start, *value.inputs[1:]])
    return start


def uncleared(state: Value | None) -> Value | None:
    """What a step takes over from the one before it, where that is cleared in between."""
    return _state_operand(state) or state if state and state.op not in VIEWS else state


def _state_operand(value: Value) -> Value | None:
    if value.op in VIEWS:
        return value.inputs[0]
    if value.op in (ops.Where, ops.Choose):
        kept = [side for side in value.inputs[1:] if not _is_stored(side)]
    elif value.op is ops.Mul and not any(factor.is_constant for factor in value.inputs):
        kept = [factor for factor in value.inputs if not _is_a_mask(factor)]
    else:
        return None
    is_whole = len(kept) == 1 and None not in (kept[0].shape, value.shape) and may_equal(kept[0].dims, value.dims)
    return kept[0] if is_whole else None


def _is_stored(value: Value) -> bool:
    return value.is_constant or (value.op in (ops.BroadcastTo, ops.Tile) and value.inputs[0].is_constant)


def _is_a_mask(factor: Value) -> bool:
    """One number for each row."""
    factor = walk.beneath(factor, (ops.BroadcastTo, ops.Tile))
    return factor.shape == () or factor.size(-1) == 1
