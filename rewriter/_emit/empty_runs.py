"""onnxruntime aborts on a recurrent node without steps. Where that can happen, the node takes one and drops it."""

from __future__ import annotations

from dataclasses import replace

from rewriter._fold.recurrence import Recurrence, Result, replace_results
from rewriter._ir import build, ops
from rewriter._ir.program import Program
from rewriter._ir.sizes import may_be_zero
from rewriter._ir.value import Value


def guard_empty_runs(program: Program) -> None:
    replace_results(program, _guarded)


def _guarded(run: Recurrence, side: int, which: Result) -> Value | None:
    graph, steps = run.sequence.graph, run.sequence.dims[0]
    if not may_be_zero(steps):
        return None
    count = build.size_value(graph, steps)
    missing = build.apply(ops.Maximum, graph.const(1, count.dtype) - count, 0)

    def padded(sequence: Value) -> Value:
        shape = build.stack([missing, *(build.size_value(graph, size) for size in sequence.dims[1:])])
        return build.concat([sequence, build.apply(ops.Fill, shape, graph.const(0, sequence.dtype))], 0)

    longer = replace(run, sequence=padded(run.sequence), live=run.live and padded(run.live))
    result = longer.result(which, side)
    if which < Result.FINAL_H:
        return build.gather(result, build.arange(graph, steps))
    initial = run.directions[side].initial[which - Result.FINAL_H]
    return build.apply(ops.Where, build.apply(ops.Less, graph.const(0, count.dtype), count), result, initial)
