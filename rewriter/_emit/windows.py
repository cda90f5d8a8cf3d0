"""A stack of shifted windows on one tensor, as in a circular convolution, is one Gather."""

from __future__ import annotations

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT32, Value

_FEWEST = 4


def gather_windows(program: Program) -> None:
    program.change([ops.Stack], _gathered)


def _gathered(stack: Value) -> Value | None:
    cuts = [x for x in stack.inputs if x.op is ops.Narrow]
    if len(cuts) < _FEWEST or stack.sizes is not None:
        return None
    middle = cuts[len(cuts) // 2]
    whole, axis = middle.inputs[0], middle.attrs["axis"]
    size, width = fixed(whole.size(axis)), fixed(middle.size(axis))
    offsets = {whole: 0}
    if whole.op is ops.Concat and whole.attrs["axis"] == axis:  # a window within one part was cut from that part
        offsets |= {part: start for part, (start, _) in zip(whole.inputs, build.spans(whole))}
    starts = []
    for x in stack.inputs:
        is_a_cut = x.op is ops.Narrow and x.attrs["axis"] == axis and x.inputs[0] in offsets
        if not (size and width) or not (is_a_cut or x in offsets):
            return None
        starts.append(offsets[x.inputs[0]] + x.attrs["start"] if is_a_cut else offsets[x])
    indices = stack.graph.const(np.add.outer(starts, np.arange(width or 0)), INT32)
    return build.move_axis(build.gather(whole, indices, axis), axis, stack.attrs["axis"])
