"""A stack of shifted windows on one tensor, as in a circular convolution, is one Gather."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT32, Value

_FEWEST = 4


def gather_windows(program: Program) -> None:
    def make(value: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(value, inputs)
        return (_gathered(new) if _may_be_windows(new) else None) or new

    if any(map(_may_be_windows, program.values())):
        program.rewrite(make=make)


def _may_be_windows(value: Value) -> bool:
    is_a_stack = value.op is ops.Stack and value.const is None and value.sizes is None
    return is_a_stack and sum(x.op is ops.Narrow for x in value.inputs) >= _FEWEST


def _gathered(stack: Value) -> Value | None:
    cuts = [x for x in stack.inputs if x.op is ops.Narrow]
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
