"""Ops that read several frames for each of their own: convolutions, pools, framing and overlap-add."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from rewriter._base.timing import LengthFormula, length_at, then
from rewriter._ir import build, ops, walk
from rewriter._ir.build import apply
from rewriter._ir.ops.windows import Windowed
from rewriter._ir.sizes import fixed, fixed_part, strided
from rewriter._ir.value import INT32, Array, Value
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed


def slid(clock: Clock, signal: Signal, reach: int, stride: int, margin: int, make: Callable[[Value], Value]) -> Signal:
    """Frame j of the result reads `reach` frames from j * stride - margin on. `make` does that without margins.

    The past that it gets is the least with which a chunk gives whole frames, in step with the source's.
    """
    past = reach - stride + (margin - signal.delay - reach) % stride
    delay = (past + signal.delay - margin) // stride
    early = max(-delay, 0) * stride  # frames that are made of padding alone must wait for their turn
    frames = build.narrow(clock.with_the_past(signal, past + early), signal.axis, 0, -early or None)
    length = None if signal.length is None else then(signal.length, plus=margin - reach + stride, over=stride)
    rate = clock.at_rate(signal, Fraction(1, stride))
    return Signal(make(frames), signal.axis, signal.rows, rate, max(delay, 0), length)


def convolved_or_pooled(streamed: Streamed, op: Windowed) -> Signal:
    clock, signal = streamed.clock, streamed.signal(op.x)
    slide = next((slide for slide in op.slides if slide.axis == signal.axis), None)
    if slide is None:
        raise NotStreamableError("has weights for each step")
    if any(other.margins is None for other in op.slides if other is not slide and other.axis != slide.axis):
        raise NotStreamableError("pads another axis by its free size")
    before, after = _margins(clock, signal, op, slide.reach, slide.stride, slide.margins)
    margins = [0, 0] * len(op.strides)
    for other in (other for other in op.slides if other.axis != slide.axis):
        margins[2 * other.axis : 2 * other.axis + 2] = other.margins or ()
    operands = [*map(streamed.timeless, op.inputs[1:])]

    def applied(signal: Signal) -> Signal:
        fill = -math.inf if isinstance(op, ops.MaxPool) else 0
        signal = clock.padded(signal, fill, before > 0, after > 0)
        window = functools.partial(op.remade, padding=b"EXPLICIT", explicit_paddings=tuple(margins))
        result = slid(clock, signal, slide.reach, slide.stride, before, lambda frames: window(frames, *operands))
        spare = before + after - slide.reach + slide.stride
        return replace(result, length=then(signal.known_length, plus=spare, over=slide.stride))

    result = applied(signal)
    if isinstance(op, ops.AvgPool) and (before or after):  # the margins do not count
        signal = clock.begun(signal)
        ones = signal.holding(build.full(op.x.graph, signal.chunk.dims, 1, op.x.dtype))
        total, share = clock.levelled([applied(signal), applied(ones)])
        return total.holding(apply(ops.DivNoNan, total.chunk, share.chunk))
    return result


def _margins(
    clock: Clock, signal: Signal, op: Windowed, reach: int, stride: int, given: tuple[int, int] | None
) -> tuple[int, int]:
    """With a stride, SAME pads the start by how the signal will end. A stream takes it to end as the source's does."""
    if op.padding != b"SAME":
        return given or (0, 0)
    length = signal.known_length

    def at_the_start(steps: int) -> int:
        return max(reach - (length_at(length, steps) % stride or stride), 0) // 2

    before = given[0] if given else at_the_start(clock.late * stride)
    clock.conditions.append(lambda steps: at_the_start(steps) == before)
    return before, reach - 1 - before  # which is enough for a signal of any length


def transposed(streamed: Streamed, op: ops.ConvTranspose) -> Signal:
    """The earlier frames that still reach into this chunk are convolved again."""
    clock, signal = streamed.clock, streamed.signal(op.x)
    if signal.axis not in op.spatial:
        raise NotStreamableError("has weights for each step")
    side = op.spatial.index(signal.axis)
    reach, stride, (before, after) = op.reaches[side], op.strides[signal.axis], op.crops[side]
    signal = clock.padded(clock.begun(signal), 0, reach > stride, after < reach - stride)
    past = (reach - 1) // stride
    crops = (*op.crops[:side], (past * stride, reach - stride), *op.crops[side + 1 :])
    chunk = op.remade(clock.with_the_past(signal, past), *map(streamed.timeless, op.inputs[1:]), crops=crops)
    length = then(signal.known_length, stride, reach - stride - before - after)
    return Signal(chunk, signal.axis, signal.rows, signal.rate * stride, signal.delay * stride + before, length)


def framed(streamed: Streamed, op: ops.Frames) -> Signal:
    return slid(streamed.clock, streamed.signal(op.x), op.size, op.step, 0, op.remade)


