"""Long short-term memory."""

from rewriter.patterns import LSTM, Expr, activation, affine, cell, gate


@cell
def lstm(x: Expr, h: Expr, c: Expr) -> LSTM:
    i = gate(affine(x, h, peephole=c))
    f = gate(affine(x, h, peephole=c))
    g = activation(affine(x, h))
    c_next = f * c + i * g
    o = gate(affine(x, h, peephole=c_next))
    h_next = o * activation(c_next)
    return LSTM(h=h_next, c=c_next, input=i, forget=f, output=o, candidate=g)


@cell
def coupled_lstm(x: Expr, h: Expr, c: Expr) -> LSTM:
    f = gate(affine(x, h, peephole=c))
    g = activation(affine(x, h))
    c_next = f * c + (1 - f) * g
    o = gate(affine(x, h, peephole=c_next))
    h_next = o * activation(c_next)
    return LSTM(h=h_next, c=c_next, input=1 - f, forget=f, output=o, candidate=g)
