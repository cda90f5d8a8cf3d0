"""GELU, exact and by tanh, as tf.nn.gelu, Keras and BERT write it."""

import math

from rewriter.patterns import Expr, Tensor, onnx_op, op, rule


def _is_float32(x: Tensor) -> bool:
    return x.dtype == "float32"


def _halved_products(x: Expr, tail: Expr) -> list[Expr]:
    return [0.5 * x * tail, x * (0.5 * tail)]


@rule(opset=20, where=_is_float32)
def gelu(x: Expr) -> tuple[list[Expr], Expr]:
    tails = [1 + op.Erf(x / math.sqrt(2)), op.Erfc(-x * math.sqrt(0.5))]
    return [form for tail in tails for form in _halved_products(x, tail)], onnx_op.Gelu(x)


@rule(opset=20, where=_is_float32)
def gelu_by_tanh(x: Expr) -> tuple[list[Expr], Expr]:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * op.Pow(x, 3))
    return _halved_products(x, 1 + op.Tanh(inner)), onnx_op.Gelu(x, approximate="tanh")
