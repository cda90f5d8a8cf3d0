"""Ops that treat each frame on its own, and the operands that they make to the length of the signal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rewriter._fold.directions import counts_up
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.definition import Axis, Fate
from rewriter._ir.sizes import Size, with_axis
from rewriter._ir.value import Array, Value
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed

_SCALINGS = (ops.Mul, ops.Div)


def fate_of_time(op: ops.Op, position: int, signal: Signal) -> Axis:
    return next(fate for own, axis, fate in op.flows() if (own, axis) == (position, signal.axis))


def rows_after(op: ops.Op, signals: Mapping[int, Signal]) -> int | None:
    kept = (to for k, axis, (fate, to) in op.flows() if k in signals and signals[k].rows == axis and fate is Fate.KEPT)
    return next(kept, None)


def signals_of(streamed: Streamed, op: ops.Op) -> dict[int, Signal]:
    """By their positions among the operands."""
    return {position: signal for position, x in enumerate(op.inputs) if (signal := streamed.signal_or_none(x))}


def framewise(streamed: Streamed, op: ops.Op) -> Signal:
    signals = signals_of(streamed, op)
    targets = {fate_of_time(op, position, signal).to for position, signal in signals.items()}
    if len(targets) > 1:
        raise NotStreamableError("relates every step to every other")
    [axis], rows = targets, rows_after(op, signals)
    assert axis is not None
    if op.is_movement and list(signals) == [0]:
        return _moved(streamed, op, signals[0], axis, rows)
    if len(signals) > 1 or not next(iter(signals.values())).history:
        signals = dict(zip(signals, streamed.clock.levelled(list(signals.values()))))
    first = next(iter(signals.values()))
    if op.value.op in _SCALINGS and len(signals) == 1:
        factor = op.inputs[1 - min(signals)]
        if factor in streamed.running and factor.size(axis - len(op.value.dims)) in (None, 1):
            return replace(_scaled(streamed, op, min(signals), first), axis=axis, rows=rows)
    shares = [signal for signal in signals.values() if signal.scale]
    is_linear = op.value.op is ops.Mul or (op.value.op is ops.Div and not signals.get(1, first.holding(op.x)).scale)
    if shares and not (len(shares) == 1 and is_linear):
        shares[0].check_plain()
    chunk = op.remade(*operands_for(streamed, op, signals, Axis(Fate.KEPT, axis)))
    merged = first.merged and first.merged._replace(axis=axis)
    return replace((shares or [first])[0].holding(chunk), axis=axis, rows=rows, merged=merged)


def operands_for(streamed: Streamed, op: ops.Op, signals: Mapping[int, Signal], fate: Axis) -> list[Value]:
    """The chunks, and the other operands. One that has an axis of this fate is made for the chunk's frames."""
    like = next(iter(signals.values()))
    meeting = {position: axis for position, axis, met in op.flows() if met == fate}
    operands = []
    for position, x in enumerate(op.inputs):
        if position in signals:
            operands.append(signals[position].chunk)
        elif position in meeting and (x.dims[meeting[position]] != 1 or not op.broadcasts):
            rows = like.rows if x.rank == like.chunk.rank and meeting[position] == like.axis else None
            made = for_the_frames(streamed, x, meeting[position], rows, like)
            shape = with_axis(made.dims, meeting[position], like.steps)
            operands.append(made if op.is_elementwise else build.broadcast_to(made, shape))
        else:
            operands.append(streamed.timeless(x))
    return operands


def _moved(streamed: Streamed, op: ops.Op, signal: Signal, axis: int, rows: int | None) -> Signal:
    """What is known of the frames stays true."""
    others, frame = [*map(streamed.timeless, op.inputs[1:])], with_axis(signal.chunk.dims, signal.axis, 1)
    scale, keep = (x and op.remade(build.broadcast_to(x, frame), *others) for x in (signal.scale, signal.keep))
    chunk, merged = op.remade(signal.chunk, *others), signal.merged and signal.merged._replace(axis=axis)
    return replace(signal, chunk=chunk, axis=axis, rows=rows, merged=merged, scale=scale, keep=keep)


