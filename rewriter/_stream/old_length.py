"""Plain numbers that match the old length and act on the steps, as in sum(h) / 32. Nothing proves what they mean."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.ops.definition import Fate
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import INT32, Value
from rewriter._stream.timeline import Timed

_JOINS = frozenset({ops.Stack, ops.Concat})
_SQUASHES = frozenset({ops.Sigmoid, ops.Tanh})
_HANDS_ON = (ops.ELEMENTWISE | ops.MOVEMENTS | ops.REDUCTIONS | _JOINS | {ops.Cast}) - ops.PREDICATES - _SQUASHES
_FUNCTIONS: dict[type[ops.Op] | None, tuple[str, Callable[[float], float]]] = {
    None: ("{}", float),
    ops.Reciprocal: ("1 / ({})", lambda n: 1 / n),
    ops.Sqrt: ("sqrt({})", math.sqrt),
    ops.Rsqrt: ("1 / sqrt({})", lambda n: n**-0.5),
    ops.Log: ("log({})", math.log),
}


class Doubt(NamedTuple):
    value: Value
    what: str  # it does with the length
    following: Callable[[Sequence[Value]], Value] | None  # from its operands, the op where it means the length


class _OfLength(NamedTuple):
    """function(width * (T + offset))"""

    offset: int = 0
    width: int = 1
    function: type[ops.Op] | None = None

    def number(self, steps: int) -> float:
        count = self.width * (steps + self.offset)
        return _FUNCTIONS[self.function][1](count) if count > 1 else math.nan

    def value(self, steps: Value, like: Value) -> Value:
        count = build.cast((steps + self.offset) * self.width, like.dtype)
        return build.apply(self.function, count) if self.function else count

    def __str__(self) -> str:
        count = f"T {'+' if self.offset > 0 else '-'} 1" if self.offset else "T"
        scaled = f"{self.width} * ({count})" if self.width > 1 else count
        return _FUNCTIONS[self.function][0].format(scaled).replace(" (T)", " T")


def doubtful_numbers(values: Sequence[Value], timed: Mapping[Value, Timed]) -> Iterator[Doubt]:
    """On a total over time or on a position, any of the formulas counts. Elsewhere only a plain factor does."""
    totals = [value for value in values if _combines_steps(value, timed)]
    counting = _after([*totals, *(value for value in values if _may_be_a_position(value, timed))], values)
    summed = walk.reach(totals, lambda value: [x for x in value.definition.inputs if x.op in _HANDS_ON and x in timed])
    picked = _after([value for value in values if value not in timed and _picks_a_step(value, timed)], values)
    sums = {value for value in totals if value.op is ops.Sum}
    sums.update(value for value in values if (value.op.is_movement or value.op is ops.Cast) and value.inputs[0] in sums)
    users, lengths, formulas = walk.users_of(values), _lengths(timed), _formulas(timed)
    for value in values:
        if value.const is not None or not (value.op in ops.ELEMENTWISE or value.op in _JOINS):
            continue
        if value.sizes is not None and not any(user.op is ops.Cast and user.sizes is None for user in users[value]):
            continue  # part of a shape, which follows the sequence that has it
        if (value in summed and value.op in (ops.Mul, ops.Div)) or not counting.isdisjoint(value.inputs):
            tried = formulas
        elif value.op not in (ops.Mul, ops.Div) or _is_in_an_activation(value, users):
            continue
        elif value in picked:
            tried = formulas[:4]  # as in a slope: (last - first) / (T - 1)
        else:
            tried = formulas[:2] if value in timed or value.loops else []
        doubts = itertools.chain(_matches(value, tried, lengths), _scales_a_sum(value, sums))
        yield from itertools.islice(doubts, 1)


def _scales_a_sum(value: Value, sums: Collection[Value]) -> Iterator[Doubt]:
    """The author's code may have worked out any formula of the length, as for a majority or a length penalty."""
    if (value.op in (ops.Mul, ops.Div) or value.op in ops.PREDICATES) and any(x in sums for x in value.inputs):
        for number in (x.fill for x in value.inputs if x.fill is not None and abs(x.fill) not in (0, 1)):
            yield Doubt(value, f"applies {number:g} to a sum over the steps, which may come from the old length", None)


def _is_in_an_activation(value: Value, users: walk.Users) -> bool:
    """A hard sigmoid or a leaky ReLU."""
    near = [*users[value], *(later for user in users[value] if user.op is ops.Add for later in users[user])]
    return any(each.op in (ops.Minimum, ops.Maximum) for each in near) and bool(value.loops)


def _picks_a_step(value: Value, timed: Collection[Value]) -> bool:
    return value.op in (ops.Take, ops.Narrow) and value.inputs[0] in timed


def _matches(value: Value, formulas: Sequence[_OfLength], lengths: Mapping[int, Value]) -> Iterator[Doubt]:
    for position, operand in enumerate(value.inputs):
        if operand.fill is None or not operand.holds("fiu"):
            continue
        for formula, steps in itertools.product(formulas, lengths):
            if math.isclose(abs(operand.fill), formula.number(steps), rel_tol=1e-6):
                what = f"computes with {operand.fill:g}, which is {formula} for the old length T of {steps}"
                yield Doubt(value, what, _following(value, position, formula, lengths[steps]))


