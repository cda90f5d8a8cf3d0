"""The one record that chains, loops and fused ops all become."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rewriter._ir import build, ops
from rewriter._ir.ops.definition import Axis, Fate, always
from rewriter._ir.program import Program
from rewriter._ir.shapes import Sketch
from rewriter._ir.sizes import Size
from rewriter._ir.value import FLOAT32, INT32, Value
from rewriter._match.weights import Cell


class Result(enum.IntEnum):
    """What each direction yields. On a skipped step OUTPUTS is arbitrary, and so is HELD before any live one."""

    OUTPUTS = 0  # [time, batch, units]
    HELD = 1  # h as of the latest live step, after any projection
    FINAL_H = 2
    FINAL_C = 3


class End(NamedTuple):
    """The source's tensor for a final state, which the check compares even where no output shows it."""

    position: int
    tensor: str
    initial: str | None  # as in a Probe


@dataclass(frozen=True)
class Direction:
    cell: Cell
    initial: tuple[Value, ...]  # [batch, width] each
    backwards: bool = False
    ends: tuple[End, ...] = ()

    def in_order(self, sequence: Value) -> Value:
        """From the order of time to the order in which it takes the steps, or back."""
        return build.reverse(sequence, 0) if self.backwards else sequence


@dataclass(frozen=True)
class Recurrence:
    sequence: Value  # [time, batch, inputs]
    live: Value | None  # [time, batch]
    directions: tuple[Direction, ...]

    @classmethod
    def of(cls, value: Value) -> Recurrence:
        sequence, live, *states = value.inputs
        rest, sides = iter(states), value.attrs["sides"]
        directions = tuple(replace(side, initial=tuple(next(rest) for _ in side.cell.state_widths)) for side in sides)
        return cls(sequence, None if live.shape == () else live, directions)

    @property
    def value(self) -> Value:
        graph, states = self.sequence.graph, [state for direction in self.directions for state in direction.initial]
        sides = tuple(replace(direction, initial=()) for direction in self.directions)
        return graph.op(Recurrent, self.sequence, self.live or graph.const(True), *states, sides=sides)

    @property
    def cell(self) -> Cell:
        return self.directions[0].cell

    def result(self, which: int, direction: int = 0) -> Value:
        return build.output(self.value, direction * len(Result) + which)

    def finals(self, direction: int = 0) -> list[Value]:
        return [self.result(Result.FINAL_H + k, direction) for k in range(len(self.cell.state_widths))]

    def held(self, start: Value) -> Value:
        """h at every step of a masked forward run, and `start` until a row's first live step."""
        assert self.live is not None
        started = build.apply(ops.Less, self.live.graph.const(0, INT32), live_so_far(self.live))
        return build.apply(ops.Where, build.expand_dims(started, 2), self.result(Result.HELD), start)

    def last_held(self, start: Value) -> Value:
        """The last step of `held`, for which no other step is needed."""
        assert self.live is not None
        final = self.result(Result.FINAL_H)
        if start.equals(self.directions[0].initial[0]):
            return final
        return build.apply(ops.Where, build.expand_dims(build.reduce(ops.Any, self.live, [0]), 1), final, start)


class Recurrent(ops.Op):
    """The op of a `Recurrence`: of its sequence, its mask or True, and its initial states."""

    sides: tuple[Direction, ...]  # without their initial states
    operand_counts = range(3, 7)
    has_results = True
    infer_dtype = always(FLOAT32)

    def infer_shape(self) -> Sketch:
        direction, which = divmod(self.result, len(Result))
        cell, (time, batch, _) = self.sides[direction].cell, self.x.dims
        width = cell.state_widths[0] if which in (Result.HELD, Result.FINAL_H) else cell.units
        return (time, batch, width) if which < Result.FINAL_H else (batch, width)

    def fates(self, position: int) -> list[Axis]:
        is_sequence = self.result % len(Result) < Result.FINAL_H
        time, rows = Axis(Fate.MIXED, 0 if is_sequence else None), Axis(Fate.KEPT, 1 if is_sequence else 0)
        fates = [time, rows, Axis(Fate.MIXED)] if position < 2 else [rows, Axis(Fate.MIXED)]
        return fates[: len(self.inputs[position].dims)]


def live_so_far(live: Value) -> Value:
    return build.apply(ops.Cumsum, build.cast(live, INT32), 0)


def batch_size(output: Value, operands: Sequence[Value | None]) -> Size:
    """A step's batch size, as told by something that exists before the step runs."""
    rows = [operand.dims[0] for operand in operands if operand is not None and operand.rank == 2]
    return output.dims[0] if isinstance(output.dims[0], int) else next((size for size in rows if size != 1), 1)


def with_rows(value: Value, batch: Size) -> Value:
    """ONNX does not broadcast one row over the batch."""
    shared = value.rank == 1 or (value.size(0) == 1 and batch != 1)
    return build.broadcast_to(value, (batch, *value.dims[value.rank == 2 :])) if shared else value


def initial_states(cell: Cell, before: Sequence[Value | None], batch: Size) -> tuple[Value, ...]:
    graph = cell.bias.graph
    return tuple(
        build.full(graph, (batch, width), 0, FLOAT32) if state is None else with_rows(state, batch)
        for state, width in zip(before, cell.state_widths)
    )


def recurrences(values: Sequence[Value]) -> dict[Value, Recurrence]:
    return {value: Recurrence.of(value) for value in values if value.op is Recurrent}


def replace_results(program: Program, replacement: Callable[[Recurrence, int, Result], Value | None]) -> None:
    """`replacement` gets a layer, a direction's number and one of its results. Where it returns None, that stays."""

    def changed(pick: Value) -> Value | None:
        side, which = divmod(pick.attrs["index"], len(Result))
        [whole] = pick.inputs
        return replacement(Recurrence.of(whole), side, Result(which)) if whole.op is Recurrent else None

    program.change([ops.Output], changed)
