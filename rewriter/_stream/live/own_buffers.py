"""A source that streams already keeps its last frames in a state, and puts them in front of each call's."""

from __future__ import annotations

from dataclasses import replace

from rewriter._base.timing import then
from rewriter._ir import build, ops
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._stream.live.signal import Signal
from rewriter._stream.live.streamed import Streamed


def behind_its_buffer(streamed: Streamed, op: ops.Concat) -> Signal | None:
    """If the op is concat(state, x), or concat(state[n:], x), and the state goes on to hold the last frames of both."""
    front, signal = op.x, streamed.signal_or_none(op.inputs[-1])
    state = front.inputs[0] if _is_the_end_of_its_operand(front, op.axis) else front
    if len(op.inputs) != 2 or signal is None or signal.delay or signal.history or state not in streamed.own_states:
        return None
    size, history, following = fixed(state.dims[op.axis]), fixed(front.dims[op.axis]), streamed.own_states[state]
    whole = following.inputs[0] if _is_the_end_of_its_operand(following, op.axis) else following
    if not size or not history or following.dims[op.axis] != size or whole not in (op.value, op.inputs[1]):
        return None
    streamed.next_buffers[state] = build.narrow(op.remade(state, signal.chunk), op.axis, -size, None)
    length = then(signal.known_length, plus=history)
    return replace(signal.holding(op.remade(front, signal.chunk)), delay=-history, length=length, history=history)


def _is_the_end_of_its_operand(value: Value, axis: int) -> bool:
    is_a_cut = value.op is ops.Narrow and value.attrs["axis"] == axis
    return is_a_cut and value.attrs["stop"] in (None, value.inputs[0].dims[axis])
