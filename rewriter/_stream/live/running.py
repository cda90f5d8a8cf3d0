"""Ops over all steps. Each carries its result so far."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.definition import Fate
from rewriter._ir.value import BOOL, DType, Value
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.framewise import fate_of_time, operands_for, rows_after, signals_of
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed

# How each reduction joins two results, and the frame that changes none.
_REDUCTIONS: dict[type[ops.Op], tuple[type[ops.Op], Callable[[DType], Any]]] = {
    ops.Sum: (ops.Add, lambda dtype: 0),
    ops.Prod: (ops.Mul, lambda dtype: 1),
    ops.Max: (ops.Maximum, lambda dtype: -math.inf if dtype.kind == "f" else np.iinfo(dtype).min),
    ops.Min: (ops.Minimum, lambda dtype: math.inf if dtype.kind == "f" else np.iinfo(dtype).max),
    ops.Any: (ops.LogicalOr, lambda dtype: False),
    ops.All: (ops.LogicalAnd, lambda dtype: True),
}
_LOWEST_SCORE = -1e30  # unlike minus infinity, it can be taken from itself


def reduced(streamed: Streamed, op: ops.Op) -> Value:
    clock, axes = streamed.clock, op.attrs["axes"]
    signal = clock.sink(streamed.signal(op.x))
    if op.value.op is ops.Mean:
        counts = apply(ops.Maximum, clock.count_so_far(signal), 1)
        count = clock.spread(build.cast(counts, op.x.dtype), len(op.x.dims), signal.rows)
        quotient = ops.Div if op.x.holds("f") else ops.TruncateDiv
        result = apply(quotient, _over_time(clock, signal, ops.Sum), count)
    else:
        result = _over_time(clock, signal, op.value.op)
    result = build.reduce(op.value.op, result, [axis for axis in axes if axis != signal.axis], keep_dims=True)
    for axis in () if op.attrs["keep_dims"] else reversed(axes):
        result = build.squeeze(result, axis)
    return result


def _over_time(clock: Clock, signal: Signal, reduction: type[ops.Op]) -> Value:
    """It keeps the axis."""
    if signal.merged or reduction is not ops.Sum:
        signal.check_plain()
    assert signal.chunk.dtype is not None
    join, neutral = _REDUCTIONS[reduction][0], _REDUCTIONS[reduction][1](signal.chunk.dtype)
    part = build.reduce(reduction, clock.padded(signal, neutral, True, True).chunk, [signal.axis], keep_dims=True)
    return _joined(clock, part, join, neutral, signal.rows, signal)


def _joined(clock: Clock, part: Value, join: type[ops.Op], neutral: Any, rows: int | None, shares: Signal) -> Value:
    state = clock.state("total", part.dims, part.dtype, neutral, rows)
    total = clock.hand_on(state, apply(join, state * shares.keep if shares.keep else state, part))
    return total * shares.scale if shares.scale else total


def summed_product(streamed: Streamed, op: ops.Op) -> Value:
    """A product that sums over the steps, as of attention weights and their values."""
    clock, signals = streamed.clock, signals_of(streamed, op)
    fates = {fate_of_time(op, position, signal) for position, signal in signals.items()}
    shares = [signal for signal in signals.values() if signal.scale]
    if len(fates) > 1 or len(shares) > 1:
        raise NotStreamableError("uses the whole sequence in each frame")
    if len(signals) < len(op.inputs) and not any(x.fill is not None for x in op.inputs):
        raise NotStreamableError("has weights for each step")
    level = clock.levelled([*map(clock.sink, signals.values())])
    signals = {position: clock.padded(signal, 0, True, True) for position, signal in zip(signals, level)}
    part = op.remade(*operands_for(streamed, op, signals, fates.pop()))
    position = next((position for position, signal in signals.items() if signal.scale), min(signals))
    scale, keep = (x and _in_the_result(op, position, x) for x in (signals[position].scale, signals[position].keep))
    return _joined(clock, part, ops.Add, 0, rows_after(op, signals), replace(signals[position], scale=scale, keep=keep))


def _in_the_result(op: ops.Op, position: int, factor: Value) -> Value:
    """A factor of an operand, with its axes where the product has them."""
    rank = len(op.inputs[position].dims)
    places = [to if fate is Fate.KEPT else None for fate, to in op.fates(position)]
    while len(factor.dims) < rank:
        factor = build.expand_dims(factor, 0)
    for axis in reversed(range(rank)):
        if places[axis] is None and factor.dims[axis] != 1:
            raise NotStreamableError("uses the whole sequence in each frame")
        factor = build.squeeze(factor, axis) if places[axis] is None else factor
    kept = [place for place in places if place is not None]
    factor = build.transpose(factor, np.argsort(kept).tolist())
    for axis in (axis for axis in range(len(op.value.dims)) if axis not in kept):
        factor = build.expand_dims(factor, axis)
    return factor


def softmax(streamed: Streamed, op: ops.Op) -> Signal:
    """Each score is taken relative to the highest so far. When that rises, all that was summed before shrinks."""
    clock = streamed.clock
    signal = clock.padded(clock.sink(streamed.signal(op.x)), -math.inf, True, True)
    signal.check_plain()
    highest = build.reduce(ops.Max, signal.chunk, [signal.axis], keep_dims=True)
    before = clock.state("total", highest.dims, highest.dtype, _LOWEST_SCORE, signal.rows)
    highest = clock.hand_on(before, apply(ops.Maximum, before, highest))
    weights, keep = (apply(ops.Exp, x - highest) for x in (signal.chunk, before))
    shares = replace(signal, chunk=weights, before=0, after=0, keep=keep)
    total = _over_time(clock, shares, ops.Sum)
    return replace(shares, scale=apply(ops.Reciprocal, apply(ops.Maximum, total, 1)))  # 1 or more, if any frame is real


def accumulated(streamed: Streamed, op: ops.Cumsum) -> Signal:
    if op.reverse:
        raise NotStreamableError("runs backward in time")
    clock, signal = streamed.clock, streamed.signal(op.x)
    signal.check_plain()
    signal = clock.padded(clock.begun(signal), 0, True, False)
    part = build.reduce(ops.Sum, signal.chunk, [signal.axis], keep_dims=True)
    state = clock.state("total", part.dims, part.dtype, 0, signal.rows)
    clock.hand_on(state, state + part)
    return signal.holding(op.remade(signal.chunk, op.inputs[1]) + state)


def last_frame(streamed: Streamed, value: Value) -> Value:
    """The latest real one. It keeps the axis."""
    clock, signal = streamed.clock, streamed.signal(value)
    if value in streamed.final_outputs:
        return build.expand_dims(streamed.final_outputs[value], 0)
    signal.check_plain()
    signal = clock.sink(signal)
    if clock.is_real(signal) is None:
        return build.narrow(signal.chunk, signal.axis, -1, None)
    last = build.expand_dims(clock.count_so_far(signal) + (signal.delay - 1), 1)
    is_last = clock.placed(apply(ops.Equal, clock.numbers(signal), last), signal)
    reduction = ops.Any if value.dtype == BOOL else ops.Sum
    frame = build.reduce(reduction, apply(ops.Where, is_last, signal.chunk, 0), [signal.axis], keep_dims=True)
    state = clock.state("last", frame.dims, frame.dtype, 0, signal.rows)
    return clock.hand_on(state, apply(ops.Where, build.reduce(ops.Any, is_last, [signal.axis], True), frame, state))


def first_frame(streamed: Streamed, op: ops.Op) -> Value:
    """It comes with the first call, and so serves every frame. It keeps the axis."""
    clock, signal = streamed.clock, streamed.signal(op.x)
    signal.check_plain()
    if signal.delay or signal.history:
        raise NotStreamableError("picks a step that has not come with the first chunk")
    frame = build.narrow(signal.chunk, signal.axis, 0, 1)
    state = clock.state("first", frame.dims, frame.dtype, 0, signal.rows)
    streamed.steady.add(op.value)
    return clock.hand_on(state, clock.at_the_first_call(frame, state, signal.rows))
