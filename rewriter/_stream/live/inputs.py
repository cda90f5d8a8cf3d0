"""Which axis of each input is time. Where the layers do not settle that, the summary tells the choice."""

from __future__ import annotations

from collections.abc import Iterator

from rewriter._base.errors import ConversionError
from rewriter._base.report import Decision
from rewriter._fold.layers import layers
from rewriter._ir import ops
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.sizes import Free, divide, fixed
from rewriter._ir.value import Value
from rewriter._stream.timeline import Timeline, timeline

_SLIDING = ops.WINDOWS | {ops.Frames, ops.Cumsum, ops.Upsample}
_OF_A_LAYER, _SLID_OVER, _FREE = "a layer steps through it", "a window slides along it", "it is free"


def time_axes_of_inputs(program: Program) -> dict[str, int]:
    states = {state.input for state in program.states}
    data = {name: x for name, x in program.inputs.items() if name not in states and x.rank}
    if not data:
        raise ConversionError("--stream is set, but no input holds a sequence.", "Leave the flag out.")
    of_layers = [timeline(program.values(), [(x, 0) for x in layer.sequences]) for layer in layers(program.values())]
    guesses = {name: next(_likely_axes(program, x, of_layers), None) for name, x in data.items()}
    found = {name: guess for name, guess in guesses.items() if guess}
    if not found:
        name = max(data, key=lambda name: len(data[name].dims))
        found = {name: (min(1, len(data[name].dims) - 1), "it follows the batch")}
    main = min(found, key=lambda name: found[name][1] != _OF_A_LAYER)
    tied, axes = timeline(program.values(), [(data[main], found[main][0])]), {}
    for name, x in data.items():
        axis, evidence = found.get(name, (0, ""))
        if name != main and x in tied:  # it meets the main one step by step
            axes[name] = tied[x].axis
        elif evidence == _OF_A_LAYER:
            axes[name] = axis
        elif evidence and _can_keep_pace(x, axis, data[main], found[main][0]):
            axes[name] = axis
            what = f"Axis {axis} of '{name}' is time"
            program.decisions.append(Decision(what, evidence, "--inputs, with -1 for time alone"))
        elif len(x.dims) > 2 or evidence:
            what = f"'{name}' has no time, and is given whole with each call"
            program.decisions.append(Decision(what, "its sizes are fixed", "--inputs, with -1 for its time"))
    return axes


def _likely_axes(program: Program, x: Value, of_layers: list[Timeline]) -> Iterator[tuple[int, str]]:
    """The likeliest first, each with its evidence."""
    free_first = sorted(range(len(x.dims)), key=lambda axis: bool(fixed(x.dims[axis])))
    free = [axis for axis in free_first if axis and not fixed(x.dims[axis])]
    stepped = {timed[x].axis for timed in of_layers if x in timed}
    yield from ((axis, _OF_A_LAYER) for axis in free_first if axis in stepped and not fixed(x.dims[axis]))
    for axis in free:  # a layer runs within each step, as in TimeDistributed
        if any(isinstance(divide(layer.rows, x.dims[axis]), Free) for layer in layers(program.values())):
            yield axis, _FREE
    yield from ((axis, _OF_A_LAYER) for axis in free_first if axis in stepped)
    yield from ((axis, _SLID_OVER) for axis in free_first if _is_slid_over(program, x, axis))
    yield from ((axis, _FREE) for axis in free)


def _is_slid_over(program: Program, x: Value, axis: int) -> bool:
    timed = timeline(program.values(), [(x, axis)])
    for value in program.values():
        if value.op in _SLIDING and value.rank and (own := timed.get(value.inputs[0])):
            fate, to = value.definition.fates(0)[own.axis]
            if fate is Fate.MIXED and to is not None:
                return True
    return False


def _can_keep_pace(x: Value, axis: int, main: Value, main_axis: int) -> bool:
    steps, others = fixed(x.dims[axis]), fixed(main.dims[main_axis])
    return steps is None or (others is not None and max(steps, others) % min(steps, others) == 0)
