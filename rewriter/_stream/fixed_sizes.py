"""--batch-size and --steps: free sizes become numbers, for runtimes that need static shapes."""

from __future__ import annotations

import numpy as np

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._fold.layers import layers
from rewriter._fold.recurrence import Recurrence, recurrences
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._stream.axes import BATCH, TIME, axis_names, name_of


def follow_fixed_states(program: Program) -> None:
    """Keras 3 exports a stateful model with a free batch size, although its state fits only one."""
    names = axis_names(program) if all(value.shape is not None for value in program.inputs.values()) else {}
    pairs = [
        (layer.sequence.dims[1], state.dims[0])
        for layer in map(Recurrence.of, recurrences(program.values()))
        for direction in layer.directions
        for state in direction.initial
    ]
    for state in (state for state in program.states if state.variable):
        pairs += zip(program.inputs[state.input].shape or (), program.outputs[state.output].shape or ())
    for pair in pairs:
        labels = [name_of(size, names) for size in pair]
        batch = next((label for label in labels if isinstance(label, int)), None)
        if batch and any(str(label).startswith(BATCH) for label in labels):
            fix_sizes(program, batch, None)
            program.decisions.append(
                Decision(f"The batch size is fixed at {batch}", "a layer's state and input must agree", kind="note")
            )
            return


def fix_sizes(program: Program, batch: int | None, steps: int | None) -> None:
    names = axis_names(program)
    chosen = {
        size: batch if name.startswith(BATCH) else steps if name.startswith(TIME) else None
        for size, name in names.items()
    }
    replacements = {}
    for name, old in program.inputs.items():
        new = program.graph.input(old.attrs["name"], old.attrs["dtype"], [chosen.get(n, fixed(n)) for n in old.dims])
        if new is not old:
            replacements[old] = program.inputs[name] = new
    for state in program.states:
        if state.initial is not None:
            shape = [fixed(size) or 1 for size in program.inputs[state.input].dims]
            state.initial = np.broadcast_to(state.initial, shape)
    program.rewrite(replacements)
    if batch and BATCH not in names.values():
        rows = [layer.rows for layer in layers(program.values())]
        rows = rows or [value.dims[0] for value in program.inputs.values() if value.dims]
        if batch not in rows:
            raise UsageError(
                f"--batch-size is {batch}, but the graph's batch size is fixed at {rows[0] if rows else 1}.",
                "Leave the flag out, or try another shape with --inputs.",
            )
