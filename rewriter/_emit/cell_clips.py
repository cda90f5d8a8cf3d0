"""ONNX's LSTM cannot clip its cell state. So such a layer is a Scan of one-step nodes, each followed by a Clip."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from rewriter._base.report import Decision
from rewriter._fold.recurrence import Direction, Recurrence, Result, replace_results
from rewriter._ir import build, loop, ops
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value


def spell_out_clips(program: Program) -> list[Decision]:
    decisions = []

    @functools.cache
    def results(run: Recurrence) -> dict[Result, Value]:
        if _clips_only_at_the_end(run):
            return _in_one_node(run)
        what = f"The LSTM at '{run.value.name}' runs one step at a time"
        decisions.append(Decision(what, f"its cell state is clipped at {run.cell.bound:g}", "--no-keep-cell-clip"))
        return _step_by_step(run)

    replace_results(program, lambda run, side, which: results(run)[which] if run.cell.bound else None)
    return decisions


def _clips_only_at_the_end(run: Recurrence) -> bool:
    """With sigmoid gates and a tanh candidate, |c| grows by at most 1 a step."""
    steps, start = fixed(run.sequence.dims[0]), build.constant_rows(run.directions[0].initial[1])
    if steps == 1:
        return True
    if steps is None or start is None or [each.name for each in run.cell.activations[:2]] != ["Sigmoid", "Tanh"]:
        return False
    return bool(np.abs(start).max() + steps - 1 <= run.cell.bound)


def _in_one_node(run: Recurrence) -> dict[Result, Value]:
    [direction], bound = run.directions, run.cell.bound or 0
    plain = replace(run, directions=(replace(direction, cell=replace(run.cell, bound=None), ends=()),))
    results = {which: plain.result(which) for which in Result}
    capped = build.apply(ops.Minimum, results[Result.FINAL_C], bound)
    return results | {Result.FINAL_C: build.apply(ops.Maximum, capped, -bound)}


def _step_by_step(run: Recurrence) -> dict[Result, Value]:
    [direction], graph, key = run.directions, run.sequence.graph, object()
    steps = graph.op(ops.Steps, *(direction.in_order(x) for x in (run.sequence, run.live) if x))
    states = tuple(loop.carried(start, key, slot) for slot, start in enumerate(direction.initial))
    x, *live = loop.items(steps, key)
    step = _in_one_node(Recurrence(build.expand_dims(x, 0), None, (Direction(run.cell, states),)))
    following: tuple[Value, ...] = step[Result.FINAL_H], step[Result.FINAL_C]
    output = build.take(step[Result.OUTPUTS], 0, 0)
    if live:  # as in a stream, on a frame that is not real
        is_live = build.expand_dims(live[0], 1)
        following = tuple(build.apply(ops.Where, is_live, *pair) for pair in zip(following, states))
    h, c, outputs = loop.Loop(key, steps, graph.const(True), states, following, (output,)).results()
    return {Result.OUTPUTS: direction.in_order(outputs), Result.FINAL_H: h, Result.FINAL_C: c}