def gathered(streamed: Streamed, op: ops.Gather) -> Signal:
    """Indices that go on by one step, as those of tf.signal.frame do, are a window. Repeated ones are an upsampling."""
    signal, (table, indices), axis = streamed.signal(op.x), op.inputs, op.axis
    whole = fixed(table.dims[axis])
    if whole and indices.const is not None and indices.rank == 1 and indices.const.size > whole:
        times = indices.const.size // whole
        if np.array_equal(indices.const, np.arange(whole * times) // times):
            return _repeated(streamed.clock, signal, times)
    pattern = _constant_steps(indices) if indices.const is not None else _counted_steps(streamed, indices)
    if pattern is None or pattern.offsets.min() < 0:
        raise NotStreamableError("picks steps by their position")
    reach = int(pattern.offsets.max()) + 1

    def make(frames: Value) -> Value:
        count = strided(frames.dims[axis], pattern.stride - reach, pattern.stride, 1)
        starts = build.by_row(build.arange(table.graph, count) * pattern.stride, len(indices.dims))
        return build.gather(frames, starts + table.graph.const(pattern.offsets, INT32), axis)

    result = slid(streamed.clock, signal, reach, pattern.stride, 0, make)
    rows = signal.rows if signal.rows is None or signal.rows < axis else signal.rows + len(indices.dims) - 1
    if pattern.length is not None:
        return replace(result, rows=rows, length=pattern.length)
    spare = ((whole or 0) - reach) // pattern.stride + 1 - len(indices.array)
    if not whole or spare >= len(indices.array):
        raise NotStreamableError("picks steps by their position")
    return replace(result, rows=rows, length=then(result.known_length, plus=-spare))


class _Progression(NamedTuple):
    """indices[i] = i * stride + offsets"""

    stride: int
    offsets: Array
    length: LengthFormula | None = None


def _constant_steps(indices: Value) -> _Progression | None:
    gaps = np.unique(np.diff(indices.array, axis=0)) if indices.rank else np.array([])
    return _Progression(int(gaps[0]), indices.array[0]) if len(gaps) == 1 and gaps[0] > 0 else None


def _counted_steps(streamed: Streamed, indices: Value) -> _Progression | None:
    stride, offsets, rank = 1, np.zeros([1] * len(indices.dims), int), len(indices.dims)
    if indices.op is ops.Add and (constants := [x for x in indices.inputs if x.const is not None]):
        offsets, indices = offsets + constants[0].array, next(x for x in indices.inputs if x.const is None)
    if len(offsets) != 1 or indices.rank != rank or any(size != 1 for size in indices.dims[1:]):
        return None
    while indices.op in (ops.Reshape, ops.ExpandDims, ops.Assume, ops.Cast, ops.Mul):
        if indices.op is ops.Mul:
            stride *= indices.inputs[1].scalar or 0
        indices = indices.inputs[0]
    if indices.op is not ops.Range or indices.inputs[0].scalar != 0:
        return None
    step = indices.inputs[2].scalar or 0
    if step <= 0 or stride <= 0:
        return None
    limit = streamed.length_in(indices.inputs[1])
    return None if limit is None else _Progression(stride * step, offsets[0], then(limit, plus=step - 1, over=step))


def upsampled(streamed: Streamed, op: ops.Upsample) -> Signal:
    signal = streamed.signal(op.x)
    return _stretched(streamed.clock, signal, op.factors[signal.axis], op.remade)


def _repeated(clock: Clock, signal: Signal, times: int) -> Signal:
    def make(chunk: Value) -> Value:
        before, steps, after = chunk.dims[: signal.axis], chunk.dims[signal.axis], chunk.dims[signal.axis + 1 :]
        copies = build.broadcast_to(build.expand_dims(chunk, signal.axis + 1), (*before, steps, times, *after))
        return build.reshape(copies, (*before, steps * times, *after))

    return _stretched(clock, signal, times, make)


def _stretched(clock: Clock, signal: Signal, times: int, make: Callable[[Value], Value]) -> Signal:
    signal.check_plain()
    signal = clock.begun(signal)
    length, chunk = then(signal.known_length, times), make(signal.chunk)
    return replace(signal, chunk=chunk, rate=signal.rate * times, delay=signal.delay * times, length=length)


def overlapped(streamed: Streamed, total: Value) -> Signal | None:
    """tf.signal.overlap_and_add, if this sum is its own. It cuts each frame into k segments, and delays segment j by j.

    To do that it pads n frames by k, puts the segments first, and reads the k rows of n + k as k rows of n + k - 1.
    """
    chain, kinds = [total], (ops.Reshape, (ops.Narrow, ops.Span), ops.Reshape, ops.Transpose, ops.Reshape, ops.Pad)
    for expected in kinds:
        part = walk.beneath(chain[-1].inputs[0], [ops.Assume])
        if part.op not in (expected if isinstance(expected, tuple) else (expected,)):
            return None
        chain.append(part)
    _, skewed, cut, _, turned, split, padded = chain
    signal = streamed.signal_or_none(padded.inputs[0])
    if signal is None or skewed.rank != signal.axis + 3 or split.rank != skewed.rank or total.attrs["keep_dims"]:
        return None
    axis, (count, step) = signal.axis, fixed_part(split.dims[-2:])
    sides = [build.take(padded.inputs[1], 0, each).const for each in range(axis + 2)]
    if not count or not step or any(each is None for each in sides) or total.attrs["axes"] != (axis,):
        return None
    margins, swap = np.array(sides), (*range(axis), axis + 1, axis, axis + 2)
    pads_only_the_end = margins[axis, 1] == count and not margins[: axis + 1, 0].any()
    if turned.attrs["perm"] != swap or skewed.dims[axis] != count or not pads_only_the_end:
        return None
    length = then(signal.known_length, plus=count - 1)
    if cut.op is ops.Span:
        start, stop, stride = cut.inputs[1:]
        fits = start.scalar == 0 and stride.scalar == 1 and streamed.length_in(stop) == then(length, count)
    else:
        fits = cut.attrs["start"] == 0 and skewed.dims[axis + 1] == strided(padded.dims[axis], -1)
    if not fits:
        return None
    margins[axis] = 0
    signal = streamed.clock.padded(signal, 0, True, True)

    def make(frames: Value) -> Value:
        frames = apply(ops.Pad, frames, total.graph.const(margins))
        segments = [build.narrow(frames, axis + 1, j * step, (j + 1) * step) for j in range(count)]
        return apply(ops.AddN, *(build.narrow(x, axis, count - 1 - j, -j or None) for j, x in enumerate(segments)))

    return replace(slid(streamed.clock, signal, count, 1, count - 1, make), length=length)
