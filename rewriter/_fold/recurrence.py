"""The one record that chains, loops and fused ops all become."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from rewriter._ir import build
from rewriter._ir.infer import Sketch
from rewriter._ir.sizes import Size
from rewriter._ir.value import FLOAT32, INT32, DType, Value
from rewriter._match.weights import Cell


class Result(enum.IntEnum):
    """What each direction yields. On a skipped step OUTPUTS is arbitrary, and so is HELD before any live one."""

    OUTPUTS = 0  # [time, batch, units]
    HELD = 1  # h as of the latest live step, after any projection
    FINAL_H = 2
    FINAL_C = 3


@dataclass(frozen=True)
class Direction:
    cell: Cell
    initial: tuple[Value, ...]  # [batch, width] each
    backwards: bool = False


@dataclass(frozen=True)
class Recurrence:
    sequence: Value  # [time, batch, inputs]
    live: Value | None  # [time, batch]
    directions: tuple[Direction, ...]

    @classmethod
    def of(cls, value: Value) -> Recurrence:
        sequence, live, *states = value.inputs
        results: _Results = value.attrs["results"]
        count = len(states) // len(results.cells)
        directions = tuple(
            Direction(cell, tuple(states[k * count : (k + 1) * count]), backwards)
            for k, (cell, backwards) in enumerate(zip(results.cells, results.backwards))
        )
        return cls(sequence, None if live.shape == () else live, directions)

    @property
    def value(self) -> Value:
        graph = self.sequence.graph
        results = _Results(tuple(d.cell for d in self.directions), tuple(d.backwards for d in self.directions))
        states = [state for direction in self.directions for state in direction.initial]
        return graph.op("Recurrence", self.sequence, self.live or graph.const(True), *states, results=results)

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
        started = build.apply("Less", self.live.graph.const(0, INT32), live_so_far(self.live))
        return build.apply("Where", build.expand_dims(started, 2), self.result(Result.HELD), start)

    def last_held(self, start: Value) -> Value:
        """The last step of `held`, for which no other step is needed."""
        assert self.live is not None
        final = self.result(Result.FINAL_H)
        if start.equals(self.directions[0].initial[0]):
            return final
        return build.apply("Where", build.expand_dims(build.reduce("Any", self.live, [0]), 1), final, start)


@dataclass(frozen=True)
class _Results:
    cells: tuple[Cell, ...]
    backwards: tuple[bool, ...]

    def dtype(self, whole: Value, index: int) -> DType:
        return FLOAT32

    def shape(self, whole: Value, index: int) -> Sketch:
        direction, which = divmod(index, len(Result))
        cell, (time, batch, _) = self.cells[direction], whole.inputs[0].dims
        width = cell.state_widths[0] if which in (Result.HELD, Result.FINAL_H) else cell.units
        return (time, batch, width) if which < Result.FINAL_H else (batch, width)


def live_so_far(live: Value) -> Value:
    return build.apply("Cumsum", build.cast(live, INT32), 0)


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


def recurrences(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.op == "Recurrence"]
