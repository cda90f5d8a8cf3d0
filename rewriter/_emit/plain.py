"""--target plain: each layer is a loop of ordinary steps, which is then unrolled, and each branch is a selection."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rewriter._fold.recurrence import Recurrence, Result, replace_results
from rewriter._ir import build, loop, ops
from rewriter._ir.build import apply
from rewriter._ir.program import Program
from rewriter._ir.value import Value
from rewriter._lower.fused_cells import within
from rewriter._lower.onnx_cells import OnnxCell
from rewriter._match.weights import Cell


def spell_out_layers(program: Program) -> None:
    results = functools.cache(_as_a_loop)
    replace_results(program, lambda run, side, which: results(run, side)[which])


def select_branches(program: Program) -> None:
    def selected(choice: Value) -> Value | None:
        _, yes, no = choice.inputs
        return apply(ops.Where, *choice.inputs) if choice.shape is not None and yes.shape == no.shape else None

    program.change([ops.Choose], selected)


def _as_a_loop(run: Recurrence, side: int) -> dict[Result, Value]:
    direction = run.directions[side]
    steps, live = direction.in_order(run.sequence), run.live and direction.in_order(run.live)

    def step(time: Value, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        output, following = _one_step(direction.cell, build.gather(steps, time), states)
        if live:
            is_live = build.expand_dims(build.gather(live, time), 1)
            following = [apply(ops.Where, is_live, new, old) for new, old in zip(following, states)]
        return following, [output, following[0]]

    *finals, outputs, held = loop.scan(step, build.size_value(steps.graph, steps.dims[0]), direction.initial)
    return dict(zip(Result, (direction.in_order(outputs), direction.in_order(held), *finals)))


def _one_step(cell: Cell, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
    """Its h before any projection, and its next states."""
    arrays = cell.input_weights.array, cell.recurrent_weights.array, cell.bias.array
    peepholes = cell.peepholes.array if cell.peepholes else None
    activations = [(each.name, each.parameters) for each in cell.activations]
    own = OnnxCell(cell.kind, *arrays, peepholes, activations, cell.resets_after, cell.clip)
    h, *others = own.step(x, states)
    projected = h @ cell.projection if cell.projection else h
    return h, [projected, *(within(c, cell.bound or 0) for c in others)]
