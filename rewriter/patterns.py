"""The pattern language. docs/patterns.md is its manual."""

from rewriter._app.authoring import op_names as _names
from rewriter._language import declarations as _declarations
from rewriter._language import expressions as _expressions
from rewriter._language.cells import GRU, LSTM, RNN
from rewriter._language.declarations import Tensor, cell, rule, spelling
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

op = _expressions.OpFactory(_expressions.OpExpr, _names.TENSORFLOW.check)
"""`op.Relu6(x)` stands for that TensorFlow op."""

onnx_op = _expressions.OpFactory(_expressions.OnnxOp, _names.ONNX.check)
"""`onnx_op.Softplus(x)` stands for that ONNX op, in a rule's replacement."""

variable = _declarations.checking_ops(_declarations.variable, _names.TENSORFLOW.check)
variable_read = _declarations.checking_ops(_declarations.variable_read, _names.TENSORFLOW.check)
variable_write = _declarations.checking_ops(_declarations.variable_write, _names.TENSORFLOW.check)
