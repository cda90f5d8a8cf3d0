"""Columns cut into steps. Any cut gives the right numbers; the source's own gives its states too."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from rewriter._ir import build, ops
from rewriter._ir.value import Value
from rewriter._repeat.columns import Columns, continued, input_sizes
from rewriter._repeat.likeness import FEWEST_STEPS, may_fail, same_type
from rewriter._repeat.period import Link
from rewriter._repeat.run import Run

_PRODUCTS = frozenset({ops.Mul, ops.MatMul, *ops.CONVOLUTIONS})


def cut_into_steps(columns: Columns) -> Run | None:
    """Each role starts as early as it can, so the first step reads what the source starts from."""
    starts = _in_order(columns, [min(column) for column in columns.operands])
    count = _completed(columns, starts)
    if count < FEWEST_STEPS:
        return None
    runs = [_run(columns, each, count) for each in (_postponed(columns, starts, count), starts)]
    if not runs[0].initial:
        return None
    if runs[0].has_input and not any(start.is_constant for start in runs[0].initial.values()):
        runs += filter(None, [_from_zero(runs[0])])
    return max(runs, key=_plainness)


def _completed(columns: Columns, starts: Sequence[int]) -> int:
    """How many steps there are, once the last ones have what was pruned from them."""
    lengths = _lengths(columns, starts)
    usual = statistics.median_high(lengths)
    if any(_reads_input(columns, number) for number in range(len(starts))):
        with_weights = [length for length, role in zip(lengths, columns.roles) if role.has_weights]
        usual = max([usual, *with_weights])
    for count in range(min(lengths), usual):
        if not all(columns.extend(number) for number in _schedule(starts) if lengths[number] <= count):
            return count
    return usual


def _reads_input(columns: Columns, number: int) -> bool:
    series = zip(columns.roles[number].links, *columns.operands[number].values())
    return any(link is None and len(set(values)) > 1 for link, *values in series)


def _links(columns: Columns) -> Iterator[tuple[int, Link]]:
    return ((number, link) for number, role in enumerate(columns.roles) for link in role.links if link)


def _delay(starts: Sequence[int], reader: int, link: Link) -> int:
    return link.delay + starts[link.role] - starts[reader]


def _in_order(columns: Columns, starts: list[int]) -> list[int]:
    """No role may start so early that its reader would need the value of a later step."""
    while early := [(reader, link) for reader, link in _links(columns) if _delay(starts, reader, link) < 0]:
        for reader, link in early:
            starts[link.role] = max(starts[link.role], starts[reader] - link.delay)
    return starts


def _lengths(columns: Columns, starts: Sequence[int]) -> list[int]:
    return [max(column) - start + 1 for column, start in zip(columns.operands, starts)]


def _schedule(starts: Sequence[int]) -> list[int]:
    return sorted(range(len(starts)), key=starts.__getitem__)


def _postponed(columns: Columns, starts: Sequence[int], count: int) -> list[int]:
    """What makes an initial state may look like the end of a step. Such roles have one value to spare."""
    spare = {number for number, length in enumerate(_lengths(columns, starts)) if length > count}
    for number in _schedule(starts):
        same_step = [link.role for link in columns.roles[number].links if link and not _delay(starts, number, link)]
        if _reads_input(columns, number) or not spare.issuperset(same_step):
            spare.discard(number)
    return [start + (number in spare) for number, start in enumerate(starts)]


def _plainness(run: Run) -> tuple[int, int]:
    given = [value for value in run.initial.values() if value.is_constant or value.op is ops.Input]
    return len(given), -len(run.initial)


def _run(columns: Columns, starts: Sequence[int], count: int) -> Run:
    order = _schedule(starts)
    places = {number: place for place, number in enumerate(order)}
    run = Run([[columns.values[number][starts[number] + t] for number in order] for t in range(count)], [], {})
    for number in order:
        run.operands.append([])
        for position, link in enumerate(columns.roles[number].links):
            if link is None:
                column = columns.operands[number]
                run.operands[-1].append(tuple(column[starts[number] + t][position] for t in range(count)))
                continue
            delay = _delay(starts, number, link)
            run.operands[-1].append(Link(places[link.role], delay))
            for back in range(1, delay + 1):
                run.initial[Link(places[link.role], back)] = columns.initial(link.role, starts[link.role] - back)
    return run


def _from_zero(run: Run) -> Run | None:
    """The run with one more step before it, from states that are zero.

    A first step from which a zero state was cancelled is still a step, if the others' ops give the very same values.
    """
    graph, examples = run.output.graph, run.steps[1]
    shapes = {state: input_sizes(examples[state.role]) for state in run.initial}
    if any(state.delay > 1 or len(shape) != examples[state.role].rank for state, shape in shapes.items()):
        return None
    earlier = {series: x for series in run.series if (x := continued(series[1], series[0])) is not None}
    if len(earlier) < len(run.series) or any(map(may_fail, examples)):
        return None
    zeros = {state: build.full(graph, shape, 0, examples[state.role].dtype) for state, shape in shapes.items()}
    given: dict[Any, Value] = {**zeros, **earlier}
    whole: list[Value] = []  # each role as the other steps have it
    cancelled: list[Value] = []  # and as the source would
    for example, operands in zip(examples, run.operands):
        for step in (whole, cancelled):
            inputs = [step[x.role] if isinstance(x, Link) and not x.delay else given[x] for x in operands]
            with example.beside():
                step.append(example.definition.remade(*inputs) if step is whole else _cancelled(example, inputs))
    if any(cancelled[state.role] is not start for state, start in run.initial.items()):
        return None
    roles = {x: role for role, x in enumerate(cancelled) if x.fill is None and x not in earlier.values()}
    first = [value if roles.get(value) == role else whole[role] for role, value in enumerate(cancelled)]
    longer = [[x if isinstance(x, Link) else (earlier[x], *x) for x in role] for role in run.operands]
    return Run([first, *run.steps], longer, zeros)


def _cancelled(example: Value, inputs: Sequence[Value]) -> Value:
    result, others = example.definition.remade(*inputs), [x for x in inputs if x.fill != 0]
    if len(others) == len(inputs) or result.shape is None:
        return result
    if example.op in _PRODUCTS:
        return build.full(result.graph, result.shape, 0, result.dtype)
    is_sum = example.op is ops.Add or (example.op is ops.Sub and inputs[1].fill == 0)
    return others[0] if is_sum and others and same_type(others[0], result) else result