def _scaled(streamed: Streamed, op: ops.Op, position: int, signal: Signal) -> Signal:
    """A factor that depends on all steps, as in exp(x) / sum(exp(x)), waits until the frames are summed."""
    factor = streamed[op.inputs[1 - position]]
    assert isinstance(factor, Value)
    if (op.value.op is ops.Div and position) or op.value.rank != signal.chunk.rank:
        raise NotStreamableError("uses the whole sequence in each frame")
    scale = op.remade(signal.scale or factor.graph.const(1, factor.dtype), factor)
    return replace(signal, scale=scale)


def for_the_frames(streamed: Streamed, value: Value, axis: int, rows: int | None, like: Signal) -> Value:
    """A value that is as long as the signal without being one, such as ones or a range. Its axis may come out as 1."""
    op = value.definition
    streamed[value]  # an earlier cause comes first
    if value.dims[axis] == 1:
        return streamed.timeless(value)
    if value.fill is not None:
        return build.full(value.graph, _with_one_frame(streamed, value, axis), value.fill, value.dtype)
    if value.const is not None and (value.const == value.const.take([0], axis)).all():
        return build.narrow(value, axis, 0, 1)
    if value.const is not None and _counts_from_one(value.const, axis):  # a running count, at fixed sizes
        return _numbered(streamed, value, axis, rows, like, 1)
    if value.op in (ops.BroadcastTo, ops.Tile) and op.x.size(axis - len(value.dims)) in (None, 1):
        return build.broadcast_to(streamed.timeless(op.x), _with_one_frame(streamed, value, axis))
    if counts_up(value) and all(size == 1 for other, size in enumerate(value.dims) if other != axis):
        return _numbered(streamed, value, axis, None, like, 0)
    if value.op is ops.Range and op.inputs[2].scalar == 1 and isinstance(op.x.scalar, int):
        return _numbered(streamed, value, axis, None, like, op.x.scalar)
    if isinstance(op, ops.Cumsum) and op.x.fill is not None and op.fates(0)[axis].fate is Fate.MIXED and not op.reverse:
        counts = _numbered(streamed, value, axis, rows, like, int(not op.exclusive)) * op.x.fill
        return build.broadcast_to(counts, with_axis(_with_one_frame(streamed, value, axis), axis, like.steps))
    sources = {position: own for position, own, fate in op.flows() if fate == Axis(Fate.KEPT, axis)}
    if value.const is not None or not sources:
        raise NotStreamableError("combines the steps with a tensor of fixed length")
    if value.op is ops.Assume:
        return for_the_frames(streamed, op.x, axis, rows, like)
    operands = []
    for position, x in enumerate(op.inputs):
        own_rows = rows if op.is_elementwise and x.rank == value.rank else None
        if position in sources:
            operands.append(for_the_frames(streamed, x, sources[position], own_rows, like))
        else:
            operands.append(streamed.timeless(x))
    return op.remade(*operands)


def _counts_from_one(numbers: Array, axis: int) -> bool:
    return bool((np.moveaxis(numbers, axis, -1) == np.arange(1, numbers.shape[axis] + 1)).all())


def _with_one_frame(streamed: Streamed, value: Value, axis: int) -> tuple[Size, ...]:
    return tuple(map(streamed.size, with_axis(value.dims, axis, 1)))


def _numbered(streamed: Streamed, value: Value, axis: int, rows: int | None, like: Signal, first: int) -> Value:
    like.check_plain()
    numbers = apply(ops.Maximum, streamed.clock.numbers(like) + (first - like.delay), first)
    return streamed.clock.spread(build.cast(numbers, value.dtype), len(value.dims), rows, axis)
