"""One step of ONNX's LSTM, GRU or RNN, as ordinary ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import Array, Value
from rewriter._lower.fused_cells import columns, gru_step, lstm_step, within

# Those of ONNX's recurrent ops that no op of the same name computes. Each takes its parameters after x.
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Affine": lambda x, alpha, beta: x * alpha + beta,
    "HardSigmoid": lambda x, alpha, beta: apply(
        ops.Minimum, apply(ops.Relu, _ACTIVATIONS["Affine"](x, alpha, beta)), 1
    ),
    "ScaledTanh": lambda x, alpha, beta: apply(ops.Tanh, x * beta) * alpha,
    "LeakyRelu": lambda x, alpha: apply(ops.LeakyRelu, x, alpha=alpha),
    "ThresholdedRelu": lambda x, alpha: apply(ops.Where, apply(ops.Less, x.graph.const(alpha, x.dtype), x), x, 0),
    "Elu": lambda x, alpha: apply(ops.Elu, x) if alpha == 1 else _scaled_elu(x, alpha),
}


class OnnxCell(NamedTuple):
    """One direction, with its weights and its gates as ONNX lays them out."""

    kind: str
    weights: Array
    recurrent: Array
    bias: Array
    peepholes: Array | None
    activations: Sequence[tuple[str, Sequence[float]]]  # each with its parameters
    resets_after: bool
    clip: float = 0  # of each gate's argument

    def step(self, x: Value, states: Sequence[Value]) -> list[Value]:
        of_input, of_state = np.split(self.bias, 2)
        functions = [functools.partial(activated, name, parameters) for name, parameters in self.activations]
        if self.kind == "GRU":
            return [self._gru(_dense(x, self.weights, of_input), states[0], of_state, functions)]
        total = _dense(build.concat([x, states[0]], 1), np.hstack([self.weights, self.recurrent]), of_input + of_state)
        if self.kind == "RNN":
            return [functions[0](within(total, self.clip))]
        arguments = dict(zip("iofg", columns(total, 4)))
        peepholes = {} if self.peepholes is None else dict(zip("iof", np.split(self.peepholes, 3)))

        def argument(name: str, c: Value) -> Value:
            own = arguments[name]
            if name in peepholes:
                own = own + c * c.graph.const(peepholes[name])
            return within(own, self.clip)

        step = lstm_step(argument, states[1], functions[1], squash=functions[0], shown_by=functions[2])
        return [step.h, step.c]

    def _gru(self, from_input: Value, h: Value, bias: Array, functions: Sequence[Callable[[Value], Value]]) -> Value:
        count = 3 if self.resets_after else 2  # of the products that read h itself
        rows, given = count * len(bias) // 3, columns(from_input, 3)
        kept = columns(_dense(h, self.recurrent[:rows], bias[:rows]), count)
        update, reset = (within(given[k] + kept[k], self.clip) for k in (0, 1))

        def argument(r: Value) -> Value:
            recurring = r * kept[2] if self.resets_after else _dense(r * h, self.recurrent[rows:], bias[rows:])
            return within(given[2] + recurring, self.clip)

        return gru_step(reset, update, argument, h, *functions)[-1]


def activated(name: str, parameters: Sequence[float], x: Value) -> Value:
    return _ACTIVATIONS[name](x, *parameters) if name in _ACTIVATIONS else apply(ops.Op.defined[name], x)


def _scaled_elu(x: Value, alpha: float) -> Value:
    return apply(ops.Relu, x) + apply(ops.Elu, apply(ops.Minimum, x, 0)) * alpha


def _dense(x: Value, weights: Array, bias: Array) -> Value:
    return x @ x.graph.const(weights.T) + x.graph.const(bias)
