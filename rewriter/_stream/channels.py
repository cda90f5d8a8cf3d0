"""--inputs-as-nchw and --outputs-as-nchw: images cross the interface with their channels first."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from rewriter._base.errors import UsageError
from rewriter._base.metadata import TO_NCHW, TO_NHWC
from rewriter._base.options import Options
from rewriter._ir import build
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed


def channels_first_names(
    options: Options,
    inputs: Mapping[str, int | None],
    outputs: Mapping[str, int | None],
    tensors: Mapping[str, str],
    tensor_named: Callable[[str, bool], str | None],
) -> list[str]:
    """The inputs and outputs that the flags mean, of those given with their ranks. A tensor's name will do too."""
    found = []
    for side, given, ranks in (("input", options.inputs_as_nchw, inputs), ("output", options.outputs_as_nchw, outputs)):
        flag = f"--{side}s-as-nchw"
        own = {name: tensors[name] for name in ranks if name in tensors}
        for text in given:
            tensor = tensor_named(text, ranks is inputs)
            meant = [text] if text in own else [name for name in own if own[name] == tensor]
            if not meant:
                raise UsageError(f"{flag} names '{text}', which is no {side}.", f"Choose from: {', '.join(own)}.")
            for name in meant:
                if ranks[name] != len(TO_NCHW):
                    axes = "an unknown number of axes" if ranks[name] is None else f"rank {ranks[name]}"
                    raise UsageError(f"{flag} names '{text}', which has {axes}; NHWC has 4.", "Leave it out.")
                if name in inputs and name in outputs:
                    raise UsageError(f"{flag} names '{text}', which is both an input and an output.", "Leave it out.")
            found += meant
    return list(dict.fromkeys(found))


def put_channels_first(
    program: Program, options: Options, tensors: Mapping[str, str], tensor_named: Callable[[str, bool], str | None]
) -> None:
    inputs, outputs = ({name: x.rank for name, x in side.items()} for side in (program.inputs, program.outputs))
    names = program.channels_first = channels_first_names(options, inputs, outputs, tensors, tensor_named)
    _turn_states(program, names)
    replacements = {}
    for name in (name for name in names if name in inputs):
        old = program.inputs[name]
        shape = [fixed(old.dims[axis]) for axis in TO_NCHW]
        # Under the old name, an input whose shape stays the same would be the old value.
        new = program.inputs[name] = program.graph.input(f"{old.attrs['name']}/nchw", old.attrs["dtype"], shape)
        replacements[old] = build.transpose(new, TO_NHWC)
    if replacements:
        program.rewrite(replacements)
    for name in (name for name in names if name in outputs):
        program.outputs[name] = build.transpose(program.outputs[name], TO_NCHW)


def _turn_states(program: Program, names: Collection[str]) -> None:
    for state in program.states:
        if (state.input in names) != (state.output in names):
            raise UsageError(
                f"The state '{state.input}' and its next value '{state.output}' would differ in layout.",
                f"Give both --inputs-as-nchw {state.input} and --outputs-as-nchw {state.output}, or neither.",
            )
        if state.input in names and state.initial is not None:
            state.initial = state.initial.reshape((1, 1, 1, 1, *state.initial.shape)[-4:]).transpose(TO_NCHW)
        if state.input in names and state.row_axis is not None:
            state.row_axis = TO_NCHW.index(state.row_axis)
