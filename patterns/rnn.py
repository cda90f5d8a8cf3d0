"""The plain recurrent cell. One step of it is also a dense layer, so only a repeated one is folded."""

from rewriter.patterns import RNN, Expr, activation, affine, cell


@cell
def rnn(x: Expr, h: Expr) -> RNN:
    return RNN(h=activation(affine(x, h)))
