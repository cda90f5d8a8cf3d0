"""Layers that no pattern knows, as pairing sees them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from rewriter._fold.chains import viewed
from rewriter._fold.clearing import uncleared
from rewriter._fold.handover import LAST
from rewriter._fold.layers import Pass
from rewriter._fold.leftovers import goes_on
from rewriter._fold.lifting import is_counted
from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.value import Value
from rewriter._repeat.run import Run


def rolled_passes(
    runs: Sequence[Run], loops: Sequence[Value], cells: Sequence[Pass], users: walk.Users
) -> Iterator[Pass]:
    known = {each for layer in cells for state in layer.initial for each in (state, uncleared(state))}
    for run in runs:
        if run.has_input:
            yield _of_run(run, _sources(series[0] for series in run.sequences) | known, users)
    for loop in filter(is_counted, map(Loop.of, loops)):
        gathers = (value for value in loop.body() if value.op is ops.Gather and not loop.varies(value.inputs[0]))
        if read := [value.inputs[0] for value in gathers if value.inputs[0].const is None]:
            whole = Pass.of_loop(loop)
            yield replace(whole, initial=_states(filter(None, whole.initial), _sources(read) | known))


def _sources(values: Iterable[Value]) -> set[Value | None]:
    return {viewed(value) for value in values}


def _states(starts: Iterable[Value], taken: set[Value | None]) -> tuple[Value | None, ...]:
    """A layer that starts from a piece of its own input takes no state there."""
    return tuple(None if not start.rank or {start, viewed(start)} & taken else start for start in starts)


def _of_run(run: Run, taken: set[Value | None], users: walk.Users) -> Pass:
    trail: dict[Value, tuple[int, Hashable]] = {}
    for position, state in reversed(list(enumerate(run.initial))):
        trail |= {step[state.role]: (position, time) for time, step in enumerate(run.steps) if state.delay == 1}
    finals = tuple(map(run.final, run.initial))
    trail |= {final: (position, LAST) for position, final in enumerate(finals)}
    is_masked = any(final.op in (ops.Where, ops.Choose) for final in finals)
    continues = functools.partial(goes_on, run, users)
    return Pass(None, _states(run.initial.values(), taken), finals, trail=trail, is_masked=is_masked, goes_on=continues)
