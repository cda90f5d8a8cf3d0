"""--expose-state: each constant initial state becomes a state pair."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._fold.pairing import STATE_NAMES
from rewriter._fold.recurrence import Recurrence, recurrences
from rewriter._ir import walk
from rewriter._ir.build import constant_rows
from rewriter._ir.program import NEXT, Program, State
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Value


def expose_state(program: Program) -> None:
    numbers = itertools.count(1)
    replacements: dict[Value, Value] = {}
    wholes = recurrences(program.values())
    for whole in wholes:
        old = Recurrence.of(whole)
        _check_not_continued(whole, wholes)
        directions, exposed = [], []
        for side, direction in enumerate(old.directions):
            label, initial = f"{direction.cell.kind.lower()}{next(numbers)}", list(direction.initial)
            for k, width in enumerate(direction.cell.state_widths):
                if (rows := constant_rows(initial[k])) is not None:
                    name, batch = program.fresh_name(f"{label}_{STATE_NAMES[k]}"), fixed(old.sequence.dims[1])
                    initial[k] = program.inputs[name] = program.graph.input(name, FLOAT32, (batch, width))
                    start = np.broadcast_to(rows, (batch or 1, width))
                    program.states.append(
                        State(name, NEXT + name, f"{label} {STATE_NAMES[k]}", start, row_axis=0, exposed=True)
                    )
                    exposed.append((NEXT + name, side, k))
            directions.append(replace(direction, initial=tuple(initial)))
        if exposed:
            program.graph.source = whole.source
            new = replace(old, directions=tuple(directions))
            replacements[whole] = new.value
            program.outputs |= {name: new.finals(side)[k] for name, side, k in exposed}
    program.rewrite(replacements)


def _check_not_continued(whole: Value, wholes: Sequence[Value]) -> None:
    for later in map(Recurrence.of, wholes):
        if later.cell == Recurrence.of(whole).cell and whole in walk.ordered(later.directions[0].initial):
            raise ConversionError(
                f"--expose-state cannot tell where the layer at '{whole.name}' ends: it goes on in a second node.",
                "Cut the states out with --inputs and --state.",
            )
