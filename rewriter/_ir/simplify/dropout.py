"""Dropout whose rate is zero and noise whose scale is zero, which come out the same for any draw."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rewriter._ir import ops
from rewriter._ir.simplify.registry import rule
from rewriter._ir.value import Array, Value

_MONOTONIC = (ops.Add, ops.Sub, ops.Mul, ops.Floor, ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual)
_DEPTH = 8


class _Extremes(NamedTuple):
    shape: Value
    ends: Array  # the results for the smallest and the largest draw


@rule(ops.Floor, ops.GreaterEqual, ops.Greater, ops.Less, ops.LessEqual)
def _constant_mask(value: Value) -> Value | None:
    noise = _noise(value, _DEPTH)
    if noise is None or noise.ends[0] != noise.ends[1]:
        return None
    return value.graph.op(ops.Fill, noise.shape, value.graph.const(noise.ends[0], value.dtype))


@rule(ops.Mul)
def _noise_times_zero(value: Value) -> Value | None:
    for noise, factor in (value.inputs, value.inputs[::-1]):
        if noise.op in (ops.RandomUniform, ops.RandomStandardNormal) and factor.shape == () and factor.scalar == 0:
            return value.graph.op(ops.Fill, noise.inputs[0], factor)
    return None


def _noise(value: Value, depth: int) -> _Extremes | None:
    if value.op is ops.RandomUniform and value.dtype is not None and value.holds("f"):
        # TensorFlow draws a mantissa for [1, 2) and subtracts 1.
        return _Extremes(value.inputs[0], np.array([0, 1 - np.finfo(value.dtype).eps], value.dtype))
    varying = [operand for operand in value.inputs if operand.shape != () or operand.const is None]
    if value.op not in _MONOTONIC or len(varying) != 1 or not depth:
        return None
    noise = _noise(varying[0], depth - 1)
    if noise is None:
        return None
    operands = [noise.ends if operand is varying[0] else operand.const for operand in value.inputs]
    return _Extremes(noise.shape, value.definition.evaluate(*operands))
