"""The activations of ONNX's recurrent ops, as TensorFlow graphs write them."""

from rewriter.patterns import Expr, op, spelling


def _clipped(x: Expr) -> list[Expr]:
    return [op.Maximum(op.Minimum(x, 1), 0), op.Minimum(op.Maximum(x, 0), 1), op.Minimum(op.Relu(x), 1)]


@spelling("Sigmoid")
def sigmoid(x: Expr) -> list[Expr]:
    return [op.Sigmoid(x), 1 / (1 + op.Exp(-x))]


@spelling("Tanh")
def tanh(x: Expr) -> Expr:
    return op.Tanh(x)


@spelling("Relu")
def relu(x: Expr) -> list[Expr]:
    return [op.Relu(x), op.Maximum(x, 0)]


@spelling("Softsign")
def softsign(x: Expr) -> list[Expr]:
    return [op.Softsign(x), x / (1 + op.Abs(x))]


@spelling("Softplus")
def softplus(x: Expr) -> Expr:
    return op.Softplus(x)


@spelling("Elu", alpha=1)
def elu(x: Expr) -> Expr:
    return op.Elu(x)


@spelling("LeakyRelu")
def leaky_relu(x: Expr, alpha: Expr) -> Expr:
    return op.LeakyRelu(x, alpha=alpha)


@spelling("ThresholdedRelu")
def thresholded_relu(x: Expr, alpha: Expr) -> list[Expr]:
    return [x * op.Cast(op.Less(alpha, x)), op.Where(op.Less(alpha, x), x, 0)]


@spelling("ScaledTanh")
def scaled_tanh(x: Expr, alpha: Expr, beta: Expr) -> Expr:
    return alpha * op.Tanh(beta * x)


@spelling("HardSigmoid")
def hard_sigmoid(x: Expr, alpha: Expr, beta: Expr) -> list[Expr]:
    return _clipped(alpha * x + beta)


@spelling("HardSigmoid", alpha=1 / 6, beta=0.5)
def hard_sigmoid_by_sixths(x: Expr) -> list[Expr]:
    return [op.Relu6(x + 3) / 6, *_clipped(x / 6 + 0.5)]


# An optimiser may move a hard sigmoid's slope or offset into the weights.


@spelling("HardSigmoid", alpha=1, beta=0)
def unit_ramp(x: Expr) -> list[Expr]:
    return _clipped(x)


@spelling("HardSigmoid", alpha=1 / 6, beta=0)
def ramp_by_sixths(x: Expr) -> Expr:
    return op.Relu6(x) / 6
