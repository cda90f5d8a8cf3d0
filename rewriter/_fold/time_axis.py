"""Rebuilding the time axis: steps cut from one tensor are that tensor, and stacked outputs are one sequence."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from rewriter._fold.over_time import over_time
from rewriter._ir import build, ops, walk
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT32, Value

StepValues: TypeAlias = tuple[Value, ...]

_DEPTH = 64


class _Whole(NamedTuple):
    value: Value
    gains: bool  # somewhere below, the steps were cut from one tensor, or are step numbers


class _RecurrentError(Exception):
    """The steps depend on each other, so they are needed one by one in any case."""


class TimeAxis:
    def __init__(self, users: walk.Users) -> None:
        self._users = users
        self._partial_sums: set[Value] = set()
        self._known: dict[StepValues, _Whole | None] = {}

    def make(self, value: Value, inputs: Sequence[Value]) -> Value:
        """For `rewrite`: an op that joins steps takes the whole sequence instead."""
        joined = None
        if value.op in (ops.Stack, ops.Concat, ops.AddN) and len(inputs) > 1 and inputs[0].shape is not None:
            joined = self._joined(value.op, value, tuple(inputs))
        return joined or self._summed(value, walk.rebuilt(value, inputs))

    def _summed(self, old: Value, new: Value) -> Value:
        """Python's sum() over the steps leaves a chain of Add."""
        if new.op is not ops.Add:
            return new
        if [user.op for user in self._users[old]] == [ops.Add]:
            self._partial_sums.add(new)
            return new
        addends, rest = [], new
        while rest is new or rest in self._partial_sums:
            partial_first = rest.inputs[1] not in self._partial_sums or rest.inputs[0] in self._partial_sums
            rest, addend = rest.inputs if partial_first else rest.inputs[::-1]
            addends.append(addend)
        steps = (rest, *reversed(addends))
        return (self._joined(ops.AddN, old, steps) if len(steps) > 3 else None) or new

    def _joined(self, op: type[ops.Op], value: Value, steps: StepValues) -> Value | None:
        if value.sizes is not None or (op is not ops.Stack and len(steps) < 3):
            return None
        try:
            whole = self._whole(steps, set(), _DEPTH)
        except _RecurrentError:
            return None
        if whole is None or not whole.gains:
            return None
        if op is ops.AddN:
            return build.reduce(ops.Sum, whole.value, [0])
        axis = value.attrs["axis"]
        stacked = build.move_axis(whole.value, 0, axis)
        if op is ops.Stack:
            return stacked
        before, (count, length, *after) = stacked.dims[:axis], stacked.dims[axis:]
        return build.reshape(stacked, (*before, count * length, *after))

    def _whole(self, steps: StepValues, above: set[Value], depth: int) -> _Whole | None:
        """[time, ...], or None if the steps may differ in shape."""
        if steps not in self._known:
            if not above.isdisjoint(steps):
                raise _RecurrentError
            self._known[steps] = self._by_runs(steps, above | set(steps), depth) or _stacked(steps)
        return self._known[steps]

    def _by_runs(self, steps: StepValues, above: set[Value], depth: int) -> _Whole | None:
        runs = _runs(steps)
        if not depth or (len(runs) > 1 and 2 * len(runs) > len(steps)):
            return None
        wholes = [self._run(run, above, depth - 1) or _stacked(run) for run in runs]
        parts = [whole.value for whole in wholes if whole]
        if len(parts) < len(runs) or not _alike([part.dims[1:] for part in parts]):
            return None
        return _Whole(build.concat(parts, 0), any(whole.gains for whole in wholes if whole))

    def _run(self, steps: StepValues, above: set[Value], depth: int) -> _Whole | None:
        first = steps[0]
        if first.shape is None or len(steps) == 1 or first.const is not None:
            return None
        definitions = [step.definition for step in steps]
        columns = list(zip(*(each.inputs for each in definitions)))
        varying = [len(set(column)) > 1 for column in columns]
        if len(set(steps)) == 1:
            return _Whole(build.repeated(first, len(steps)), gains=True)
        if first.op in (ops.Take, ops.Narrow) and not varying[0]:
            return _cut_from_one(steps)
        if not any(varying) or len({(type(each), each.result, *each.attrs.items()) for each in definitions}) > 1:
            return None
        wholes = [self._whole(column, above, depth) if varies else None for column, varies in zip(columns, varying)]
        sequences = [whole.value if whole else None for whole in wholes]
        result = over_time(first, varying, sequences.__getitem__)
        return None if result is None else _Whole(result, any(whole.gains for whole in wholes if whole))


def _runs(steps: StepValues) -> list[StepValues]:
    """Stretches of steps that are cut from one tensor, or that apply one op."""
    sources = Counter(step.inputs[0] for step in set(steps) if step.op in (ops.Take, ops.Narrow))

    def kind(step: Value) -> object:
        if step.const is not None:
            return "constant"
        is_cut = step.op in (ops.Take, ops.Narrow) and sources[step.inputs[0]] > 1
        return step.op, step.inputs[0] if is_cut else len(step.inputs)

    return [tuple(run) for _, run in itertools.groupby(steps, kind)]


def _alike(shapes: Sequence[object]) -> bool:
    return shapes[0] is not None and all(shape == shapes[0] for shape in shapes)


def _stacked(steps: StepValues) -> _Whole | None:
    counts = len(steps) > 1 and all(step.scalar is not None and step.array.dtype.kind == "i" for step in steps)
    return _Whole(build.stack(steps), gains=counts) if _alike([step.shape for step in steps]) else None


def _cut_from_one(steps: StepValues) -> _Whole | None:
    source, axis = steps[0].inputs[0], steps[0].attrs["axis"]
    if source.shape is None or any(step.attrs["axis"] != axis for step in steps):
        return None
    if steps[0].op is ops.Take:
        return _Whole(_picked(source, axis, [step.attrs["index"] for step in steps]), gains=True)
    length = fixed(steps[0].size(axis))
    starts = [step.attrs["start"] for step in steps]
    low, high = min(starts), max(starts)
    if not length or not _alike([step.shape for step in steps]) or any((start - low) % length for start in starts):
        return None
    span = build.narrow(source, axis, low, high + length)
    count = (high - low) // length + 1
    blocks = build.reshape(span, (*span.dims[:axis], count, length, *span.dims[axis + 1 :]))
    return _Whole(_picked(blocks, axis, [(start - low) // length for start in starts]), gains=True)


def _picked(source: Value, axis: int, indices: list[int]) -> Value:
    low, high = min(indices), max(indices)
    span = list(range(low, high + 1))
    if indices in (span, span[::-1]) and (low >= 0 or high < 0):
        cut = build.move_axis(build.narrow(source, axis, low, high + 1 or None), axis, 0)
        cut = build.assume(cut, (len(span), *[None] * (len(cut.dims) - 1)))
        return cut if indices == span else build.reverse(cut, 0)
    return build.move_axis(build.gather(source, source.graph.const(indices, INT32), axis), axis, 0)
