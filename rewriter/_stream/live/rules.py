"""One pass over the program, which gives each value to the rule for what it does to time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from rewriter._base.targets import Target
from rewriter._fold.chains import viewed
from rewriter._fold.recurrence import Recurrent
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.value import INT32, Value
from rewriter._stream.freeing import at_present_sizes
from rewriter._stream.live import running, shifts, windows
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.framewise import fate_of_time, framewise, signals_of
from rewriter._stream.live.recurrent_layers import LiveLayers
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed

_StreamRule: TypeAlias = Callable[[Streamed, Any], Signal | Value]

# For the ops that do not treat each frame on its own.
_RULES: dict[type[ops.Op], _StreamRule] = {
    **dict.fromkeys(ops.CONVOLUTIONS | ops.POOLS, windows.convolved_or_pooled),
    **dict.fromkeys(ops.REDUCTIONS, running.reduced),
    **dict.fromkeys(ops.PADDINGS, shifts.with_margins),
    **dict.fromkeys((ops.MatMul, ops.Einsum), running.summed_product),
    ops.ConvTranspose: windows.transposed,
    ops.Upsample: windows.upsampled,
    ops.Frames: windows.framed,
    ops.Gather: windows.gathered,
    ops.Take: shifts.taken,
    ops.Narrow: shifts.narrowed,
    ops.Span: shifts.spanned,
    ops.Slice: shifts.sliced,
    ops.Concat: shifts.joined,
    ops.Cumsum: running.accumulated,
    ops.Softmax: running.softmax,
}


def stream_values(streamed: Streamed, program: Program, target: Target, given: Mapping[Value, Signal]) -> None:
    layers = LiveLayers(streamed, program, target)
    streamed.results.update(given)
    for value in (value for value in program.values() if value.const is None and not value.loops):
        if value in streamed.results or value.op is ops.Steps:
            continue
        try:
            with value.beside():
                new = _results(streamed, layers, value, given)
        except NotStreamableError as error:
            error.culprit = error.culprit or value
            streamed.results[value] = error
            continue
        streamed.results.update(new)
        if value not in streamed.steady and _follows_from_all_steps(streamed, value):
            streamed.running.update(each for each, result in new.items() if isinstance(result, Value))


def _read_by(value: Value) -> Sequence[Value]:
    """A loop reads all that its body does."""
    whole = value.inputs[0] if value.op is ops.Output else value
    if whole.op is not ops.Loop:
        return whole.inputs
    inside = walk.ordered(whole.inputs, lambda x: x.inputs if x.loops or x.op is ops.Steps else ())
    return [x for x in inside if not x.loops and x.op is not ops.Steps]


def _follows_from_all_steps(streamed: Streamed, value: Value) -> bool:
    read = _read_by(value)
    if value.op in (ops.Dim, ops.Measure):  # no size but that of time does
        return bool(read) and streamed.is_time(read[0], value.attrs["axis"])
    return any(map(streamed.signal_or_none, read)) or not streamed.running.isdisjoint(read)


def _results(
    streamed: Streamed, layers: LiveLayers, value: Value, inputs: Mapping[Value, Signal]
) -> dict[Value, Signal | Value]:
    if value.op is ops.Sum and (added := windows.overlapped(streamed, value)):
        return {value: added}
    if value.op is ops.Measure and not value.inputs:
        return {value: _constant_size(streamed, value, inputs)}
    if value.op is Recurrent and (signal := streamed.signal_or_none(value.inputs[0])) and signal.axis == 0:
        return layers.cell(value) | {value: value}
    if value.op is ops.Loop and any(map(streamed.signal_or_none, Loop.of(value).sequences)):
        return layers.rolled(value) | {value: value}
    if value.op in (Recurrent, ops.Loop) and any(viewed(x) in streamed.own_states for x in _read_by(value)):
        raise NotStreamableError("carries its state from call to call, but its steps are not those of an input")
    if value.op.has_results:
        return {value: value}  # each of its results makes it anew
    if value.op is ops.Output:
        streamed[value.inputs[0]]  # which raises if the whole op has failed
    if not any(map(streamed.signal_or_none, _read_by(value))):
        return {value: _without_time(streamed, value)}
    return {value: _with_time(streamed, value.definition)}


def _without_time(streamed: Streamed, value: Value) -> Value:
    given = {x: result for x in _read_by(value) if isinstance(result := streamed[x], Value)}
    if value.op is not ops.Output:
        return at_present_sizes(value, [given[x] for x in value.inputs])
    for part in walk.ordered([value], lambda x: () if x in given else x.inputs):
        if part not in given:
            given[part] = at_present_sizes(part, [given[x] for x in part.inputs])
    return given[value]


def _constant_size(streamed: Streamed, value: Value, inputs: Mapping[Value, Signal]) -> Value:
    """A constant that is an input's shape stands for that."""
    for old, signal in inputs.items():
        if value.attrs["sizes"] == old.dims and value.attrs["axis"] == signal.axis:
            streamed.running.add(value)
            return _length_so_far(streamed.clock, signal)
    return at_present_sizes(value, ())


def _length_so_far(clock: Clock, signal: Signal) -> Value:
    return build.cast(clock.spread(clock.count_so_far(signal), 0, None), INT32)


def _with_time(streamed: Streamed, op: ops.Op) -> Signal | Value:
    value, signals = op.value, signals_of(streamed, op)
    if isinstance(op, ops.Loop):
        raise NotStreamableError("is a loop that reads the whole sequence")
    if value.op in (ops.Dim, ops.Measure):
        if signals[0].axis == value.attrs["axis"]:
            return _length_so_far(streamed.clock, signals[0])
        return build.size_value(value.graph, signals[0].chunk.dims[value.attrs["axis"]])
    if value.shape is None or (isinstance(op, ops.Foreign) and op.known_fates is None):
        for x in op.inputs:
            streamed[x]  # an earlier cause comes first
        raise NotStreamableError(f"applies {op.kind}, of which it is not known what it does with the steps")
    if value.op is ops.Assume:
        return signals[0]
    if value.op in (ops.Cap, ops.From):
        return _as_a_slice(streamed, op, signals[0])
    if isinstance(op, ops.Reshape) and 0 in signals:
        return shifts.reshaped(streamed, op)
    fates = {fate_of_time(op, position, signal).fate for position, signal in signals.items()}
    if fates == {Fate.KEPT}:
        return framewise(streamed, op)
    if value.op in _RULES and (list(signals) == [0] or value.op in (ops.MatMul, ops.Einsum, ops.Concat)):
        return _RULES[value.op](streamed, op)
    if value.op in (ops.Reverse, ops.ReverseSequence):
        raise NotStreamableError("runs backward in time")
    raise NotStreamableError(f"applies {op.kind} over all steps")


def _as_a_slice(streamed: Streamed, op: ops.Op, signal: Signal) -> Signal:
    """One that the user has not declared to follow the length."""
    if fate_of_time(op, 0, signal).fate is not Fate.KEPT:
        raise NotStreamableError("picks steps by their position")
    return replace(signal, chunk=at_present_sizes(op.value, [signal.chunk]))
