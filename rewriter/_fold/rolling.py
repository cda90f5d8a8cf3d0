"""A run of steps that no pattern folds becomes one loop, and its steps' values become that loop's results."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from rewriter._fold.objections import are_safe_in_a_loop
from rewriter._fold.scheduling import contracted
from rewriter._fold.time_axis import TimeAxis
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop, carried, items
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import INT32, Scope, Value, Within
from rewriter._repeat.likeness import may_fail
from rewriter._repeat.period import Link
from rewriter._repeat.run import Run

_OVERHEAD = 16  # what a Scan costs, in nodes: its own, and those that cut and join its sequences


def worth_rolling(runs: Iterable[Run]) -> list[Run]:
    def saves_nodes(run: Run) -> bool:
        is_sum = [value.op for value in run.steps[0]] == [ops.Add]  # which the time axis makes one op
        return not is_sum and (len(run.steps) - 1) * len(run.steps[0]) > _OVERHEAD + 2 * len(run.sequences)

    return [x for x in runs if saves_nodes(x) and are_safe_in_a_loop(x.steps[0]) and not _has_guarded_inputs(x)]


def roll(program: Program, runs: Sequence[Run]) -> list[Run]:
    """Returns those that were rolled."""
    if not runs:
        return []
    runs, needed = _schedule(runs, list(program.outputs.values()))
    replacements = {}
    for run in runs:
        with Within(program.graph, Scope(run.output.name, _depth(run))):
            if found := _roll(run, needed):
                replacements[run] = found
    if replacements:
        users = walk.users_of(program.values())
        program.rewrite({old: new for each in replacements.values() for old, new in each.items()}, TimeAxis(users).make)
    return list(replacements)


def _depth(run: Run) -> int:
    return min(value.scope.depth for value in run.steps[-1])


def _has_guarded_inputs(run: Run) -> bool:
    """A sequence is computed whole, so no part of it may need the branch that it was in."""
    if all(value.op is not ops.Choose for value in run.steps[0]):
        return False
    depth, inputs = _depth(run), (value for series in run.sequences for value in series)
    inner = walk.ordered(inputs, lambda value: value.inputs if value.scope.depth > depth else ())
    return any(value.scope.depth > depth and value.const is None and may_fail(value) for value in inner)


def _schedule(runs: Sequence[Run], roots: Sequence[Value]) -> tuple[list[Run], set[Value]]:
    """The runs that need none of their own results as input, and the values that are read from outside."""
    runs = list(runs)
    while True:
        owners = {value: run for run in runs for value in run.values if value.const is None}
        needed, cyclic = contracted(roots, owners, attrgetter("inputs"))
        stuck = [run for run in runs if run in cyclic]
        if not stuck:
            return [run for run in runs if run in needed], needed
        runs.remove(min(stuck, key=lambda run: len(run.values)))


def _roll(run: Run, needed: Collection[Value]) -> dict[Value, Value]:
    graph, count, key = run.output.graph, len(run.steps), object()
    sequences = [build.stack(series) for series in run.sequences]
    steps = graph.op(ops.Steps, *sequences) if sequences else graph.const(count, INT32)
    states = {link: carried(start, key, slot) for slot, (link, start) in enumerate(run.initial.items())}
    body = _body(run, states, dict(zip(run.sequences, items(steps, key) if sequences else ())))
    if any(new.shape is None or fixed_part(new.shape) != fixed_part(old.dims) for new, old in zip(body, run.steps[-1])):
        return {}
    following = [body[role] if delay == 1 else states[Link(role, delay - 1)] for role, delay in states]
    finals = {run.final(link): position for position, link in enumerate(states)}
    collected = _collected(run, needed, finals)
    outputs = tuple(body[role] for role in collected)
    results = Loop(key, steps, graph.const(True), tuple(states.values()), tuple(following), outputs).results()
    replacements = {value: results[position] for value, position in finals.items()}
    for role, sequence in zip(collected, results[len(states) :]):
        replacements |= {step[role]: build.take(sequence, 0, time) for time, step in enumerate(run.steps)}
    return {old: new for old, new in replacements.items() if old.const is None}


def _collected(run: Run, needed: Collection[Value], finals: Collection[Value]) -> list[int]:
    """The roles whose values are read from outside."""
    read = [[value in needed and value not in finals for value in column] for column in zip(*run.steps)]
    roles = [role for role, column in enumerate(read) if any(column[1:])]
    at_hand = {run.steps[0][role] for role in roles}
    for role, value in enumerate(run.steps[0]):
        # A first step's masked state is its masked output too. That is better made outside, as the others are.
        is_masked_output = value.op is ops.Where and at_hand >= run.values.intersection(value.inputs)
        if read[role][0] and role not in roles and not is_masked_output:
            roles.append(role)
    return roles


def _body(run: Run, states: Mapping[Link, Value], reads: Mapping[Any, Value]) -> list[Value]:
    body: list[Value] = []
    for example, operands in zip(run.steps[1], run.operands):
        inputs = []
        for operand in operands:
            if isinstance(operand, Link):
                inputs.append(states[operand] if operand.delay else body[operand.role])
            else:
                inputs.append(reads.get(operand, operand[0]))
        with Within(example.graph, Scope(example.name, example.scope.depth + 1)):
            body.append(example.definition.remade(*inputs))
    return body
