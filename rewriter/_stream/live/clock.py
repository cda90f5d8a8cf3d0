"""The states that a stream adds: delay lines, running results, and the count that tells which frames are real."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from rewriter._base.timing import LengthFormula, length_at, then
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.sizes import Size, fixed, fixed_part, strided, with_axis
from rewriter._ir.value import INT64, Array, DType, Value
from rewriter._stream.live.signal import NotStreamableError, Signal

_UNKNOWN = -1  # the length of a signal that goes on. A large number would not fit a runtime without int64.
_LATE = 1 << 20  # steps or multiples, after which every delay has passed


@dataclass
class AddedState:
    value: Value
    holds: str
    start: Array
    rows: int | None
    following: Value | None = None


class Clock:
    def __init__(self, first: Signal, has_an_end: bool) -> None:
        """Without `has_an_end`, the model is never called past the end of the signal."""
        self._graph, self._steps, self._has_an_end = first.chunk.graph, first.steps, has_an_end
        self.states: dict[Value, AddedState] = {}
        self.multiple = 1
        self.warm_up = 0
        self.sinks: list[Signal] = []  # all of their real frames must have passed before the results are whole
        self.conditions: list[Callable[[int], bool]] = []  # on the length of a signal
        self.needed_lengths: list[LengthFormula] = []  # each must give a frame, or the source fails
        self.of_the_first_row: list[Value] = []  # wherever one of these is used, all rows share one count
        self._batch = 1 if first.rows is None else first.chunk.dims[first.rows]
        self._lines: dict[Hashable, Value] = {}
        self.position = self.state("position", (self._batch,), INT64, 0, 0)
        self._later = self.position + build.cast(build.size_value(self._graph, first.steps), INT64)
        self.hand_on(self.position, self._later)
        self.length = self.state("length", (self._batch,), INT64, _UNKNOWN, 0)
        self.hand_on(self.length, self.length)
        self._last = apply(ops.Where, apply(ops.Less, self.length, 0), self._later + _LATE, self.length)

    @property
    def late(self) -> int:
        """A length that is a multiple, and long."""
        return self.multiple * _LATE

    def state(self, holds: str, shape: Sequence[Size], dtype: DType | None, start: Any, rows: int | None) -> Value:
        if dtype is None or dtype.kind == "O":
            raise NotStreamableError("would have to remember text")
        if any(fixed(size) is None for axis, size in enumerate(shape) if axis != rows):
            raise NotStreamableError("would need a state of a size that only --batch-size or --inputs can fix")
        value = self._graph.input(f"{holds} {len(self.states)} {id(self)}", dtype, fixed_part(tuple(shape)))
        stored = np.broadcast_to(np.asarray(start, dtype), [fixed(size) or 1 for size in shape])
        self.states[value] = AddedState(value, holds, stored, rows)
        return value

    def shared_states(self) -> list[Value]:
        """Those in which the rows cannot be told apart."""
        return [value for value, state in self.states.items() if state.rows is None and self._batch != 1]

    def hand_on(self, state: Value, following: Value) -> Value:
        self.states[state].following = following
        return following

    def at_rate(self, signal: Signal, factor: Fraction) -> Fraction:
        """A chunk must hold whole frames at every rate."""
        self.multiple = math.lcm(self.multiple, (signal.rate * factor).denominator)
        return signal.rate * factor

    def steps_at(self, rate: Fraction) -> Size:
        """How many frames a chunk has."""
        return strided(self._steps * rate.numerator, 0, rate.denominator, at_least=1)

    def with_the_past(self, signal: Signal, frames: int) -> Value:
        """The chunk, with so many earlier frames in front of it. This is the one delay line."""
        signal.check_plain()
        chunk, axis = signal.chunk, signal.axis
        if signal.history and frames > signal.history:
            raise NotStreamableError("looks back further than the model's own buffer does")
        if signal.history or frames <= 0:
            return build.narrow(chunk, axis, signal.history - frames, None)
        key = chunk, axis, frames, signal.before or 0
        if key not in self._lines:
            self.warm_up = max(self.warm_up, math.ceil((max(signal.delay, 0) + frames) / signal.rate))
            shape = with_axis(chunk.dims, axis, frames)
            buffer = self.state("buffer", shape, chunk.dtype, signal.before or 0, signal.rows)
            self._lines[key] = build.concat([buffer, chunk], axis)
            self.hand_on(buffer, build.narrow(self._lines[key], axis, -frames, None))
        return self._lines[key]

    def delayed(self, signal: Signal, delay: int) -> Signal:
        more = delay - signal.delay
        if not more and not signal.history:
            return signal
        chunk = build.narrow(self.with_the_past(signal, more), signal.axis, 0, -more or None)
        return replace(signal, chunk=chunk, delay=delay, history=0)

    def begun(self, signal: Signal) -> Signal:
        """Delayed until none of its frames lies before the stream."""
        return self.delayed(signal, max(signal.delay, 0))

    def levelled(self, signals: Sequence[Signal]) -> list[Signal]:
        """Where branches meet, the earlier ones wait."""
        if len({signal.rate for signal in signals}) > 1:
            raise NotStreamableError("joins sequences that grow at different rates")
        lengths = sorted({tuple(each.length) for each in signals if each.length is not None}, key=lambda x: (len(x), x))
        if len(lengths) > 1:
            self.conditions.append(lambda steps: len({length_at(length, steps) for length in lengths}) == 1)
        delay, length = max(0, *(signal.delay for signal in signals)), next(iter(lengths), None)
        return [replace(self.delayed(signal, delay), length=length) for signal in signals]

    def certain(self, signal: Signal) -> Signal:
        """Delayed until each frame is sure to be real when it comes. The last of x[:-1] is not, until one more has."""
        given = int(self.late * signal.rate) - length_at(signal.known_length, self.late)
        return self.delayed(signal, max(signal.delay, given, 0))

    def sink(self, signal: Signal) -> Signal:
        self.sinks.append(signal := self.certain(signal))
        return signal

    def padded(self, signal: Signal, fill: Any, at_the_start: bool, at_the_end: bool) -> Signal:
        """With `fill` in the frames that are not real."""
        at_the_start, at_the_end = at_the_start and signal.before != fill, at_the_end and signal.after != fill
        if at_the_end:
            signal = self.certain(signal)
        elif at_the_start:
            signal = self.begun(signal)
        if is_real := self.is_real(signal, at_the_start, at_the_end):
            filler = self._graph.const(fill, signal.chunk.dtype)
            signal = replace(signal, chunk=apply(ops.Where, self.placed(is_real, signal), signal.chunk, filler))
        before, after = fill if at_the_start else signal.before, fill if at_the_end else signal.after
        return replace(signal, before=before, after=after)

    def numbers(self, signal: Signal) -> Value:
        """[rows, frames]: the number of each frame of the chunk in the stream."""
        counting = build.cast(build.arange(self._graph, signal.steps), INT64)
        return build.expand_dims(_at(self.position, signal.rate), 1) + counting

    def end(self, signal: Signal) -> Value:
        """[rows]: the number in the stream of the first frame after the real ones."""
        return _by(then(signal.known_length, plus=signal.delay), self._last)

    def count_so_far(self, signal: Signal) -> Value:
        """[rows]: how many real frames there have been, with this chunk."""
        passed = _at(self._later, signal.rate)
        if self._has_an_end:
            passed = apply(ops.Minimum, passed, self.end(signal))
        return apply(ops.Maximum, passed - signal.delay, 0) if signal.delay else passed

    def is_real(self, signal: Signal, at_the_start: bool = True, at_the_end: bool = True) -> Value | None:
        """[rows, frames], or None if all frames are as far as those ends go."""
        tests = []
        if at_the_start and signal.delay > 0:
            tests.append(apply(ops.Less, self._graph.const(signal.delay - 1, INT64), self.numbers(signal)))
        if at_the_end and self._has_an_end:
            tests.append(apply(ops.Less, self.numbers(signal), build.expand_dims(self.end(signal), 1)))
        if tests and signal.merged:
            signal.check_plain()
        return apply(ops.LogicalAnd, *tests) if len(tests) == 2 else next(iter(tests), None)

    def at_the_first_call(self, first: Value, later: Value, rows: int | None) -> Value:
        """For each row, one or the other."""
        return apply(ops.Where, self.spread(apply(ops.Equal, self.position, 0), len(later.dims), rows), first, later)

    def placed(self, by_frame: Value, signal: Signal) -> Value:
        """[rows, frames], ready to broadcast against the chunk."""
        return self.spread(by_frame, len(signal.chunk.dims), signal.rows, signal.axis)

    def spread(self, by_row: Value, rank: int, rows: int | None, axis: int | None = None) -> Value:
        """[rows] or [rows, frames], with its axes in these places among so many."""
        if rows is None:
            by_row = build.take(by_row, 0, 0)
            self.of_the_first_row += [by_row] if self._batch != 1 else []
        elif axis is not None and axis < rows:
            by_row = build.transpose(by_row, (1, 0))
        for other in range(rank):
            if other not in (rows, axis):
                by_row = build.expand_dims(by_row, other)
        return by_row


def _at(steps: Value, rate: Fraction) -> Value:
    return _by([(rate.numerator, 0, rate.denominator)], steps)


def _by(formula: LengthFormula, steps: Value) -> Value:
    for times, plus, over in formula:
        steps = steps * times + plus
        steps = apply(ops.TruncateDiv, steps, over) if over > 1 else steps
    return steps
