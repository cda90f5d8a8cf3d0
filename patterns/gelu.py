"""GELU, exact and by tanh, as tf.nn.gelu and Keras write it."""

import math

from rewriter.patterns import Expr, Tensor, onnx_op, op, rule


def _is_float32(x: Tensor) -> bool:
    return x.dtype == "float32"


@rule(opset=20, where=_is_float32)
def gelu(x: Expr) -> tuple[list[Expr], Expr]:
    tails = [1 + op.Erf(x / math.sqrt(2)), op.Erfc(-x * math.sqrt(0.5))]
    return [0.5 * x * tail for tail in tails], onnx_op.Gelu(x)


@rule(opset=20, where=_is_float32)
def gelu_by_tanh(x: Expr) -> tuple[Expr, Expr]:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * op.Pow(x, 3))
    return 0.5 * x * (1 + op.Tanh(inner)), onnx_op.Gelu(x, approximate="tanh")
