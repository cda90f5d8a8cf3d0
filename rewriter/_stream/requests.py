"""The deployment flags, applied in order. One that cannot take effect is an error."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from rewriter._base.errors import ConversionError
from rewriter._base.options import Options
from rewriter._base.report import Unfolded
from rewriter._fold.layers import layers
from rewriter._ir.program import Program
from rewriter._stream.axes import TIME, axis_names
from rewriter._stream.expose import expose_state
from rewriter._stream.fixed_sizes import fix_batch_size
from rewriter._stream.free_time import free_time
from rewriter._stream.live.program import make_live


def make_streamable(program: Program, options: Options, unfolded: Sequence[Unfolded]) -> dict[str, list[int]]:
    """Returns the time axis of each input that was freed, and the size that it had."""
    if (options.expose_state or options.stream) and unfolded:
        raise ConversionError(
            f"{'--stream' if options.stream else '--expose-state'} needs every layer folded or rolled whole, "
            f"but at '{unfolded[0].node}' {unfolded[0].reason}.",
            "Convert without it, or cut the states out with --inputs and --state.",
        )
    if options.stream:
        lengths = {}
        if any(layer.steps == 1 for layer in layers(program.values())):  # an axis of one step could be any
            with contextlib.suppress(ConversionError):  # behind a buffer, the rules of a stream may yet follow it
                lengths = free_time(program, options)
        if options.batch_size:  # first, so that the added states have it too
            fix_batch_size(program, options.batch_size)
        return lengths | make_live(program, options)
    lengths = free_time(program, options) if options.frees_time else {}
    if options.frees_time and not any(name.startswith(TIME) for name in axis_names(program).values()):
        cause = f"at '{unfolded[0].node}' {unfolded[0].reason}" if unfolded else "no input holds a layer's steps"
        raise ConversionError(f"The step count cannot be changed: {cause}.", "Leave the flag out.")
    if options.expose_state:
        expose_state(program)
        if not program.states:
            cause = "no layer starts from a constant" if layers(program.values()) else "no layer was found"
            raise ConversionError(f"--expose-state is set, but {cause}.", "Leave the flag out.")
    return lengths
