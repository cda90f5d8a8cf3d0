"""A first step from which a zero state was cancelled is still a step, if the others' ops give the very same values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rewriter._ir import build, ops
from rewriter._ir.value import Value
from rewriter._repeat.beyond import continued, input_sizes
from rewriter._repeat.likeness import may_fail, same_type
from rewriter._repeat.period import Link
from rewriter._repeat.run import Run

_PRODUCTS = frozenset({ops.Mul, ops.MatMul, *ops.CONVOLUTIONS})


def from_zero(run: Run) -> Run | None:
    """The run with one more step before it, from states that are zero."""
    graph, examples = run.output.graph, run.steps[1]
    shapes = {state: input_sizes(examples[state.role]) for state in run.initial}
    if any(state.delay > 1 or len(shape) != examples[state.role].rank for state, shape in shapes.items()):
        return None
    earlier = {series: x for series in run.series if (x := continued(series[1], series[0])) is not None}
    if len(earlier) < len(run.series) or any(map(may_fail, examples)):
        return None
    zeros = {state: build.full(graph, shape, 0, examples[state.role].dtype) for state, shape in shapes.items()}
    given: dict[Any, Value] = {**zeros, **earlier}
    whole: list[Value] = []  # each role as the other steps have it
    cancelled: list[Value] = []  # and as the source would
    for example, operands in zip(examples, run.operands):
        for step in (whole, cancelled):
            inputs = [step[x.role] if isinstance(x, Link) and not x.delay else given[x] for x in operands]
            with example.beside():
                step.append(example.definition.remade(*inputs) if step is whole else _cancelled(example, inputs))
    if any(cancelled[state.role] is not start for state, start in run.initial.items()):
        return None
    roles = {
        value: role for role, value in enumerate(cancelled) if value.fill is None and value not in earlier.values()
    }
    first = [value if roles.get(value) == role else whole[role] for role, value in enumerate(cancelled)]
    longer = [[x if isinstance(x, Link) else (earlier[x], *x) for x in role] for role in run.operands]
    return Run([first, *run.steps], longer, zeros)


def _cancelled(example: Value, inputs: Sequence[Value]) -> Value:
    result, others = example.definition.remade(*inputs), [x for x in inputs if x.fill != 0]
    if len(others) == len(inputs) or result.shape is None:
        return result
    if example.op in _PRODUCTS:
        return build.full(result.graph, result.shape, 0, result.dtype)
    is_sum = example.op is ops.Add or (example.op is ops.Sub and inputs[1].fill == 0)
    return others[0] if is_sum and others and same_type(others[0], result) else result
