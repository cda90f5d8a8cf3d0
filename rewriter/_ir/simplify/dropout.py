"""Dropout whose rate is zero and noise whose scale is zero, which come out the same for any draw."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rewriter._ir import kinds
from rewriter._ir.simplify.registry import rule
from rewriter._ir.value import Array, Value

_MONOTONIC: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
}
_DEPTH = 8


class _Noise(NamedTuple):
    shape: Value
    ends: Array  # the results for the smallest and the largest draw


@rule("Floor", "GreaterEqual", "Greater", "Less", "LessEqual")
def _constant_mask(value: Value) -> Value | None:
    noise = _noise(value, _DEPTH)
    if noise is None or noise.ends[0] != noise.ends[1]:
        return None
    return value.graph.op("Fill", noise.shape, value.graph.const(noise.ends[0], value.dtype))


@rule("Mul")
def _noise_times_zero(value: Value) -> Value | None:
    for noise, factor in (value.inputs, value.inputs[::-1]):
        if noise.op in ("RandomUniform", "RandomStandardNormal") and factor.shape == () and factor.scalar == 0:
            return value.graph.op("Fill", noise.inputs[0], factor)
    return None


def _noise(value: Value, depth: int) -> _Noise | None:
    if value.kind in kinds.UNIFORM and value.dtype is not None and value.dtype.kind == "f":
        # TensorFlow draws a mantissa for [1, 2) and subtracts 1.
        draw = value.inputs[0] if value.op == "Output" else value
        return _Noise(draw.inputs[0], np.array([0, 1 - np.finfo(value.dtype).eps], value.dtype))
    varying = [operand for operand in value.inputs if operand.shape != () or operand.const is None]
    if value.op not in _MONOTONIC or len(varying) != 1 or not depth:
        return None
    noise = _noise(varying[0], depth - 1)
    if noise is None:
        return None
    operands = [noise.ends if operand is varying[0] else operand.const for operand in value.inputs]
    return _Noise(noise.shape, _MONOTONIC[value.op](*operands))
