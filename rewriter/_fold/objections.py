"""What each runtime computes correctly. A cell that it would get wrong stays as ordinary ops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rewriter._base.options import Options
from rewriter._base.targets import Target
from rewriter._ir import ops
from rewriter._ir.sizes import Size, fixed
from rewriter._ir.value import FLOAT32, Value
from rewriter._match.activations import Activation
from rewriter._match.steps import Step
from rewriter._match.weights import Cell

_SAFE = 80.0  # exp() of this is a float32
_WITHIN_ONE = ("Sigmoid", "HardSigmoid", "Tanh", "Softsign", "Softmax")


def objection(options: Options, steps: list[Step], count: Size | None) -> str | None:
    """`steps` is a chain, or the one step of a loop that runs `count` times."""
    step, cell = steps[-1], steps[-1].cell
    dtypes = {weights.dtype for weights in (cell.input_weights, cell.recurrent_weights)} - {FLOAT32}
    if dtypes:
        return f"it computes in {dtypes.pop()}, and only float32 cells are folded"
    has_fixed_steps = options.steps or (fixed(count) and not (options.dynamic_time or options.stream))
    is_static = bool(has_fixed_steps and (options.batch_size or fixed(step.hidden.size(0))))
    if reason := by_the_target(options.target, cell, bool(step.mask), is_static):
        return reason
    if any(activation.name == "Softplus" for activation in cell.activations):
        inputs = [x for each in steps for x in each.inputs]
        if options.expose_state or _may_overflow(cell, inputs, steps[0].before):
            return "onnxruntime's recurrent Softplus overflows on large values, and nothing here rules them out"
    return None


def by_the_target(target: Target, cell: Cell, is_masked: bool, is_static: bool) -> str | None:
    if is_masked and target.lengths and not (is_static and target.takes_lengths_at_fixed_sizes):
        return target.lengths
    if cell.kind == "GRU" and not cell.resets_after and target.early_reset:
        return target.early_reset
    if cell.peepholes is not None and target.peepholes:
        return target.peepholes
    if cell.clip and not target.clips_gates:
        return f"it is not known how {target.name} clips what enters a gate"
    counts = [len(activation.parameters) for activation in cell.activations]
    if target.pads_gru_parameters and cell.kind == "GRU" and counts[0] < counts[1]:
        return f"{target.name} would give the candidate's alpha and beta to the gates"
    for name in (activation.name for activation in cell.activations):
        if target.activations is not None and name not in target.activations:
            return f"{target.name} has no {name} activation in recurrent ops"
        if name in target.wrong_activations:
            return target.wrong_activations[name]
    return None


def takes_both_directions(options: Options, cell: Cell) -> bool:
    """A runtime that pads a GRU's alphas then finds that the two directions' differ."""
    counts = {len(activation.parameters) for activation in cell.activations}
    return not options.target.pads_gru_parameters or cell.kind != "GRU" or len(counts) == 1


def are_safe_in_a_loop(values: Iterable[Value]) -> bool:
    """onnxruntime's optimiser can crash on float16 weights that are split between a loop and the graph around it."""
    return all(value.dtype != "float16" for value in values)


def _may_overflow(cell: Cell, inputs: Sequence[Value], initial: Sequence[Value | None]) -> bool:
    """A proof that a cell's activations never see a large number, for any input and any number of steps.

    False if there is a bound on h that a step keeps, and under which every Softplus is safe.
    """
    x = max(map(_bound, inputs))
    if math.isinf(x) or cell.projection is not None or cell.peepholes is not None:
        return True
    if cell.kind != "RNN" and cell.activations[0].name not in ("Sigmoid", "HardSigmoid"):
        return True
    if cell.kind == "LSTM" and cell.activations[-1].name == "Softplus":
        return True  # c may grow with every step
    from_input = np.abs(cell.input_weights.array).sum(1) * x + np.abs(cell.bias.array).reshape(2, -1).sum(0)
    gain = np.abs(cell.recurrent_weights.array).sum(1)
    first = initial[0]
    start = 0.0 if first is None else _bound(first.inputs[0] if first.op is ops.Carried else first)
    for h in (1, 2, 4, 8, 16, 32, 64):
        argument = float((from_input + gain * h)[-cell.units :].max())  # the candidate's rows come last
        if start <= h and argument <= _SAFE and _result(cell.activations[-1], argument) <= h:
            return False
    return True


def _result(activation: Activation, argument: float) -> float:
    if activation.name == "Softplus":
        return argument + math.log(2)
    return 1.0 if activation.name in _WITHIN_ONE else math.inf


def _bound(value: Value) -> float:
    """The largest magnitude of any element."""
    while not value.is_constant and (value.op.is_movement or value.op is ops.Gather):
        value = value.inputs[0]
    if value.is_constant:
        return float(np.abs(value.fill if value.const is None else value.const).max(initial=0))
    return 1.0 if value.op.name in _WITHIN_ONE else math.inf
