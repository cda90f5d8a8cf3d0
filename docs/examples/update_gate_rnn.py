"""TensorFlow's UGRNNCell: a GRU whose reset gate is always open."""

from rewriter.patterns import GRU, Expr, activation, affine, cell, gate


@cell
def update_gate_rnn(x: Expr, h: Expr) -> GRU:
    z = gate(affine(x, h))
    n = activation(affine(x, h))
    h_next = z * h + (1 - z) * n
    return GRU(h=h_next, update=z, reset=1, candidate=n)
