"""Inputs that are computed from the step's own state. A pattern's x matches any value, so it matches these too."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._ir.value import Value
from rewriter._language.equations import OldState
from rewriter._match.matcher import Match

_REACH = 200  # values that are searched. Scheduling finds the feedback that takes a longer way.


def has_feedback(match: Match) -> bool:
    return _reads_state(match, {p.source for weights in match.weights.values() for p in weights.inputs})


def hides_state(match: Match) -> bool:
    """Whether a term that is said to read x alone gets the state through it, as `affine(x)` does from [x, h].

    What another term reads beside the state is the true x, although it may be fed back, as in a decoder.
    """
    alone: set[Value] = set()
    beside_state: set[Value] = set()
    for weights in match.weights.values():
        (beside_state if weights.recurrent else alone).update(product.source for product in weights.inputs)
    return _reads_state(match, alone - beside_state)


def _reads_state(match: Match, inputs: Collection[Value]) -> bool:
    # A constant state tells nothing, since all layers may start from the same one.
    states = {value for term, value in match.values.items() if isinstance(term, OldState) and not value.is_constant}
    if not states:
        return False
    oldest = min(state.index for state in states)
    reached, seen = sorted(inputs, key=lambda value: value.index), set(inputs)
    for value in reached:
        if value in states:
            return True
        if len(reached) < _REACH:
            fresh = [operand for operand in value.inputs if operand.index >= oldest and operand not in seen]
            seen.update(fresh)
            reached += fresh
    return False
