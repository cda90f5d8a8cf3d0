"""The program on chunks, with its states and its timing."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.timing import InputTiming, OutputTiming, Timing, length_at, steps_for_a_frame, then
from rewriter._fold.chains import viewed
from rewriter._ir import ops, walk
from rewriter._ir.program import NEXT, Program, State
from rewriter._ir.sizes import Size, fixed, fixed_part, with_axis
from rewriter._ir.value import Value
from rewriter._stream.free_time import settle_old_length
from rewriter._stream.freeing import at_present_sizes
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.inputs import time_axes_of_inputs
from rewriter._stream.live.rules import stream_values
from rewriter._stream.live.shifts import frames_in_prefix
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed
from rewriter._stream.timeline import timeline

_HOLDS = {
    "buffer": "earlier frames",
    "total": "a result over the steps so far",
    "first": "the first frame",
    "last": "the latest real frame",
    "position": "the number of steps so far",
    "length": "the signal's length, once it has ended",
}


def make_live(program: Program, options: Options) -> dict[str, list[int]]:
    """Returns the time axis of each input whose length was fixed, and that length."""
    axes = time_axes_of_inputs(program)
    lengths = {name: [axis, steps] for name, axis in axes.items() if (steps := fixed(program.inputs[name].dims[axis]))}
    has_an_old_length = any(steps > 1 for _, steps in lengths.values())
    program.rewrite(make=_with_its_cap)
    starts = [(program.inputs[name], axis) for name, axis in axes.items()]
    settle_old_length(program, timeline(program.values(), starts) if has_an_old_length else {}, options)
    program.change(ops.WINDOWS, _with_the_channels_first)
    build = _Build(program, axes, options, has_an_end=True)
    while build.resolve_other_sizes():  # each size that is known may show where more of the steps go
        build = _Build(program, axes, options, has_an_end=True)
    live = build.result()
    if live.timing and live.timing.multiple == 1 and not live.timing.tail:  # it is then never called past the end
        live = _Build(program, axes, options, has_an_end=False).result()
    vars(program).update(vars(live))
    return lengths


def _with_its_cap(value: Value, inputs: Sequence[Value]) -> Value:
    """The first 47 of 48 steps may mean all but the last one, or just those. x[:, :-1] leaves no doubt."""
    cut = walk.rebuilt(value, inputs)
    if cut.op is ops.Narrow and value.name not in cut.graph.counted_back:
        stop = cut.attrs["stop"] or 0
    elif cut.op is ops.Gather and cut.inputs[1].const is not None and cut.inputs[1].rank == 1:
        stop = int(cut.inputs[1].const.max(initial=0)) + 1
    else:
        return cut
    (x, *others), axis = cut.inputs, cut.attrs["axis"]
    if cut.loops or (x.rank or 0) < 3:
        return cut
    whole = fixed(x.dims[axis]) or 0
    is_most_of_it = cut.op is ops.Gather or whole <= 2 * (fixed(cut.dims[axis]) or 0)  # a shorter slice is refused
    if not (1 < stop < whole and is_most_of_it):
        return cut
    return cut.definition.remade(x.graph.op(ops.Cap, x, stops=(*[0] * axis, stop)), *others)


def _with_the_channels_first(window: Value) -> Value | None:
    """So that its buffer needs no Transpose."""
    return None if window.loops else window.definition.lowered()


class _Build:
    def __init__(self, program: Program, axes: Mapping[str, int], options: Options, has_an_end: bool) -> None:
        self._program, self._options = program, options
        first = program.inputs[next(iter(axes))].dims[next(iter(axes.values()))]
        self._inputs = {name: _fed(program.inputs[name], axis, first) for name, axis in axes.items()}
        self._clock = Clock(next(iter(self._inputs.values())), has_an_end)
        for signal in self._inputs.values():
            self._clock.at_rate(signal, Fraction(1))
        self._streamed = Streamed(self._clock, program)
        given = {program.inputs[name]: signal for name, signal in self._inputs.items()}
        stream_values(self._streamed, program, options.target, given)

    def resolve_other_sizes(self) -> bool:
        """Any size may have been time, so each was kept as a Measure. Returns whether one was found that is not."""
        others, prefixes = set(), {}
        for value in self._program.values():
            if value.op not in (ops.Measure, ops.Dim) or not value.inputs:
                continue
            [x], axis = value.inputs, value.attrs["axis"]
            if value.op is ops.Measure and (signal := self._streamed.signal_or_none(x)) and signal.axis != axis:
                others.add(value)
            elif value.op is ops.Dim and (count := frames_in_prefix(self._streamed, x, axis)):
                prefixes[value] = value.graph.const(count, value.dtype)  # as in zeros_like(x[:, :2])
        if others or prefixes:
            self._program.rewrite(prefixes, lambda x, new: (at_present_sizes if x in others else walk.rebuilt)(x, new))
        return bool(others or prefixes)

    def result(self) -> Program:
        old, clock = self._program, self._clock
        handed_on = {state.output: state for state in old.states}
        results = {name: self._output(name, handed_on.get(name)) for name in old.outputs}
        inputs = old.inputs | {name: signal.chunk for name, signal in self._inputs.items()}
        outputs = {name: x.chunk if isinstance(x, Signal) else x for name, x in results.items()}
        live = replace(old, inputs=inputs, outputs=outputs, states=list(old.states), traced={})
        names = self._add_states(live)
        remainders = [n for n in range(clock.multiple) if all(holds(clock.late + n) for holds in clock.conditions)]
        if not remainders:
            raise ConversionError(
                "The model cannot stream: its sequences fit each other at one length only.", "Leave --stream out."
            )
        multiple = self._options.steps or clock.multiple
        if multiple % clock.multiple:
            raise UsageError(
                f"--steps is {multiple}, but a chunk must be a multiple of {clock.multiple}.", "Give such a number."
            )
        live.timing = Timing(
            inputs={name: InputTiming(x.axis, int(multiple * x.rate), x.rows) for name, x in self._inputs.items()},
            outputs={name: self._timing_of(x, multiple) for name, x in results.items() if name not in handed_on},
            length_state=names.get(clock.length),
            tail=self._tail(remainders),
            warm_up=clock.warm_up,
            shortest=self._shortest(),
            period=clock.multiple,
            remainders=remainders,
            by_row=set(live.values()).isdisjoint([*clock.of_the_first_row, *clock.shared_states()]),
        )
        return live

    def _output(self, name: str, state: State | None) -> Signal | Value:
        value = self._program.outputs[name]
        if state and (buffer := self._streamed.next_buffers.get(self._program.inputs[state.input])):
            return buffer
        try:
            result = self._streamed[value]
            if state and not (state.is_final and state.row_axis is not None and value in self._streamed.running):
                raise NotStreamableError("is a state that advances with each call, and not with each step")
            if isinstance(result, Value):
                return result
            result.check_plain()
            return self._clock.sink(result)
        except NotStreamableError as error:
            raise self._refusal(error.culprit or value, str(error)) from error

    def _refusal(self, culprit: Value, reason: str) -> ConversionError:
        """With the nearest tensor before it that does stream, less any mere change of its layout."""
        traced = self._program.traced

        def streams(value: Value) -> bool:
            signal = self._streamed.signal_or_none(value)
            is_plain = signal is not None and not (signal.scale or signal.merged) and signal.length is not None
            return is_plain and value in traced

        before = walk.ordered(culprit.inputs, lambda value: () if streams(value) else value.inputs)
        cut = max(filter(streams, before), key=lambda value: value.index, default=None)
        while cut and cut.op.is_movement and streams(cut.inputs[0]):
            cut = cut.inputs[0]
        cuts = [traced[cut]] if cut and viewed(cut).op is not ops.Input else []
        return ConversionError(
            f"The model cannot stream: '{culprit.name}' {reason}.",
            f"All up to '{cuts[0]}' streams." if cuts else "No part before it computes anything. Leave --stream out.",
            [{"outputs": cuts}] if cuts else [],
        )

    def _add_states(self, live: Program) -> dict[Value, str]:
        """Those that the outputs need, in this call or a later one. Returns their names."""
        states = self._clock.states

        def operands(value: Value) -> Sequence[Value]:
            following = states[value].following if value in states else None
            return [following] if following and following is not value else value.inputs

        needed, names, counts = walk.reach(live.outputs.values(), operands), {}, Counter[str]()
        for value, state in states.items():
            if value in needed and state.following:
                counts[state.holds] += 1
                number = counts[state.holds] if state.holds in ("buffer", "total", "first", "last") else ""
                name = names[value] = live.fresh_name(f"{state.holds.replace(' ', '_')}{number}")
                live.inputs[name], live.outputs[NEXT + name] = value, state.following
                holds = _HOLDS.get(state.holds, state.holds)
                live.states.append(State(name, NEXT + name, holds, state.start, row_axis=state.rows, exposed=True))
        return names

    def _timing_of(self, result: Signal | Value, multiple: int) -> OutputTiming:
        if isinstance(result, Signal):
            frames = int(multiple * result.rate)
            return OutputTiming(result.axis, result.delay, frames, result.known_length, result.rows)
        has_rows = bool(result.rank) and fixed(result.dims[0]) == fixed(self._clock.position.dims[0])
        return OutputTiming(None, rows=0 if has_rows else None)

    def _shortest(self) -> int:
        """Below this length, some sequence of the source has no frame."""
        signals = (self._streamed.signal_or_none(value) for value in self._program.values())
        lengths = [each.length for each in signals if each and each.length is not None]
        if not lengths:
            raise ConversionError("The model cannot stream: it reads no input as a sequence.", "Leave --stream out.")
        return max(map(steps_for_a_frame, [*lengths, *self._clock.needed_lengths]))

    def _tail(self, remainders: Sequence[int]) -> int:
        """How many steps past its end a signal must go on, until the last real frame has reached every sink."""
        lags = [0]
        for sink, length in itertools.product(self._clock.sinks, (self._clock.late + n for n in remainders)):
            lags.append(math.ceil((length_at(sink.known_length, length) + sink.delay) / sink.rate) - length)
        return max(lags)


def _fed(old: Value, axis: int, first: Size) -> Signal:
    """Inputs of fixed lengths may differ in their rates. After the end of the signal, `Stream` feeds zeros."""
    shape = with_axis(fixed_part(old.dims), axis, None)
    chunk = old.definition.remade(shape=shape)
    rows = 0 if axis else 1 if len(shape) > 2 or None in shape[1:] else None
    steps = fixed(old.dims[axis])
    rate = Fraction(steps, first) if steps and isinstance(first, int) else Fraction(1)
    return Signal(chunk, axis, rows, rate, 0, then((), rate.numerator, 0, rate.denominator), after=0)


def fix_chunk(live: Program) -> None:
    """--steps: each input holds just one multiple."""
    assert live.timing
    shapes = {name: fixed_part(live.inputs[name].dims) for name in live.timing.inputs}
    live.reshape_inputs({name: with_axis(shapes[name], x.axis, x.multiple) for name, x in live.timing.inputs.items()})
    live.timing = replace(live.timing, is_static=True)
