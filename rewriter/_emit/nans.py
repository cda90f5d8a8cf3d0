"""onnxruntime's recurrent nodes and maxima make a number of NaN. Where the graph tests for NaN, it is put back."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rewriter._fold.recurrence import Recurrence, Recurrent, Result
from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.value import INT32, Value


def keep_nans(program: Program) -> None:
    tested = set(walk.ordered(value.inputs[0] for value in program.values() if _tests_for_nan(value)))

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(value, inputs)
        if value.op is ops.Output and value.inputs[0] in tested and new.inputs[0].op is Recurrent:
            is_spoilt = _spoilt_in_a_layer(Recurrence.of(new.inputs[0]), *divmod(new.attrs["index"], len(Result)))
        elif value in tested and new.op in (ops.Max, ops.Min) and new.holds("f"):
            is_spoilt = build.apply(ops.Any, build.apply(ops.IsNan, new.inputs[0]), **new.attrs)
        else:
            return new
        return build.apply(ops.Where, is_spoilt, new.graph.const(math.nan, new.dtype), new)

    if tested:
        program.rewrite(make=make)


def _tests_for_nan(value: Value) -> bool:
    is_against_itself = value.op in (ops.Equal, ops.NotEqual) and value.inputs[0] is value.inputs[1]
    return value.op in (ops.IsNan, ops.IsFinite) or is_against_itself


def _spoilt_in_a_layer(run: Recurrence, side: int, which: int) -> Value:
    """One NaN among a row's gates reaches all its units, and stays."""
    direction, graph = run.directions[side], run.sequence.graph
    gates = run.sequence @ graph.const(direction.cell.input_weights.array.T)
    has_nan = _has_nan(gates)  # [time, batch, 1]
    if run.live:
        has_nan = build.apply(ops.LogicalAnd, has_nan, build.expand_dims(run.live, 2))
    if which >= Result.FINAL_H:
        is_spoilt = build.reduce(ops.Any, has_nan, [0])
    else:
        so_far = build.apply(ops.Cumsum, build.cast(has_nan, INT32), 0, reverse=direction.backwards)
        is_spoilt = build.apply(ops.Greater, so_far, 0)
    for state in direction.initial:
        if not state.is_constant:
            is_spoilt = build.apply(ops.LogicalOr, is_spoilt, _has_nan(state))
    return is_spoilt


def _has_nan(x: Value) -> Value:
    return build.reduce(ops.Any, build.apply(ops.IsNan, x), [-1], keep_dims=True)
