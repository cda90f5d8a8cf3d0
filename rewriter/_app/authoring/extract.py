"""`rewriter extract`: a few steps of any cell, known or not, with random weights and none of the names.

Steps are told by their recurrent product: the same weights, applied to something computed from their last use.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from rewriter._app.analysis import Analysis
from rewriter._app.authoring.nodes import values_at
from rewriter._base.errors import ConversionError, UsageError
from rewriter._front.tensorflow.export import graph_def_of
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Value

_NEARBY = 200  # values searched around the named node


def extract_steps(analysis: Analysis, at: str, count: int) -> tuple[bytes, int]:
    """A GraphDef, and how many steps it holds."""
    start, values = values_at(analysis, at)[-1], analysis.folding.finder.values
    for loop in (Loop.of(value) for value in values if value.op is ops.Loop):
        if loop.varies(start):
            start, values = _unrolled(loop, start, count + 2)
            break
    run = _recurrent_products(start, values)
    if len(run) > 2:
        count = min(count, len(run) - 2)
        position = min(max(sum(product.index <= start.index for product in run) - 1, 1), len(run) - 1 - count)
        first, outputs = (_state_read_by(run[k], run[k - 1], values) for k in (position, position + count))
        inside = _between(first, outputs, values)
    elif start.rank == 2 and start.const is None and start.op is not ops.Input:
        count, outputs, inside = 1, [start], _up_to_products([start])
    else:
        raise UsageError(f"No step was found around '{at}'.", "Name a gate's activation, or a step's result.")
    return graph_def_of(_anonymous(outputs, inside)), count


def _unrolled(loop: Loop, start: Value, count: int) -> tuple[Value, list[Value]]:
    states, starts = [state.inputs[0] for state in loop.carried], []
    for time in range(count):
        first, *states = loop.at(start.graph.const(time, loop.iteration.dtype), states, [start, *loop.following])
        starts.append(first)
    return starts[1], walk.ordered(states)


def _is_product(value: Value) -> bool:
    return value.op is ops.MatMul and value.inputs[1].const is not None and value.const is None


def _recurrent_products(start: Value, values: Sequence[Value]) -> list[Value]:
    users = walk.users_of(values)
    nearby = [start]
    for value in itertools.islice(nearby, _NEARBY):
        nearby += [other for other in (*value.inputs, *users[value][:4]) if other not in nearby]
    for weights in dict.fromkeys(value.inputs[1] for value in nearby if _is_product(value)):
        depth: dict[Value, int] = {}
        for value in values:
            depth[value] = max((depth[x] for x in value.inputs), default=0) + (value.inputs[1:2] == (weights,))
        run = list({depth[user]: user for user in users[weights] if _is_product(user)}.values())
        if len(run) > 1:
            return sorted(run, key=depth.__getitem__)
    return []


def _parts(product: Value) -> Sequence[Value]:
    operand = product.inputs[0]
    return operand.inputs if operand.op is ops.Concat else [operand]


def _state_read_by(product: Value, previous: Value, values: Sequence[Value]) -> list[Value]:
    """The results of the step before. A gated copy, such as a GRU's candidate reads, leads back to them."""
    read = {part for value in values if _is_product(value) for part in _parts(value)}
    states = [part for part in _parts(product) if previous in walk.since(previous, part)]
    return [next((x for x in state.inputs if x in read and state.op is ops.Mul), state) for state in states]


def _between(states: Sequence[Value], outputs: Sequence[Value], values: Sequence[Value]) -> set[Value]:
    """What the outputs compute from the states, with the products that bring in each step's input."""
    past = set(walk.ordered(states))
    inside = set(walk.ordered(states, walk.users_of(values).__getitem__)) & set(walk.ordered(outputs)) - past
    addends = [
        x for value in inside if value.op not in (ops.Concat, ops.MatMul) for x in value.inputs if x not in inside
    ]
    return inside | _up_to_products(addends, past)


def _up_to_products(starts: Sequence[Value], past: Collection[Value] = ()) -> set[Value]:
    def is_open(value: Value) -> bool:
        is_arithmetic = (
            value.op in ops.ELEMENTWISE or value.op in ops.REDUCTIONS or value.op in (ops.Narrow, ops.Concat)
        )
        return value not in past and value.const is None and (is_arithmetic or _is_product(value))

    def operands(value: Value) -> Sequence[Value]:
        if _is_product(value):
            return [x for x in value.inputs if x.op is ops.Concat] if value not in past else ()
        return value.inputs if is_open(value) and value.op is not ops.Concat else ()

    return set(filter(is_open, walk.ordered(starts, operands)))


def _anonymous(outputs: Sequence[Value], inside: Collection[Value]) -> list[Value]:
    random, graph = np.random.default_rng(0), outputs[0].graph
    new: dict[Value, Value] = {}
    inputs: list[Value] = []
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
            new[value] = graph.input(f"input{len(inputs)}", value.dtype, fixed_part(value.shape))
            inputs.append(new[value])
    return [build.with_rank(new[output], 2) for output in outputs]
