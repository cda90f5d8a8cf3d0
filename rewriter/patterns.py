"""The pattern language. docs/patterns.md is its manual."""

from rewriter._language import expressions as _expressions
from rewriter._language.cells import GRU, LSTM, RNN
from rewriter._language.declarations import Tensor, cell, rule, spelling, variable, variable_read, variable_write
from rewriter._language.expressions import Expr, activation, affine, gate

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Expr",
    "Tensor",
    "activation",
    "affine",
    "cell",
    "gate",
    "onnx_op",
    "op",
    "rule",
    "spelling",
    "variable",
    "variable_read",
    "variable_write",
]

op = _expressions.OpFactory(_expressions.Op)
"""`op.Relu6(x)` stands for that TensorFlow op."""

onnx_op = _expressions.OpFactory(_expressions.OnnxOp)
"""`onnx_op.Softplus(x)` stands for that ONNX op, in a rule's replacement."""
