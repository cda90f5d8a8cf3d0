"""--expose-state: each constant initial state becomes a state pair."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._fold.layers import layers, numbered
from rewriter._fold.recurrence import Recurrence, recurrences
from rewriter._ir import build, ops, walk
from rewriter._ir.build import constant_rows
from rewriter._ir.program import NEXT, Program, State
from rewriter._ir.sizes import Free, fixed_part
from rewriter._ir.value import Array, Value


def expose_state(program: Program) -> None:
    values = program.values()
    _check_none_is_continued(recurrences(values))
    found = layers(values)
    labels = iter(numbered(each.kind for layer in found for each in layer.passes))
    replacements: dict[Value, Value] = {}
    for layer in found:
        named = [(next(labels), each) for each in layer.passes]
        holds = [f"{label} {each.name(position)}" for label, each in named for position in range(len(each.initial))]
        initial, exposed = layer.initial, {}
        for position, state in enumerate(layer.initial):
            if (rows := constant_rows(state)) is not None:
                exposed[position] = name = _add_state(program, state, rows, holds[position])
                initial[position] = program.inputs[name]
                if layer.sequences[0].op is ops.Input:  # time comes first, so a caller may well take the batch for 1
                    initial[position] = build.broadcast_to(program.inputs[name], state.dims)
        if exposed:
            replacements[layer.whole], finals = layer.started_from(initial)
            program.outputs |= {NEXT + name: finals[position] for position, name in exposed.items()}
    program.rewrite(replacements)


def _add_state(program: Program, constant: Value, rows: Array, holds: str) -> str:
    assert constant.dtype is not None
    name, shape = program.fresh_name(holds.replace(" ", "_")), fixed_part(constant.dims)
    program.inputs[name] = program.graph.input(name, constant.dtype, shape)
    start = np.broadcast_to(rows, [size or 1 for size in shape])
    row_axis = next((axis for axis, size in enumerate(constant.dims) if isinstance(size, Free)), 0) if shape else None
    program.states.append(State(name, NEXT + name, holds, start, row_axis=row_axis, exposed=True))
    return name


def _check_none_is_continued(runs: Mapping[Value, Recurrence]) -> None:
    for whole, later in itertools.product(runs, runs.values()):
        if later.cell == runs[whole].cell and whole in walk.ordered(later.directions[0].initial):
            raise ConversionError(
                f"--expose-state cannot tell where the layer at '{whole.name}' ends: it goes on in a second node.",
                "Cut the states out with --inputs and --state.",
            )
