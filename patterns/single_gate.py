"""Cells that blend the state and a candidate by one gate. Each is a GRU whose reset gate does nothing."""

from rewriter.patterns import GRU, Expr, activation, affine, cell, gate


@cell
def ugrnn(x: Expr, h: Expr) -> GRU:
    z = gate(affine(x, h))
    n = activation(affine(x, h))
    h_next = z * h + (1 - z) * n
    return GRU(h=h_next, update=z, reset=1, candidate=n)


@cell
def minimal_rnn(x: Expr, h: Expr) -> GRU:
    """MinimalRNNCell's gate reads the candidate, which is then one more input: it does not depend on h."""
    z = gate(affine(x, h))
    n = activation(affine(x))
    h_next = z * h + (1 - z) * n
    return GRU(h=h_next, update=z, reset=1, candidate=n)


@cell
def sru(x: Expr, c: Expr) -> GRU:
    """Only SRUCell's state is recurrent. Its highway output is computed from the whole sequence of states."""
    f = gate(affine(x))
    n = activation(affine(x))
    c_next = f * c + (1 - f) * n
    return GRU(h=c_next, update=f, reset=1, candidate=n)
