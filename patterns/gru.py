"""Gated recurrent units."""

from rewriter.patterns import GRU, Expr, activation, affine, cell, gate


@cell
def gru_reset_before(x: Expr, h: Expr) -> GRU:
    z = gate(affine(x, h))
    r = gate(affine(x, h))
    n = activation(affine(x, r * h))
    h_next = z * h + (1 - z) * n
    return GRU(h=h_next, update=z, reset=r, candidate=n)


@cell
def gru_reset_after(x: Expr, h: Expr) -> GRU:
    z = gate(affine(x, h))
    r = gate(affine(x, h))
    n = activation(affine(x) + r * affine(h))
    h_next = z * h + (1 - z) * n
    return GRU(h=h_next, update=z, reset=r, candidate=n)
