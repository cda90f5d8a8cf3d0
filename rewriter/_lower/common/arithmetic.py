"""Elementwise ops, sizes, reductions and random draws."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from rewriter._ir import build, loop, ops
from rewriter._ir.value import BOOL, FLOAT32, INT32, INT64, TEXT, DType, Value
from rewriter._lower import complex_numbers
from rewriter._lower.common.registry import axis_of, common, for_each, integers
from rewriter._source import kinds


def _elementwise(op: type[ops.Op], *inputs: Value) -> Value | None:
    if inputs[0].dtype == TEXT and op not in (ops.Equal, ops.NotEqual):
        return None
    return build.apply(op, *inputs)


for_each(_elementwise, (kinds.ELEMENTWISE | {"Softmax", "LogSoftmax"}) - {"Clip", "Cast", "Div", "LeakyRelu"})


@common("Unchanged", any_type=True)
def _unchanged(x: Value, *others: Value) -> Value:
    return x


@common("LeakyRelu")
def _leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return build.apply(ops.LeakyRelu, x, alpha=alpha)


@common("Cast")
def _cast(x: Value, *, dtype: object) -> Value | None:
    if not isinstance(dtype, np.dtype):
        return None
    return complex_numbers.cast(complex_numbers.of_real(x), dtype) if dtype.kind == "c" else build.cast(x, dtype)


@common("Div")
def divide(x: Value, y: Value) -> Value:
    return build.apply(ops.Div if x.holds("f") else ops.TruncateDiv, x, y)


@common("Clip")
def clipped(x: Value, low: Value | float, high: Value | float) -> Value:
    return build.apply(ops.Maximum, build.apply(ops.Minimum, x, high), low)


def select_rows(condition: Value, yes: Value, no: Value) -> Value | None:
    """Unlike broadcasting, a vector here picks rows."""
    rank = yes.rank if no.rank is None else no.rank
    if rank is None or condition.rank is None:
        return None
    condition = build.by_row(condition, rank) if condition.rank == 1 else condition
    return build.apply(ops.Where, build.cast(condition, BOOL), yes, no)


@common("FakeQuantise")
def _fake_quantise(
    x: Value, *bounds: Value, low: float = -6, high: float = 6, bits: int = 8, is_narrow: bool = False
) -> Value | None:
    """Rounding to a grid, which is moved so that zero lies on it. Operands take the place of `low` and `high`."""
    if any(bound.const is None for bound in bounds):
        return None
    given = [bound.array for bound in bounds] or [np.array(low), np.array(high)]
    least, most = (bound.astype(np.float32) for bound in given)
    if not (least < most).all():
        return None
    first, last = np.float32(is_narrow), np.float32(2**bits - 1)
    step, steps_in_one = (most - least) / (last - first), (last - first) / (most - least)
    zero = np.floor(np.clip(first - least / step, first, last) + np.float32(0.5))
    start, end = (x.graph.const((code - zero) * step) for code in (first, last))
    within = build.apply(ops.Minimum, build.apply(ops.Maximum, x, start), end)
    codes = (within - start) * x.graph.const(steps_in_one)
    rounded = build.apply(ops.Floor, codes + 0.5)
    return rounded * x.graph.const(step) + start


def _draw(op: type[ops.Op], shape: Value, *seeds: Value, dtype: DType = FLOAT32) -> Value | None:
    """ONNX cannot repeat the source's draws, so a seed means nothing, unless it makes them a constant."""
    if seeds and all(operand.const is not None for operand in (shape, *seeds)):
        return None
    return build.apply(op, shape, *loop.iterations_around(shape.graph), dtype=dtype, draw=object())


common("RandomUniform", any_type=True)(functools.partial(_draw, ops.RandomUniform))
common("RandomNormal", any_type=True)(functools.partial(_draw, ops.RandomStandardNormal))


@common("Multinomial")
def _multinomial(logits: Value, count: Value, *, dtype: DType = INT64) -> Value | None:
    if count.scalar is None:
        return None
    operands = build.with_rank(logits, 2), *loop.iterations_around(logits.graph)
    return build.apply(ops.Multinomial, *operands, samples=count.scalar, dtype=dtype, draw=object())


@common("Shape", any_type=True)
def _shapes(*inputs: Value, dtype: DType = INT32) -> list[Value]:
    reals = [x.inputs[0] if x.op is ops.Complex else x for x in inputs]
    return [build.cast(build.apply(ops.Shape, x), dtype) for x in reals]


@common("Size")
def _size(x: Value, *, dtype: DType = INT32) -> Value:
    return build.cast(build.reduce(ops.Prod, build.apply(ops.Shape, x), [0]), dtype)


@common("Rank")
def _rank(x: Value) -> Value | None:
    return build.take(build.apply(ops.Shape, build.apply(ops.Shape, x)), 0, 0)


def _filled_like(number: int, x: Value) -> Value:
    return build.apply(ops.Fill, build.apply(ops.Shape, x), x.graph.const(number, x.dtype))


common("ZerosLike")(functools.partial(_filled_like, 0))
common("OnesLike")(functools.partial(_filled_like, 1))


def _reduce(op: type[ops.Op], x: Value, axes: Value, *, keep_dims: bool = False) -> Value | None:
    listed = integers(axes)
    return None if listed is None else build.reduce(op, x, listed, bool(keep_dims))


def _arg_extreme(op: type[ops.Op], x: Value, along: Value, *, dtype: DType = INT64) -> Value | None:
    axis = axis_of(x, along)
    return None if axis is None else build.apply(op, x, axis=axis, dtype=dtype)


for_each(_reduce, kinds.REDUCTIONS)
for_each(_arg_extreme, ["ArgMax", "ArgMin"])


@common("OneHot")
def _one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return build.apply(ops.OneHot, indices, depth, on, off, axis=axis, dtype=on.dtype)


@common("Cumsum")
def _cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value | None:
    if axis.scalar is None:
        return None
    return build.apply(ops.Cumsum, x, build.reshape(axis, ()), exclusive=exclusive, reverse=reverse)


@common("CumulativeLogsumexp")
def _cumulative_logsumexp(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value | None:
    """Step by step. The exponentials of a long sequence span more than a float holds, whatever is taken off."""
    along, apply = axis_of(x, axis), build.apply
    if along is None or x.rank is None:
        return None
    steps = build.move_axis(x, along, 0)
    steps = build.reverse(steps, 0) if reverse else steps

    def step(time: Value, totals: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        pair = totals[0], build.gather(steps, time)
        high, low = apply(ops.Maximum, *pair), apply(ops.Minimum, *pair)
        gap = apply(ops.Where, apply(ops.Less, low, high), low - high, 0)  # both may be infinite
        total = high + apply(ops.Log1p, apply(ops.Exp, gap))
        return [total], [totals[0] if exclusive else total]

    start = build.full(x.graph, steps.dims[1:], np.finfo(x.dtype).min if exclusive else -np.inf, x.dtype)
    _, sums = loop.scan(step, build.size_value(x.graph, steps.dims[0]), [start])
    return build.move_axis(build.reverse(sums, 0) if reverse else sums, 0, along)


@common("TopK")
def _top_k(x: Value, count: Value | None = None, *, k: int = 1, index_type: DType = INT32) -> list[Value]:
    whole = build.apply(ops.TopK, x, count or x.graph.const(k, INT32), index_type=index_type)
    return [build.output(whole, 0), build.output(whole, 1)]
