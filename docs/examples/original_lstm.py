"""The LSTM as it was first published, without a forget gate."""

from rewriter.patterns import LSTM, Expr, activation, affine, cell, gate


@cell
def original_lstm(x: Expr, h: Expr, c: Expr) -> LSTM:
    i = gate(affine(x, h))
    o = gate(affine(x, h))
    g = activation(affine(x, h))
    c_next = c + i * g
    h_next = o * activation(c_next)
    return LSTM(h=h_next, c=c_next, input=i, forget=1, output=o, candidate=g)
