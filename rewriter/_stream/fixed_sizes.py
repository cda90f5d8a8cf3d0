"""--batch-size and --steps: free sizes become numbers, for runtimes that need static shapes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rewriter._base.errors import UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._fold.layers import layers
from rewriter._fold.recurrence import recurrences
from rewriter._ir.program import Program
from rewriter._ir.sizes import Size, fixed, fixed_part
from rewriter._stream.axes import BATCH, TIME, axis_names, name_of


def follow_fixed_states(program: Program) -> None:
    """Keras 3 exports a stateful model with a free batch size, although its state fits only one."""
    names = axis_names(program) if all(value.shape is not None for value in program.inputs.values()) else {}
    pairs = []
    for layer in recurrences(program.values()).values():
        pairs += [(layer.sequence.dims[1], state.dims[0]) for each in layer.directions for state in each.initial]
    for state in (state for state in program.states if state.variable):
        pairs += zip(program.inputs[state.input].shape or (), program.outputs[state.output].shape or ())
    sizes: dict[str, int] = {}
    for pair in pairs:
        labels = [name_of(size, names) for size in pair]
        if batch := next((label for label in labels if isinstance(label, int)), None):
            sizes |= {label: batch for label in labels if isinstance(label, str) and label.startswith(BATCH)}
    if sizes:
        _fix(program, names, sizes)
        what = f"The batch size is fixed at {next(iter(sizes.values()))}"
        program.decisions.append(Decision(what, "a layer's state and input must agree", kind="note"))


def fix_batch_size(program: Program, batch: int) -> None:
    """Another input's first axis is the batch only if some op ties the two. It may as well count candidates."""
    names = axis_names(program)
    rows = [layer.rows for layer in layers(program.values())]
    rows = rows or [value.dims[0] for value in program.inputs.values() if value.dims]
    is_fixed = BATCH not in names.values() or (bool(rows) and all(map(fixed, rows)))
    if is_fixed and batch not in rows:
        raise UsageError(
            f"--batch-size is {batch}, but the graph's batch size is fixed at {rows[0] if rows else 1}.",
            "Leave the flag out, or try another shape with --inputs.",
        )
    sizes = {} if is_fixed else {BATCH: batch}
    for name, value in program.inputs.items():
        if any(names.get(size, "").startswith(BATCH) and names[size] not in sizes for size in value.dims):
            what = f"'{name}' keeps its free number of rows"
            program.decisions.append(Decision(what, "no op ties that to the batch", f"--inputs {name}[{batch},...]"))
    _fix(program, names, sizes)


def fix_steps(program: Program, steps: int) -> None:
    names = axis_names(program)
    _fix(program, names, {name: steps for name in names.values() if name.startswith(TIME)})


def _fix(program: Program, names: Mapping[Size, str], sizes: Mapping[str, int]) -> None:
    inputs = program.inputs.items()
    program.reshape_inputs({name: [sizes.get(names.get(n, ""), fixed(n)) for n in x.dims] for name, x in inputs})
    for state in program.states:
        if state.initial is not None:
            stored = [fixed(size) or 1 for size in program.inputs[state.input].dims]
            state.initial = np.broadcast_to(state.initial, stored)


def require_static_shapes(program: Program, options: Options) -> None:
    names = set(axis_names(program).values())
    flags = {"batch_size": 1} if BATCH in names else {}
    if any(name.startswith(TIME) for name in names):
        flags["steps"] = program.timing.multiple if program.timing else 1
    if free := [name for name, x in program.inputs.items() if None in fixed_part(x.dims)]:
        raise UsageError(
            f"{options.target.name} needs static shapes, but '{free[0]}' has a free size.",
            "Fix it with --batch-size, --steps or --inputs.",
            [flags] if flags else [],
        )
