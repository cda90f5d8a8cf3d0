"""Complex arithmetic, on pairs of reals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import Value
from rewriter._source.graph import Node

# These treat the real and the imaginary part alike. Their other operands are no complex numbers.
_LINEAR = frozenset({
    "Add", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "Reshape", "Transpose", "ExpandDims", "Squeeze", "Tile",
    "BroadcastTo", "Fill", "StridedSlice", "Slice", "Split", "SplitBySizes", "Unstack", "Stack", "Concat", "Gather",
    "GatherNd", "Reverse", "Pad", "MirrorPad", "Where", "EnsureShape", "ZerosLike",
})  # fmt: skip


class ComplexPair(NamedTuple):
    real: Value
    imaginary: Value

    @property
    def value(self) -> Value:
        real, imaginary = self
        if real.shape != imaginary.shape or real.shape is None:
            shape = apply(ops.Shape, real + imaginary)
            real, imaginary = (apply(ops.BroadcastTo, part, shape) for part in self)
        return apply(ops.Complex, real, imaginary)


def of_real(x: Value) -> ComplexPair:
    return ComplexPair(x, apply(ops.Fill, apply(ops.Shape, x), x.graph.const(0, x.dtype)))


def pair_of(x: Value) -> ComplexPair | None:
    """None for a complex input, or such a result of a loop or a foreign op."""
    if x.const is not None:
        return ComplexPair(x.graph.const(x.const.real), x.graph.const(x.const.imag))
    if x.op is ops.Choose and (yes := pair_of(x.inputs[1])) and (no := pair_of(x.inputs[2])):
        return ComplexPair(*(x.definition.remade(x.inputs[0], *sides) for sides in zip(yes, no)))
    return ComplexPair(*x.inputs) if x.op is ops.Complex else None


def lower_complex(
    node: Node, inputs: Sequence[Value], plain: Callable[[Sequence[Value]], Sequence[Value]]
) -> Sequence[Value] | None:
    """A node with a complex operand. `plain` lowers the same node for real ones."""
    pairs = {x: pair for x in inputs if x.holds("c") and (pair := pair_of(x))}
    if any(x.holds("c") and x not in pairs for x in inputs):
        return None

    def on_parts(*parts: int) -> Sequence[Value]:
        picks = iter(parts)
        return plain([pairs[x][next(picks)] if x in pairs else x for x in inputs])

    if node.kind in _LINEAR:
        return [ComplexPair(*pair).value for pair in zip(*(on_parts(*[k] * len(inputs)) for k in (0, 1)))]
    if node.kind in ("Size", "Rank"):
        return on_parts(0)
    is_adjoint = node.keywords.get("transpose_a") or node.keywords.get("transpose_b")  # in a batch, it conjugates too
    if node.kind == "MatMul" or (node.kind == "BatchMatMul" and not is_adjoint):
        [rr], [ii], [ri], [ir] = (on_parts(*parts) for parts in ((0, 0), (1, 1), (0, 1), (1, 0)))
        return [ComplexPair(rr - ii, ri + ir).value]
    if node.kind == "Cast":
        return [cast(pairs[inputs[0]], node.keywords["dtype"])]
    if node.kind not in FORMULAS:
        return None
    result = FORMULAS[node.kind](*map(pairs.__getitem__, inputs))
    return [result.value if isinstance(result, ComplexPair) else result]


def cast(x: ComplexPair, dtype: np.dtype[np.generic]) -> Value:
    if dtype.kind != "c":
        return build.cast(x.real, dtype)
    return ComplexPair(*(build.cast(part, np.empty(0, dtype).real.dtype) for part in x)).value


def _sum(op: type[ops.Op], first: tuple[Value, Value], second: tuple[Value, Value]) -> Value:
    """Of two products. Many factors are real or imaginary numbers, whose zero part must cost nothing."""
    is_zero = [any(x.fill == 0 for x in pair) for pair in (first, second)]
    if is_zero[1] and not is_zero[0]:
        return apply(ops.Mul, *first)
    if is_zero[0] and not is_zero[1]:
        return apply(ops.Mul, *second) if op is ops.Add else -apply(ops.Mul, *second)
    if all(is_zero):
        return first[0].graph.const(0, first[0].dtype)
    return apply(op, apply(ops.Mul, *first), apply(ops.Mul, *second))


def _product(x: ComplexPair, y: ComplexPair) -> ComplexPair:
    real = _sum(ops.Sub, (x.real, y.real), (x.imaginary, y.imaginary))
    imaginary = _sum(ops.Add, (x.real, y.imaginary), (x.imaginary, y.real))
    if real.shape == imaginary.shape == ():
        real = apply(ops.BroadcastTo, real, apply(ops.Shape, x.real * y.real))
    return ComplexPair(real, imaginary)


def _conjugate(x: ComplexPair) -> ComplexPair:
    return ComplexPair(x.real, -x.imaginary)


def _power(x: ComplexPair) -> Value:
    return apply(ops.Add, *(apply(ops.Square, part) for part in x))


def _quotient(x: ComplexPair, y: ComplexPair) -> ComplexPair:
    if y.imaginary.fill == 0:
        return ComplexPair(*(part / y.real for part in x))
    return ComplexPair(*(part / _power(y) for part in _product(x, _conjugate(y))))


def _magnitude(x: ComplexPair) -> Value:
    return apply(ops.Sqrt, _power(x))


def _angle(x: ComplexPair) -> Value:
    return apply(ops.Atan2, x.imaginary, x.real)


def _exp(x: ComplexPair) -> ComplexPair:
    turn = ComplexPair(apply(ops.Cos, x.imaginary), apply(ops.Sin, x.imaginary))
    return turn if x.real.fill == 0 else ComplexPair(*(apply(ops.Exp, x.real) * part for part in turn))


FORMULAS: dict[str, Callable[..., ComplexPair | Value]] = {
    "Real": lambda x: x.real,
    "Imag": lambda x: x.imaginary,
    "Conj": _conjugate,
    "ComplexAbs": _magnitude,
    "Angle": _angle,
    "Mul": _product,
    "Square": lambda x: _product(x, x),
    "Div": _quotient,
    "Exp": _exp,
    "Log": lambda x: ComplexPair(apply(ops.Log, _magnitude(x)), _angle(x)),
}
