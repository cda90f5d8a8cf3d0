"""Folded and rolled layers carry their states, and take no step on a frame that is not real."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rewriter._base.targets import Target
from rewriter._fold.chains import viewed
from rewriter._fold.layers import ROLLED, numbered
from rewriter._fold.recurrence import Recurrence, Recurrent, Result
from rewriter._ir import build, ops, walk
from rewriter._ir.build import apply, constant_rows
from rewriter._ir.loop import Loop, carried, items
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._stream.live.framewise import for_the_frames
from rewriter._stream.live.signal import NotStreamableError, Signal
from rewriter._stream.live.streamed import Streamed


class LiveLayers:
    def __init__(self, streamed: Streamed, program: Program, target: Target) -> None:
        self._streamed, self._clock, self._target = streamed, streamed.clock, target
        values = program.values()
        self._users = walk.users_of(values)
        wholes = [value for value in values if value.op in (Recurrent, ops.Loop)]
        names = [Recurrence.of(whole).cell.kind.lower() if whole.op is Recurrent else ROLLED for whole in wholes]
        self._labels = dict(zip(wholes, numbered(names)))

    def cell(self, whole: Value) -> dict[Value, Signal | Value]:
        """What becomes of each of its results."""
        streamed, clock, old = self._streamed, self._clock, Recurrence.of(whole)
        if any(direction.backwards for direction in old.directions):
            raise NotStreamableError("runs backward in time")
        read = {Result(pick.attrs["index"]): pick for pick in self._users[whole]}
        readers = self._users.get(read.get(Result.OUTPUTS, whole), ())
        ends_in_its_sequence = any(user.op is ops.Take and user.attrs["axis"] == 0 for user in readers)
        is_final_read = ends_in_its_sequence or max(read) >= Result.FINAL_H
        signal, chunks = self._sequences([x for x in (old.sequence, old.live) if x], is_final_read)
        live = chunks[1] if old.live else None
        if is_real := clock.is_real(signal, at_the_end=is_final_read):
            if self._target.lengths:
                raise NotStreamableError(f"must skip frames that are not real, but {self._target.lengths}")
            is_real = build.broadcast_to(clock.spread(is_real, 2, signal.rows, 0), signal.chunk.dims[:2])
            live = apply(ops.LogicalAnd, live, is_real) if live else is_real
        [direction] = old.directions
        rows = None if signal.rows is None else 0
        starts = [self._start(whole, x, name, rows) for x, name in zip(direction.initial, "hc")]
        new = Recurrence(chunks[0], live, (replace(direction, initial=tuple(start for start, _ in starts), ends=()),))
        self._hand_on(starts, new.finals())
        if Result.OUTPUTS in read and ends_in_its_sequence and not old.live and old.cell.projection is None:
            streamed.final_outputs[read[Result.OUTPUTS]] = new.result(Result.FINAL_H)
        results: dict[Value, Signal | Value] = {}
        for which, pick in read.items():
            # Until its first live step, a chunk holds what the chunk before it did.
            result = new.held(starts[0][0]) if which is Result.HELD and old.live else new.result(which)
            results[pick] = signal.holding(result) if which < Result.FINAL_H else result
        return results

    def rolled(self, whole: Value) -> dict[Value, Signal | Value]:
        clock, old, graph = self._clock, Loop.of(whole), whole.graph
        picks, count = {pick.attrs["index"]: pick for pick in self._users[whole]}, len(old.carried)
        if any(state.attrs["changing"] != frozenset() for state in old.carried):
            raise NotStreamableError("has a state whose size changes from step to step")
        signal, chunks = self._sequences(old.sequences, min(picks) < count)
        is_real = clock.is_real(signal, at_the_end=min(picks) < count)
        steps = graph.op(ops.Steps, *chunks, *([build.transpose(is_real, (1, 0))] if is_real else []))
        rows = [self._row_axis(state, signal) for state in old.carried]
        starts = [self._start(whole, state.inputs[0], f"s{k + 1}", rows[k]) for k, state in enumerate(old.carried)]
        states = [carried(start, old.key, now.attrs["slot"]) for (start, _), now in zip(starts, old.carried)]
        read = items(steps, old.key)
        given = self._captured(old) | dict(zip(old.items, read)) | dict(zip(old.carried, states))
        body = walk.substitute([*old.following, *old.collected], given)
        following = body[:count]
        if is_real:
            masks = [clock.spread(read[-1], len(now.dims), axis) for now, axis in zip(states, rows)]
            following = [apply(ops.Where, *operands) for operands in zip(masks, following, states)]
        results = Loop(old.key, steps, old.condition, tuple(states), tuple(following), tuple(body[count:])).results()
        self._hand_on(starts, results)
        new: dict[Value, Signal | Value] = {}
        for index, pick in picks.items():
            new[pick] = results[index]
            if index >= count:
                is_by_row = self._row_axis(old.collected[index - count], signal) == 0
                new[pick] = replace(signal.holding(results[index]), rows=1 if is_by_row else None)
        return new

    def _captured(self, loop: Loop) -> dict[Value, Value]:
        """What its body reads from outside."""
        parts = [value for value in loop.body() if value not in loop.carried and value not in loop.items]
        read = [*(x for value in parts for x in value.inputs), *loop.following, *loop.collected]
        return {x: self._streamed.timeless(x) for x in read if not x.loops}

    def _row_axis(self, value: Value, signal: Signal) -> int | None:
        """Of a step's value: its first axis that may be the batch."""
        batch = None if signal.rows is None else fixed(signal.chunk.dims[signal.rows])
        fitting = (axis for axis, size in enumerate(value.dims) if fixed(size) in (None, batch))
        return None if signal.rows is None else next(fitting, None)

    def _sequences(self, sequences: Sequence[Value], is_final_read: bool) -> tuple[Signal, list[Value]]:
        """The first of them that is a signal, and the chunks of all."""
        streamed, clock = self._streamed, self._clock
        found = {x: signal for x in sequences if (signal := streamed.signal_or_none(x))}
        if any(signal.axis for signal in found.values()):
            raise NotStreamableError("runs along another axis, over all steps at once")
        for signal in found.values():
            signal.check_plain()
        level = clock.levelled([clock.sink(signal) if is_final_read else signal for signal in found.values()])
        first, chunks = level[0], dict(zip(found, (signal.chunk for signal in level)))
        for x in (x for x in sequences if x not in found):
            made = for_the_frames(streamed, x, 0, first.rows if (x.rank or 0) > 1 else None, first)
            chunks[x] = build.broadcast_to(made, (first.steps, *made.dims[1:]))
        return first, [chunks[x] for x in sequences]

    def _start(self, whole: Value, initial: Value, name: str, rows: int | None) -> tuple[Value, Value | None]:
        """What a chunk starts from, and the state that this adds. The source may carry it already."""
        clock, holds = self._clock, f"{self._labels[whole]} {name}"
        if viewed(initial) in self._streamed.own_states:
            return self._streamed.timeless(initial), None
        if (constant := constant_rows(initial)) is not None:
            state = clock.state(holds, initial.dims, initial.dtype, constant, rows)
            return state, state
        state = clock.state(holds, initial.dims, initial.dtype, 0, rows)
        return clock.at_the_first_call(self._streamed.timeless(initial), state, rows), state

    def _hand_on(self, starts: Sequence[tuple[Value, Value | None]], finals: Sequence[Value]) -> None:
        for (_, state), final in zip(starts, finals):
            if state:
                self._clock.hand_on(state, final)
