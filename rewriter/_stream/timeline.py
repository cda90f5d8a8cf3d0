"""Which axis of each value is time. It starts at the layers' sequences, and follows what each op does to that axis."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from rewriter._fold.layers import layers
from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.sizes import Free, Shape, Size, Symbol, divide, fixed, product
from rewriter._ir.value import Value

_FOLLOWED = (Fate.KEPT, Fate.MIXED, Fate.PICKED)
_MEETING = (Fate.KEPT, Fate.CONTRACTED)


class Timed(NamedTuple):
    """An axis that holds `steps` steps, each of `inner` consecutive elements."""

    axis: int
    steps: Size
    inner: Size = 1


Timeline: TypeAlias = dict[Value, Timed]
_TimedValues: TypeAlias = Iterator[tuple[Value, Timed]]


def timeline(values: Sequence[Value], starts: Iterable[tuple[Value, int]] | None = None) -> Timeline:
    """From these axes, or else from everything that steps through an axis.

    It goes back from there to the inputs, and then forwards. A tensor that meets a sequence on the way is one too.
    """
    starts = _all_starts(values) if starts is None else starts
    timed: Timeline = {}
    _go_back(timed, ((x, Timed(axis, x.dims[axis])) for x, axis in starts))
    for value in values:
        if not timed.keys().isdisjoint(value.inputs) or value.op is ops.Output:
            _go_back(timed, list(_partners(value, timed)))
            if value not in timed and (own := of_result(value.definition, timed)):
                timed[value] = own
    return timed


def time_axes(program: Program) -> dict[str, int]:
    """Of the inputs and outputs whose length is free."""
    timed, ends = timeline(program.values()), program.inputs | program.outputs
    return {name: timed[x].axis for name, x in ends.items() if x in timed and not fixed(x.dims[timed[x].axis])}


def time_symbols(timed: Timeline) -> set[Symbol]:
    return {symbol for own in timed.values() if isinstance(own.steps, Free) for symbol in own.steps.symbols}


def _all_starts(values: Sequence[Value]) -> Iterator[tuple[Value, int]]:
    for layer in layers(values):
        yield from ((sequence, 0) for sequence in layer.sequences)
    for value in values:
        if value.op is ops.Gather and value.inputs[1].op is ops.Iteration and value.inputs[0].rank:
            yield value.inputs[0], value.attrs["axis"]
        elif value.op is ops.Frames:
            yield value.inputs[0], len(value.inputs[0].dims) - 1


def _go_back(timed: Timeline, found: Iterable[tuple[Value, Timed]]) -> None:
    pending = deque(found)
    while pending:
        value, own = pending.popleft()
        if value not in timed and value.const is None:
            timed[value] = own
            pending += _of_operands(value.definition, own)


def _of_operands(op: ops.Op, own: Timed) -> _TimedValues:
    """Where the time axis of a result comes from."""
    value = op.value
    if value.op is ops.Reshape and op.x.shape is not None and (before := regrouped(value.dims, own, op.x.dims)):
        yield op.x, before
    elif isinstance(op, ops.Loop):
        yield from ((x, own) for x in Loop.of(value.inputs[0]).sequences if op.result >= op.variables and not own.axis)
    elif isinstance(op, ops.Foreign):  # it most likely keeps its axes in order
        yield from ((x, _moved(value, own, x, own.axis)) for x in op.inputs if x.rank == value.rank)
    else:
        flows = list(op.flows())
        sources = [(k, axis) for k, axis, (fate, to) in flows if to == own.axis and fate in _FOLLOWED]
        if not sources:  # a Reshape whose sizes do not tell more
            sources = [(k, axis) for k, axis, (fate, _) in flows if fate is Fate.REGROUPED]
            sources = [(k, axis) for k, axis in sources if isinstance(op.inputs[k].dims[axis], Free)][-1:]
        if value.op is ops.Gather and op.x.rank and own.axis == value.attrs["axis"] and _counts(op.inputs[1]):
            sources.append((0, own.axis))
        for position, axis in sources:
            if op.inputs[position].dims[axis] != 1 or own.steps == 1:  # else it is only broadcast
                yield op.inputs[position], _moved(value, own, op.inputs[position], axis)
        if not sources:
            yield from _measured(op)


def _counts(indices: Value) -> bool:
    """Whether they come from constants and ranges alone, as those of frames do."""
    parts = walk.ordered([indices], lambda x: () if x.op is ops.Range or x.const is not None else x.inputs)
    return bool(indices.rank) and all(x.op is not ops.Input and not x.loops for x in parts if x.rank)


def _measured(op: ops.Op) -> _TimedValues:
    """A range, such as the starts of frames, is as long as the axes that its sizes are read from."""
    if op.value.op is not ops.Range:
        return
    for number in walk.ordered(op.inputs, lambda x: x.inputs if x.rank in (0, 1) else ()):
        if number.op in (ops.Dim, ops.Measure) and number.inputs and number.inputs[0].rank:
            yield number.inputs[0], Timed(number.attrs["axis"], number.inputs[0].dims[number.attrs["axis"]])


def _partners(value: Value, timed: Timeline) -> _TimedValues:
    """The operands that meet a sequence step by step, such as a mask."""
    op = value.definition
    flows = [] if timed.keys().isdisjoint(op.inputs) else list(op.flows())
    for position, axis, fate in flows:
        own = timed.get(op.inputs[position])
        if own and own.axis == axis and own.steps != 1 and fate.fate in _MEETING:
            for other, its_axis in ((op.inputs[k], a) for k, a, met in flows if met == fate and k != position):
                if other.dims[its_axis] != 1:
                    yield other, _moved(op.inputs[position], own, other, its_axis)


def of_result(op: ops.Op, timed: Mapping[Value, Timed]) -> Timed | None:
    """What becomes of the operands' time axis. None where the op ends it, as a sum over the steps does."""
    value = op.value
    if value.shape is None:
        return None
    if isinstance(op, ops.Loop):
        sequences = [x for x in Loop.of(value.inputs[0]).sequences if x in timed]
        return timed[sequences[0]] if sequences and op.result >= op.variables else None
    if value.op is ops.Reshape:
        return regrouped(op.x.dims, timed[op.x], value.dims) if op.x in timed else None
    for position, axis, (fate, to) in op.flows():
        own = timed.get(op.inputs[position])
        if own and own.axis == axis and fate in _FOLLOWED and to is not None:
            return _moved(op.inputs[position], own, value, to)
    return None


def _moved(value: Value, own: Timed, other: Value, axis: int) -> Timed:
    """The same axis in another value, which may have more steps or fewer."""
    is_whole_axis = own.inner == 1 and value.dims[own.axis] == own.steps
    return Timed(axis, other.dims[axis] if is_whole_axis else own.steps, own.inner)


def regrouped(shape: Shape, own: Timed, other: Shape) -> Timed | None:
    """Where the steps lie once a tensor is reshaped. In [N, T*F], each of those of [N, T, F] has F elements."""
    within_step = own.inner * product(shape[own.axis + 1 :])
    for axis, size in enumerate(other):
        inner = divide(within_step, product(other[axis + 1 :]))
        if inner is not None and divide(size, inner * own.steps) is not None and (own.steps != 1 or size == inner):
            return Timed(axis, own.steps, inner)
    return None
