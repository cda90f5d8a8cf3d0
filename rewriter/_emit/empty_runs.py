"""onnxruntime aborts on a recurrent node without steps. Where that can happen, the node takes one and drops it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rewriter._fold.recurrence import Recurrence, Recurrent, Result
from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.sizes import may_be_zero
from rewriter._ir.value import Value


def guard_empty_runs(program: Program) -> None:
    def make(value: Value, inputs: Sequence[Value]) -> Value:
        if value.op is ops.Output and inputs[0].op is Recurrent and may_be_zero(value.inputs[0].inputs[0].dims[0]):
            return _guarded(Recurrence.of(inputs[0]), *divmod(value.attrs["index"], len(Result)))
        return walk.rebuilt(value, inputs)

    program.rewrite(make=make)


def _guarded(run: Recurrence, side: int, which: int) -> Value:
    graph, steps = run.sequence.graph, run.sequence.dims[0]
    count = build.size_value(graph, steps)
    missing = build.apply(ops.Maximum, build.apply(ops.Sub, graph.const(1, count.dtype), count), 0)

    def padded(sequence: Value) -> Value:
        shape = build.stack([missing, *(build.size_value(graph, size) for size in sequence.dims[1:])])
        return build.concat([sequence, build.apply(ops.Fill, shape, graph.const(0, sequence.dtype))], 0)

    longer = replace(run, sequence=padded(run.sequence), live=run.live and padded(run.live))
    result = longer.result(which, side)
    if which < Result.FINAL_H:
        return build.gather(result, build.arange(graph, steps))
    initial = run.directions[side].initial[which - Result.FINAL_H]
    return build.apply(ops.Where, build.apply(ops.Less, graph.const(0, count.dtype), count), result, initial)
