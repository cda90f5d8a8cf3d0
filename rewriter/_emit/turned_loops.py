"""A loop of convolutions, such as a ConvLSTM, keeps its states with the channels first, so that no step turns them."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop, carried, items
from rewriter._ir.program import Program
from rewriter._ir.value import Value

_MOVING = {ops.Carried, ops.Item, ops.Concat, ops.Narrow, ops.ExpandDims, ops.Squeeze}
_INDIFFERENT = ops.ELEMENTWISE | ops.WINDOWS | _MOVING


def turn_loops(program: Program) -> set[object]:
    """Returns the keys of the loops that were turned."""
    results: dict[Value, list[Value]] = {}
    keys = set()

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        if value.op is ops.Output and value.inputs[0] in results:
            return results[value.inputs[0]][value.attrs["index"]]
        new = walk.rebuilt(value, inputs)
        if new.op is ops.Loop and _is_made_of_windows(loop := Loop.of(new)):
            results[value] = _turned(loop)
            keys.add(loop.key)
        return new

    if any(value.op in ops.WINDOWS and value.loops for value in program.values()):
        program.rewrite(make=make)
    return keys


def _is_made_of_windows(loop: Loop) -> bool:
    body = loop.body()
    windows = [value for value in body if value.op in ops.WINDOWS]
    ranks = {value.rank or 0 for value in (*loop.carried, *loop.collected)}
    if not windows or any(value.attrs.get("data_format", b"").startswith(b"NC") for value in windows):
        return False
    is_uniform = bool(loop.sequences) and loop.keeps_shapes and len(ranks) == 1 and min(ranks) > 2
    return is_uniform and all(value.op in _INDIFFERENT for value in body)


def _turned(loop: Loop) -> list[Value]:
    """Its results, as they were."""
    rank = len((*loop.carried, *loop.collected)[0].dims)

    def first(value: Value, leading: int = 0) -> Value:
        return build.move_axis(value, rank + leading - 1, leading + 1) if value.rank == rank + leading else value

    def last(value: Value, leading: int = 0) -> Value:
        return build.move_axis(value, leading + 1, rank + leading - 1) if value.rank == rank + leading else value

    steps = loop.count.graph.op(ops.Steps, *(first(sequence, 1) for sequence in loop.sequences))
    states = tuple(carried(first(state.inputs[0]), loop.key, state.attrs["slot"]) for state in loop.carried)
    given = dict(zip((*loop.items, *loop.carried), map(last, (*items(steps, loop.key), *states))))
    body = loop.replaced(given)
    following, collected = tuple(map(first, body.following)), tuple(map(first, body.collected))
    new = Loop(loop.key, steps, body.condition, states, following, collected)
    return [last(result, leading=int(index >= len(states))) for index, result in enumerate(new.results())]
