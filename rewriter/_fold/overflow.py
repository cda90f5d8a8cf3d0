"""A proof that a cell's activations never see a large number, for any input and any number of steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._match.activations import Activation
from rewriter._match.weights import Cell

_SAFE = 80.0  # exp() of this is a float32
_WITHIN_ONE = ("Sigmoid", "HardSigmoid", "Tanh", "Softsign", "Softmax")


def may_overflow(cell: Cell, inputs: Sequence[Value], initial: Sequence[Value | None]) -> bool:
    """False if there is a bound on h that a step keeps, and under which every Softplus is safe."""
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
