"""Ops that move frames in time or regroup them, and compute nothing."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from rewriter._base.timing import LengthFormula, length_at, then
from rewriter._fold.chains import viewed
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.indexing import END
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import Shape, Size, fixed, fixed_part, product
from rewriter._ir.value import INT32, INT64, Graph, Value
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.framewise import rows_after, signals_of
from rewriter._stream.live.mirrors import mirrored
from rewriter._stream.live.own_buffers import behind_its_buffer
from rewriter._stream.live.running import first_frame, last_frame
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed
from rewriter._stream.live.windows import slid
from rewriter._stream.timeline import Timed, regrouped

_BY_POSITION = "picks steps by their position"


def taken(streamed: Streamed, op: ops.Op) -> Value:
    index, whole = op.attrs.get("index", 0), op.x.dims[op.attrs["axis"]]
    if index == 0 and whole != 1:
        return build.squeeze(first_frame(streamed, op), op.attrs["axis"])
    if index != -1 and index + 1 != whole:
        raise NotStreamableError(_BY_POSITION)
    return build.squeeze(last_frame(streamed, op.x), op.attrs["axis"])


def narrowed(streamed: Streamed, op: ops.Narrow) -> Signal | Value:
    """At a fixed length, x[:-1] has become x[:47]. A cut that counted from the start stands behind a Cap."""
    signal, whole = streamed.signal(op.x), fixed(op.x.dims[op.axis])
    start, trimmed = op.start, -(op.stop or 0)
    if whole and op.stop is not None:
        trimmed = whole - op.stop
    if not trimmed and start in (-1, (whole or 0) - 1):
        return last_frame(streamed, op.x)
    if (op.start, op.stop) == (0, 1):
        return first_frame(streamed, op)
    if start < 0 or trimmed < 0 or (whole and 2 * (start + trimmed) > whole):
        raise NotStreamableError(_BY_POSITION)
    return _cut(signal, start, then(signal.known_length, plus=-start - trimmed))


def _cut(signal: Signal, start: int, length: LengthFormula) -> Signal:
    """The stream stays as it is. Other frames of it are real."""
    signal.check_plain()
    delay = signal.delay + start
    before = None if start and delay > 0 else signal.before
    return replace(signal, delay=delay, length=length, before=before, after=None)


def spanned(streamed: Streamed, op: ops.Span) -> Signal:
    signal, (start, stop, step) = streamed.signal(op.x), (x.scalar for x in op.inputs[1:])
    if (step or 0) < 0:
        raise NotStreamableError("runs backward in time")
    if signal.length is None and (start, step) == (0, 1):
        return signal  # its readers pick what they need
    end = streamed.length_in(op.inputs[2])
    if stop is not None and (stop < 0 or stop >= 2**31 - 1):
        end = then(signal.known_length, plus=min(stop, 0))
    if start is None or start < 0 or not step or end is None:
        raise NotStreamableError(_BY_POSITION)
    own, signal = signal.length, _cut(signal, start, then(end, plus=-start))
    if own is not None:  # a stop past the end would count for less
        streamed.clock.conditions.append(lambda steps: length_at(end, steps) <= length_at(own, steps))
    if step == 1:
        return signal
    return slid(streamed.clock, signal, 1, step, 0, lambda frames: op.remade(frames, *_every(frames.graph, step)))


def _every(graph: Graph, step: int) -> list[Value]:
    return [graph.const(number, INT64) for number in (0, END, step)]


def sliced(streamed: Streamed, op: ops.Slice) -> Signal:
    signal = streamed.signal(op.x)
    for axis in range(len(op.x.dims)):
        start, count = (build.take(vector, 0, axis) for vector in op.inputs[1:])
        if axis == signal.axis:
            is_open = count.scalar == -1
            length = then(signal.known_length, plus=-(start.scalar or 0)) if is_open else streamed.length_in(count)
            if start.scalar is None or length is None:
                raise NotStreamableError(_BY_POSITION)
            signal = _cut(signal, start.scalar, length)
        elif start.scalar != 0 or size_in(count) not in (-1, op.x.dims[axis]):
            if start.scalar is None or count.scalar is None:
                raise NotStreamableError("cuts by sizes that are computed as it runs")
            stop = None if count.scalar < 0 else start.scalar + count.scalar
            signal = replace(signal, chunk=build.narrow(signal.chunk, axis, start.scalar, stop))
    return signal


def with_margins(streamed: Streamed, op: ops.Op) -> Signal:
    signal, fill = streamed.signal(op.x), op.inputs[2].scalar if isinstance(op, ops.PadV2) else 0
    pairs = [build.take(op.inputs[1], 0, axis) for axis in range(len(op.x.dims))]
    sides = [[build.take(pair, 0, k).scalar for k in (0, 1)] for pair in pairs]
    (before, after), sides[signal.axis] = sides[signal.axis], [0, 0]
    if fill is None or before is None or any(None in pair for pair in sides):
        raise NotStreamableError("pads by amounts that are computed as it runs")
    if signal.rows is not None and any(sides[signal.rows]):
        raise NotStreamableError("pads the rows as well as the steps")
    if np.any(sides):
        signal = streamed.clock.begun(signal)
        signal = signal.holding(op.remade(signal.chunk, op.x.graph.const(sides, INT32), *op.inputs[2:]))
    if not isinstance(op, ops.MirrorPad):
        return _with_margins(streamed.clock, signal, fill, before, after)
    if after is None:
        raise NotStreamableError("pads by amounts that are computed as it runs")
    return mirrored(streamed.clock, signal, before, after, repeats_the_edge=op.mode != b"REFLECT")


def _with_margins(clock: Clock, signal: Signal, fill: Any, before: int, after: int | None) -> Signal:
    signal = clock.padded(signal, fill, before > 0, after != 0)
    length = None if after is None else then(signal.known_length, plus=before + after)
    return replace(signal, delay=signal.delay - before, length=length)


def joined(streamed: Streamed, op: ops.Concat) -> Signal:
    """Along time: with padding, or with a buffer that the source keeps itself."""
    if buffered := behind_its_buffer(streamed, op):
        return buffered
    if len(op.inputs) == 2 and (count := frames_in_prefix(streamed, op.x, op.axis)):
        return _behind_a_prefix(streamed, streamed.signal(op.x.inputs[0]), count, streamed.signal(op.inputs[1]))
    for x in op.inputs:
        streamed[x]  # an earlier cause comes first
    [(position, signal), *others] = signals_of(streamed, op).items()
    lengths = [fixed(x.dims[op.axis]) for k, x in enumerate(op.inputs) if k != position]
    if others or None in lengths:
        raise NotStreamableError("joins sequences end to end")
    before, after = sum(filter(None, lengths[:position])), sum(filter(None, lengths[position:]))
    fills = {x.fill for k, x in enumerate(op.inputs) if k != position}
    if len(fills) > 1 or None in fills:
        raise NotStreamableError("puts further steps before the sequence or after it")
    return _with_margins(streamed.clock, signal, fills.pop(), before, after)


def frames_in_prefix(streamed: Streamed, value: Value, axis: int) -> int:
    """The n of x[:, :n], where that is a small part of a signal. Else 0."""
    signal = streamed.signal_or_none(value.inputs[0]) if value.op is ops.Narrow else None
    if not signal or not signal.axis == axis == value.attrs["axis"] or value.attrs["start"]:
        return 0
    return 0 if streamed.signal_or_none(value) else max(value.attrs["stop"] or 0, 0)


def _behind_a_prefix(streamed: Streamed, head: Signal, count: int, rest: Signal) -> Signal:
    """The first frames of one signal, and then all of another, as in a pre-emphasis."""
    clock, length = streamed.clock, then(rest.known_length, plus=count)
    head.check_plain()
    head, rest = clock.levelled([replace(head, length=None), replace(rest, delay=rest.delay - count, length=length)])
    is_first = clock.placed(apply(ops.Less, clock.numbers(head), head.delay + count), head)
    return rest.holding(apply(ops.Where, is_first, head.chunk, rest.chunk))


def reshaped(streamed: Streamed, op: ops.Reshape) -> Signal:
    """The steps keep their axis, share one for a while, take in the axes after them, or are split into frames."""
    signal, old, new = streamed.signal(op.x), op.x.dims, op.value.dims
    own = regrouped(old, signal.merged or Timed(signal.axis, old[signal.axis]), new)
    if own and new[own.axis] != (own.steps * own.inner if fixed(own.inner) else None):
        axis, merged, factor = own.axis, own, Fraction(1)
    elif own:
        axis, merged, factor = own.axis, None, Fraction(fixed(own.inner) or 1)
    elif signal.merged is None and (found := _by_the_sizes_around(old, signal.axis, new)):
        (axis, factor), merged = found, None
    else:
        raise NotStreamableError("reshapes the steps in a way that needs their number")
    if factor != 1 or merged:
        delay = max(signal.delay, 0) if merged else signal.delay
        signal = streamed.clock.delayed(signal, delay + -delay % factor.denominator)
    if signal.scale:
        signal.check_plain()
    rate, delay = streamed.clock.at_rate(signal, factor), int(signal.delay * factor)
    steps = streamed.clock.steps_at(rate) if signal.merged and not merged else -1
    sizes = [steps if k == axis else _size_at(streamed, op, signal, k) for k in range(len(new))]
    chunk = build.reshape(signal.chunk, sizes)
    rows = rows_after(op, {0: signal})
    has_other_rows = signal.rows == 0 and not signal.merged and new[0] != old[0] and not build.is_own_size(op.value, 0)
    if rows is None and axis and (signal.rows == 0 or signal.merged) and not merged and not has_other_rows:
        rows = 0
    if rows is None and signal.merged and not merged and not axis and (signal.merged.inner,) == new[1:2]:
        rows = 1
    length = None if signal.length is None else then(signal.length, factor.numerator, 0, factor.denominator)
    # At a fixed length, framing has no cut before its Reshape. The steps that fill no frame are dropped all the same.
    drops_the_rest = fixed(old[signal.axis]) and viewed(op.x).op not in ops.PADDINGS
    if factor.denominator > 1 and not drops_the_rest and (whole := signal.length) is not None:
        streamed.clock.conditions.append(lambda steps: length_at(whole, steps) % factor.denominator == 0)
    history = int(signal.history * factor)
    return replace(
        signal, chunk=chunk, axis=axis, rows=rows, rate=rate, delay=delay, length=length, merged=merged, history=history
    )


def _size_at(streamed: Streamed, op: ops.Reshape, signal: Signal, axis: int) -> Size:
    """A free size that only the Reshape knows can be no other than the one that stood there."""
    return signal.chunk.dims[axis] if build.is_own_size(op.value, axis) else streamed.size(op.value.dims[axis])


def _by_the_sizes_around(old: Shape, time: int, new: Shape) -> tuple[int, Fraction] | None:
    """Where time goes, and how many frames each old one becomes. The axes before it must stay."""
    frame = fixed(product(old[time + 1 :]))
    for axis in range(len(new)):
        looks_alike = axis == time and fixed_part(new[:axis]) == fixed_part(old[:time])
        stays = looks_alike or product(new[:axis]) == product(old[:time])
        if frame and stays and new[axis] != 1 and (own := fixed(product(new[axis + 1 :]))):
            return axis, Fraction(frame, own)
    return None
