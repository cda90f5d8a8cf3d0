"""`rewriter extract`: a few steps of any cell, known or not, with random weights and none of the names."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from rewriter._app.analysis import Analysis
from rewriter._app.authoring.lookup import values_at
from rewriter._base.errors import ConversionError, UsageError
from rewriter._front.tensorflow.export import graph_def_of
from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop, loops_among
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Value
from rewriter._repeat.finder import find_runs
from rewriter._repeat.likeness import FEWEST_STEPS
from rewriter._repeat.run import Run

_NEARBY = 200  # values searched around the named node


def extract_steps(analysis: Analysis, at: str, count: int) -> tuple[bytes, int]:
    """A GraphDef, and how many steps it holds."""
    start, values = values_at(analysis, at)[-1], analysis.folding.finder.values
    for loop in loops_among(values):
        if loop.varies(start):
            start, values = _unrolled(loop, start, max(count + 2, FEWEST_STEPS + 1))
            break
    if found := _run_around(start, values):
        run, position = found
        count = min(count, len(run.steps) - 1)
        first = min(max(position, 1), len(run.steps) - count)  # the very first may lack what a zero state cancels
        steps = run.steps[first : first + count]
        outputs = [steps[-1][state.role] for state in run.initial if state.delay == 1]
        brought_in = [x for series in run.sequences for x in series[first : first + count]]
        inside = {value for step in steps for value in step} | _up_to_products(brought_in, _earlier_steps(run, values))
    elif start.rank == 2 and start.const is None and start.op is not ops.Input:
        count, outputs, inside = 1, [start], _up_to_products([start])
    else:
        raise UsageError(f"No step was found around '{at}'.", "Name a gate's activation, or a step's result.")
    return graph_def_of(_anonymous(outputs, inside)), count


def _unrolled(loop: Loop, start: Value, count: int) -> tuple[Value, list[Value]]:
    states, starts = loop.initial, []
    for time in range(count):
        first, *states = loop.at(start.graph.const(time, loop.iteration.dtype), states, [start, *loop.following])
        starts.append(first)
    return starts[1], walk.ordered(states)


def _is_product(value: Value) -> bool:
    return value.op is ops.MatMul and value.inputs[1].const is not None and value.const is None


def _run_around(start: Value, values: Sequence[Value]) -> tuple[Run, int] | None:
    """The nearest run, and the number of its step there."""
    places = {value: (run, time) for run in find_runs(values) for time, step in enumerate(run.steps) for value in step}
    users, nearby = walk.users_of(values), [start]
    for value in itertools.islice(nearby, _NEARBY):
        if value in places:
            return places[value]
        nearby += [other for other in (*users[value][:4], *value.inputs) if other not in nearby]
    return None


def _earlier_steps(run: Run, values: Sequence[Value]) -> set[Value]:
    """The layers below are not part of the cell."""
    return {value for other in find_runs(values, run.values) for value in other.values}


def _up_to_products(starts: Sequence[Value], past: Collection[Value] = ()) -> set[Value]:
    def is_open(value: Value) -> bool:
        is_arithmetic = value.op in ops.ELEMENTWISE | ops.REDUCTIONS | {ops.Narrow, ops.Concat}
        return value not in past and value.const is None and (is_arithmetic or _is_product(value))

    def operands(value: Value) -> Sequence[Value]:
        if _is_product(value):
            return [x for x in value.inputs if x.op is ops.Concat] if value not in past else ()
        return value.inputs if is_open(value) and value.op is not ops.Concat else ()

    return set(filter(is_open, walk.ordered(starts, operands)))


def _anonymous(outputs: Sequence[Value], inside: Collection[Value]) -> list[Value]:
    random, graph = np.random.default_rng(0), outputs[0].graph
    new: dict[Value, Value] = {}
    numbers = itertools.count()
    for value in walk.ordered(outputs, lambda v: v.inputs if v in inside else ()):
        if value in inside:
            new[value] = walk.rebuilt(value, [new[x] for x in value.inputs])
        elif value.const is not None and value.const.dtype.kind == "f" and value.rank and value.fill not in (0, 1):
            new[value] = graph.const(random.normal(0, len(value.const) ** -0.5, value.const.shape), value.dtype)
        elif value.const is not None and (value.fill is not None or value.const.size <= 8):
            new[value] = value
        elif value.shape is None or value.dtype is None:
            raise ConversionError(f"The shape of '{value.name}' is unknown.", "Give the inputs' shapes with --inputs.")
        else:
            new[value] = graph.input(f"input{next(numbers)}", value.dtype, fixed_part(value.shape))
    return [new[output] for output in outputs]