def _following(value: Value, position: int, formula: _OfLength, steps: Value) -> Callable[[Sequence[Value]], Value]:
    def remade(inputs: Sequence[Value]) -> Value:
        old = inputs[position]
        new = formula.value(steps, old) * math.copysign(1, old.fill)
        others = [*inputs[:position], *inputs[position + 1 :]]
        if old.shape and (value.op in _JOINS or all(x.rank != value.rank for x in others)):
            new = build.apply(ops.BroadcastTo, new, build.apply(ops.Shape, old))
        return value.definition.remade(*inputs[:position], new, *inputs[position + 1 :])

    return remade


def _lengths(timed: Mapping[Value, Timed]) -> dict[int, Value]:
    """Each step count, as a value that follows it. There are several where the model pools."""
    found: dict[int, Value] = {}
    for value, (axis, steps, _) in timed.items():
        if not isinstance(steps, int) or steps <= 1 or steps in found:
            continue
        if value.size(axis) == steps and not value.loops:
            found[steps] = value.graph.op(ops.Measure, value, axis=axis, dtype=INT32)
    return found


def _formulas(timed: Mapping[Value, Timed]) -> list[_OfLength]:
    """The simplest first. A width is a product of the other sizes of a sequence, as in tf.size."""
    widths: set[int] = set()
    for shape, axis in {(fixed_part(value.shape or ()), own.axis) for value, own in timed.items()}:
        sizes = [size for other, size in enumerate(shape) if size and other != axis]
        for count in range(1, len(sizes) + 1):
            widths.update(map(math.prod, itertools.combinations(sizes, count)))
    formulas = [_OfLength(offset, 1, function) for offset in (0, -1, 1) for function in (None, ops.Reciprocal)]
    formulas += [_OfLength(0, 1, function) for function in (ops.Sqrt, ops.Rsqrt, ops.Log)]
    products = itertools.product((0, -1), sorted(widths), (None, ops.Reciprocal))
    return formulas + [_OfLength(*each) for each in products]


def _combines_steps(value: Value, timed: Mapping[Value, Timed]) -> bool:
    """Whether its size depends on how many steps there are: a sum, shares that add up to one, or a position."""
    op = value.definition
    if value.op in (ops.Max, ops.Min) or value.op.has_results:
        return False
    if isinstance(op, ops.Loop):
        loop = Loop.of(value.inputs[0])
        pairs = list(zip(loop.carried, loop.following))[op.result :][:1]
        return any(then.op is ops.Add and now in then.inputs for now, then in pairs)
    for position, axis, (fate, _) in op.flows():
        is_time = op.inputs[position] in timed and timed[op.inputs[position]].axis == axis
        is_running = fate is Fate.MIXED and value.op in (ops.Softmax, ops.LogSoftmax, ops.Cumsum)
        if is_time and (is_running or fate in (Fate.REDUCED, Fate.CONTRACTED)):
            return True
    return False


def _may_be_a_position(value: Value, timed: Collection[Value]) -> bool:
    """A size, a step's number, or an input with one number for each row, as lengths have."""
    if value.op is ops.Input:
        return value not in timed and (value.rank in (0, 1) or (value.rank == 2 and value.size(1) == 1))
    return value.op in (ops.Measure, ops.Dim, ops.StridedSize, ops.Range, ops.Iteration) and value.const is None


def _after(starts: Collection[Value], values: Sequence[Value]) -> set[Value]:
    """What is computed from these, up to the next layer's bias or activation."""
    found = set(starts)
    for value in values:
        adds_weights = value.op is ops.Add and any(x.const is not None and x.fill is None for x in value.inputs)
        is_a_bias = adds_weights and value.holds("f")
        if value.op is ops.Item:
            operands = value.inputs[0].inputs[value.attrs["position"] :][:1]
        else:
            operands = value.inputs if (value.op in _HANDS_ON or value.op is ops.MatMul) and not is_a_bias else ()
        if not found.isdisjoint(operands):
            found.add(value)
    return found


def doubtful_window(value: Value, axis: int, what: str) -> Doubt | None:
    """For an op that was refused since its window, its cap or its count is the length."""
    op = value.definition
    if value.op is ops.Cap:
        return Doubt(value, what, lambda inputs: inputs[0])
    if value.op is ops.From:
        return Doubt(value, what, lambda inputs: build.narrow(inputs[0], axis, -1, None))
    if value.op in ops.POOLS and value.dims[axis] == 1:

        def over_all_steps(inputs: Sequence[Value]) -> Value:
            pooled = build.reduce(ops.Max if isinstance(op, ops.MaxPool) else ops.Mean, inputs[0], [axis], True)
            ones = {key: (*op.attrs[key][:axis], 1, *op.attrs[key][axis + 1 :]) for key in ("ksize", "strides")}
            return op.remade(pooled, **ones)

        return Doubt(value, what, over_all_steps)
    slides = value.op in ops.POOLS | ops.CONVOLUTIONS or value.op is ops.Frames
    return Doubt(value, what, None) if slides or isinstance(op, ops.TopK) else None
