"""A run over a reversed sequence is a backward run, and two opposite runs over one sequence are one node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rewriter._base.options import Options
from rewriter._fold.objections import takes_both_directions
from rewriter._fold.recurrence import Recurrence, Recurrent, Result, recurrences
from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.value import INT32, Value

_WITHIN_LENGTHS = {"seq_dim": 0, "batch_dim": 1}


def lengths_of(live: Value) -> Value | None:
    """The lengths, if a mask says that step t is live where t < length."""
    if live.op is not ops.Less or live.inputs[1].rank != 1 or live.inputs[0].size(1) != 1:
        return None
    times, lengths = live.inputs
    if not lengths.holds("i") or lengths.size(0) != live.size(1):
        return None
    is_time = times.rank == 2 and counts_up(times) and times.size(0) == live.size(0)
    return build.cast(lengths, INT32) if is_time else None


def counts_up(numbers: Value) -> bool:
    """Whether they are 0, 1, 2, ... along one axis."""
    if numbers.const is not None:
        return np.array_equal(numbers.const.ravel(), np.arange(numbers.const.size))
    numbers = walk.beneath(numbers, (ops.Cast, ops.ExpandDims))
    return numbers.op is ops.Range and (numbers.inputs[0].scalar, numbers.inputs[2].scalar) == (0, 1)


def orient(program: Program, options: Options) -> None:
    values = program.values()
    users = walk.users_of(values)
    holding = {whole for whole in recurrences(values) if any(u.attrs["index"] == Result.HELD for u in users[whole])}

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        if value.op is ops.Output and inputs[0].op is Recurrent:
            backwards = _backwards(Recurrence.of(inputs[0]), value.attrs["index"], value.inputs[0] in holding)
            if backwards is not None:
                return backwards
        return _masked_before_reversal(walk.rebuilt(value, inputs))

    if any(whole.inputs[0].op in (ops.Reverse, ops.ReverseSequence) for whole in recurrences(values)):
        program.rewrite(make=make)
    while merged := _merge_a_pair(program.values(), options):
        program.rewrite(merged)


def _masked_before_reversal(value: Value) -> Value:
    """ReverseSequence moves no step across its row's length, so zeroing the padding can go first."""
    if value.op is not ops.Where or value.inputs[1].op is not ops.ReverseSequence or value.inputs[2].shape != ():
        return value
    mask, flipped, padding = value.inputs
    if flipped.attrs != _WITHIN_LENGTHS or mask.rank != 3 or mask.size(2) != 1 or flipped.rank != 3:
        return value
    if lengths_of(build.squeeze(mask, 2)) is not flipped.inputs[1]:
        return value
    return flipped.definition.remade(build.apply(ops.Where, mask, flipped.inputs[0], padding), flipped.inputs[1])


def _turned(run: Recurrence) -> Recurrence:
    return replace(run, directions=(replace(run.directions[0], backwards=True),))


def _backwards(recurrence: Recurrence, which: int, holds: bool) -> Value | None:
    x, live = recurrence.sequence, recurrence.live
    is_within_lengths = x.op is ops.ReverseSequence and x.attrs == _WITHIN_LENGTHS
    if x.op is ops.Reverse and x.attrs["axis"] == 0:
        live = live and build.reverse(live, 0)
    elif holds or not (is_within_lengths and live and lengths_of(live) is x.inputs[1]):
        return None
    result = _turned(replace(recurrence, sequence=x.inputs[0], live=live)).result(which)
    return x.graph.op(x.op, result, *x.inputs[1:], **x.attrs) if which < Result.FINAL_H else result


def _merge_a_pair(values: Sequence[Value], options: Options) -> dict[Value, Value]:
    single = {whole: run for whole, run in recurrences(values).items() if len(run.directions) == 1}
    for first, forward in single.items():
        for second, backward in single.items():
            if not options.frees_time and backward.sequence.dims[0] == 1 and second.index > first.index:
                backward = _turned(backward)  # one step has no direction
            if _fit(forward, backward) and takes_both_directions(options, forward.cell) and _independent(first, second):
                with first.beside():
                    both = replace(forward, directions=(*forward.directions, *backward.directions))
                    picks = [value for value in values if value.op is ops.Output and value.inputs[0] in (first, second)]
                    return {pick: both.result(pick.attrs["index"], pick.inputs[0] is second) for pick in picks}
    return {}


def _fit(forward: Recurrence, backward: Recurrence) -> bool:
    [one], [other] = forward.directions, backward.directions
    if one.backwards or not other.backwards or (forward.sequence, forward.live) != (backward.sequence, backward.live):
        return False
    traits = [(d.cell.kind, d.cell.units, d.cell.activations, d.cell.resets_after) for d in (one, other)]
    return traits[0] == traits[1] and not (one.cell.bound or other.cell.bound)


def _independent(first: Value, second: Value) -> bool:
    return first not in walk.ordered([second]) and second not in walk.ordered([first])
