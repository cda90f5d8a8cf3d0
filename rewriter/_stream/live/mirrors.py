"""Padding that mirrors the signal, as a centred spectrum has it."""

from __future__ import annotations

from dataclasses import replace

from rewriter._base.timing import then
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import INT64, Value
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.signal import Signal


def mirrored(clock: Clock, signal: Signal, before: int, after: int, repeats_the_edge: bool) -> Signal:
    """Each frame is picked from a delay line, so far back as its place in the signal asks.

    With two frames in front, a b c d becomes c b a b c d. That cannot start until c has come.
    """
    skipped = 0 if repeats_the_edge else 1
    signal = clock.certain(signal)
    wait = max(before - 1 + skipped, 0)
    usual = wait + before  # how far back a frame lies that is no mirror image
    history = usual + max(2 * after - 1 + skipped, 0)
    clock.needed_lengths.append(then(signal.known_length, plus=1 - skipped - max(before, after)))

    numbers = clock.numbers(signal) - usual
    from_the_start = numbers - signal.delay
    from_the_end = numbers - build.expand_dims(clock.end(signal), 1)
    nearer = apply(ops.Minimum, from_the_start * 2 + (1 - skipped), 0)
    further = apply(ops.Maximum, from_the_end * 2 + (1 + skipped), 0)
    back = nearer + further + usual
    back = apply(ops.Minimum, apply(ops.Maximum, back, 0), history)  # for the frames that are not real

    own_places = build.cast(build.arange(back.graph, signal.steps), INT64) + history
    chunk = _picked(clock, clock.with_the_past(signal, history), own_places - back, signal)
    length = then(signal.known_length, plus=before + after)
    return replace(signal.holding(chunk), delay=signal.delay + wait, length=length)


def _picked(clock: Clock, line: Value, places: Value, signal: Signal) -> Value:
    """`places` is [rows, frames]."""
    if signal.rows is None or line.dims[signal.rows] == 1:
        return build.gather(line, clock.spread(places, 1, None, 0), signal.axis)
    order = [signal.rows, signal.axis]
    order += [axis for axis in range(len(line.dims)) if axis not in order]
    picked = apply(ops.GatherNd, build.transpose(line, order), build.expand_dims(places, 2), batch_dims=1)
    chunk = build.transpose(picked, [order.index(axis) for axis in range(len(order))])
    return build.reshape(chunk, signal.chunk.dims)
