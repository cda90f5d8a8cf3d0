"""ONNX forms that keep every digit: of functions that ONNX lacks, and that onnxruntime lacks for float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from rewriter._ir.ops.definition import Tensor, Writer

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_TAIL_DEGREE = 9  # which leaves a relative error below float32's own
_TAIL_END = 11  # erfc is no float32 from here on


def log1p(b: Writer, x: Tensor) -> Tensor:
    """Near zero, what the sum lost to rounding is put back."""
    total = b.op("Add", x, 1)
    plain, lost = b.op("Log", total), b.op("Sub", x, b.op("Sub", total, 1))
    return b.op("Where", _is_small(b, x), b.op("Add", plain, b.op("Div", lost, total)), plain)


def expm1(b: Writer, x: Tensor) -> Tensor:
    """Near zero it is 2t / (1 - t) for t = tanh(x / 2), in which nothing cancels."""
    t = b.op("Tanh", b.op("Mul", x, 0.5))
    near_zero = b.op("Div", b.op("Add", t, t), b.op("Sub", 1, t))
    return b.op("Where", _is_small(b, x), near_zero, b.op("Sub", b.op("Exp", x), 1))


def _is_small(b: Writer, x: Tensor) -> Tensor:
    return b.op("Less", b.op("Abs", x), 0.5)


def erfc(b: Writer, x: Tensor) -> Tensor:
    """1 - erf(x) is 0 from x = 4 on. With t = 2 / (2 + |x|), the tail is t * exp(polynomial(t - 1/2) - x * x)."""
    if is_float64(x):
        return b.cast(erfc(b, b.in_float32(x, "Erfc")), np.dtype("float64"))
    z = b.op("Abs", x)
    t = b.op("Div", 2, b.op("Add", z, 2))
    centred = b.op("Sub", t, 0.5)
    highest, *others = _tail_polynomial()
    total: Tensor = highest
    for coefficient in others:
        total = b.op("Add", b.op("Mul", centred, total), coefficient)
    tail = b.op("Mul", b.op("Mul", t, b.op("Exp", total)), b.op("Exp", b.op("Neg", b.op("Mul", z, z))))
    return b.op("Where", b.op("Less", x, 0), b.op("Sub", 2, tail), tail)


@functools.cache
def _tail_polynomial() -> list[float]:
    """Its coefficients, the highest first. They are rounded, so that every machine writes the same bytes."""
    least = 2 / (2 + _TAIL_END)
    t = least + (1 - least) * (np.polynomial.chebyshev.chebpts1(64) + 1) / 2
    z = 2 / t - 2
    exponents = np.log(np.vectorize(math.erfc)(z) / t) + z * z
    return np.polyfit(t - 0.5, exponents, _TAIL_DEGREE).round(8).tolist()


def is_float64(x: Tensor) -> bool:
    return bool(x.dtype.numpy() == np.float64)


def _halved_gap(b: Writer, function: Callable[[Writer, Tensor], Tensor], x: Tensor) -> Tensor:
    return b.op("Mul", b.op("Sub", function(b, x), function(b, b.op("Neg", x))), 0.5)


def _asinh(b: Writer, x: Tensor) -> Tensor:
    size = b.op("Abs", x)
    inverse = b.op("Reciprocal", size)
    root = b.op("Sqrt", b.op("Add", b.op("Mul", inverse, inverse), 1))
    return b.op("Mul", b.op("Sign", x), log1p(b, b.op("Add", size, b.op("Div", size, b.op("Add", inverse, root)))))


def _acosh(b: Writer, x: Tensor) -> Tensor:
    above = b.op("Sub", x, 1)
    return log1p(b, b.op("Add", above, b.op("Mul", b.op("Sqrt", above), b.op("Sqrt", b.op("Add", x, 1)))))


def _elu(b: Writer, x: Tensor, alpha: float = 1) -> Tensor:
    return b.op("Where", b.op("Greater", x, 0), x, b.op("Mul", expm1(b, x), alpha))


def _softplus(b: Writer, x: Tensor) -> Tensor:
    return b.op("Add", b.op("Max", x, 0), log1p(b, b.op("Exp", b.op("Neg", b.op("Abs", x)))))


IN_FLOAT64: dict[str, Callable[[Writer, Tensor], Tensor]] = {
    "Tan": lambda b, x: b.op("Div", b.op("Sin", x), b.op("Cos", x)),
    "Sinh": lambda b, x: _halved_gap(b, expm1, x),
    "Cosh": lambda b, x: b.op("Mul", b.op("Add", b.op("Exp", x), b.op("Exp", b.op("Neg", x))), 0.5),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda b, x: _halved_gap(b, log1p, x),
    "Elu": _elu,
    "Selu": lambda b, x: b.op("Mul", _elu(b, x, SELU_ALPHA), SELU_SCALE),
    "Softplus": _softplus,
    "Softsign": lambda b, x: b.op("Div", x, b.op("Add", b.op("Abs", x), 1)),
}
