"""The equations of the fused cells. Such an op is spelled out as ordinary steps, so that the same patterns fold it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from rewriter._ir import build, loop, ops
from rewriter._ir.build import apply
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._lower.common.arithmetic import clipped

CellStep: TypeAlias = Callable[[Value, Sequence[Value]], list[Value]]  # from x and the states, h first, the next ones


class LstmStep(NamedTuple):
    i: Value
    c: Value
    f: Value
    o: Value
    g: Value
    shown: Value  # c after its activation
    h: Value


def columns(x: Value, count: int) -> list[Value]:
    width = fixed(x.size(-1))
    if width is None:
        raise ValueError("the shape of its weights is unknown")
    return [build.narrow(x, -1, k * width // count, (k + 1) * width // count) for k in range(count)]


def tanh(x: Value) -> Value:
    return apply(ops.Tanh, x)


def sigmoid(x: Value) -> Value:
    return apply(ops.Sigmoid, x)


def within(x: Value, bound: float) -> Value:
    """A bound that is not positive means none."""
    return clipped(x, -bound, bound) if bound > 0 else x


def normalised(x: Value, epsilon: float) -> Value:
    """Along its last axis."""
    centred = x - build.reduce(ops.Mean, x, [-1], keep_dims=True)
    variance = build.reduce(ops.Mean, apply(ops.Square, centred), [-1], keep_dims=True)
    return centred * apply(ops.Rsqrt, variance + epsilon)


def lstm_step(
    gate: Callable[[str, Value], Value],
    c: Value,
    activation: Callable[[Value], Value] = tanh,
    clip: float = 0,
    is_coupled: bool = False,
    squash: Callable[[Value], Value] = sigmoid,
    shown_by: Callable[[Value], Value] | None = None,
) -> LstmStep:
    """`gate` gives the argument of "i", "f", "g" or "o", from the c that its peephole would see."""
    f = squash(gate("f", c))
    i = f.graph.const(1, f.dtype) - f if is_coupled else squash(gate("i", c))
    g = activation(gate("g", c))
    c = within(f * c + i * g, clip)
    o, shown = squash(gate("o", c)), (shown_by or activation)(c)
    return LstmStep(i, c, f, o, g, shown, o * shown)


def plain_lstm_step(arguments: Value, order: str, c: Value) -> LstmStep:
    """The gates' arguments lie side by side, in an order such as "ifgo"."""
    gates = dict(zip(order, columns(arguments, 4)))
    return lstm_step(lambda name, seen: gates[name], c)


def gru_step(
    reset: Value,
    update: Value,
    candidate: Callable[[Value], Value],
    h: Value,
    squash: Callable[[Value], Value] = sigmoid,
    activation: Callable[[Value], Value] = tanh,
) -> list[Value]:
    """From the arguments of its gates, and that of its candidate for a reset gate. Returns those three, and h."""
    r, z = squash(reset), squash(update)
    n = activation(candidate(r))
    return [r, z, n, n + z * (h - n)]


def run_over(step: CellStep, x: Value, initial: Sequence[Value], lengths: Value | None, backwards: bool) -> list[Value]:
    """The sequence of h, and the final states. Past its length, a row keeps its states and gives zeros."""

    def ordered(steps: Value) -> Value:
        if backwards and lengths:
            return apply(ops.ReverseSequence, steps, lengths, seq_dim=0, batch_dim=1)
        return build.reverse(steps, 0) if backwards else steps

    def masked(time: Value, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        following = step(build.gather(ordered(x), time), states)
        if lengths is None:
            return following, following[:1]
        live = build.expand_dims(apply(ops.Less, time, lengths), 1)
        kept = [apply(ops.Where, live, new, old) for new, old in zip(following, states)]
        return kept, [apply(ops.Where, live, following[0], 0)]

    *finals, outputs = loop.scan(masked, build.size_value(x.graph, x.dims[0]), initial)
    return [ordered(outputs), *finals]
