"""A chain becomes a Recurrence, and its steps' results become parts of that."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from rewriter._fold.chains import Chain
from rewriter._fold.recurrence import Direction, End, Recurrence, Result, batch_size, initial_states, with_rows
from rewriter._fold.scheduling import held_runs
from rewriter._ir import build, walk
from rewriter._ir.value import Value


def fold_chain(
    chain: Chain, users: walk.Users, needed: Collection[Value], traced: Mapping[Value, str]
) -> dict[Value, Value]:
    """The replacements that fold it. Its inputs are stacked here; the time axis finds what they are cut from."""
    steps = chain.steps
    first, last = steps[0], steps[-1]
    batch = batch_size(first.hidden, [*first.operands, *first.before])
    columns = zip(*(step.inputs for step in steps))
    sequence = build.concat([build.stack([with_rows(x, batch) for x in column]) for column in columns], 2)
    masks = [step.mask._replace(condition=with_rows(step.mask.condition, batch)).live for step in steps if step.mask]
    direction = Direction(first.cell, initial_states(first.cell, first.before, batch), ends=tuple(_ends(chain, traced)))
    recurrence = Recurrence(sequence, build.stack(masks) if masks else None, (direction,))
    outputs = recurrence.result(Result.OUTPUTS)
    replacements = {step.hidden: build.take(outputs, 0, time) for time, step in enumerate(steps)}
    replacements |= dict(list(zip(last.after, recurrence.finals()))[0 if masks else 1 :])
    for start, run in held_runs(chain, users).items():
        if any(value in needed for value in run[1:-1]):
            held = recurrence.held(start)
            replacements |= {value: build.take(held, 0, time) for time, value in enumerate(run)}
        elif len(run) > 1:
            replacements[run[-1]] = recurrence.last_held(start)
    return replacements


def _ends(chain: Chain, traced: Mapping[Value, str]) -> Iterator[End]:
    first, last = chain.steps[0], chain.steps[-1]
    for position, (initial, final) in enumerate(zip(first.before, last.after)):
        start = "" if initial is None or initial.fill == 0 else traced.get(initial)
        is_projected = position == 0 and last.cell.projection is not None
        if final in traced and not is_projected and (last.mask is None or start is not None):
            yield End(position, traced[final], start if last.mask else None)
