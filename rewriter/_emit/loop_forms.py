"""The form that each loop takes: a Scan, a Loop, or step after step for a runtime that has neither."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._base.errors import ConversionError
from rewriter._base.targets import Target
from rewriter._ir import build, ops
from rewriter._ir.loop import Loop
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed, may_be_zero
from rewriter._ir.value import Value

_MOST_VALUES = 1_000_000


def keep_only_scans(program: Program, may_scan: bool) -> None:
    """Afterwards, every loop that has sequences is a Scan. onnxruntime's needs a step, and states of steady shape."""

    def indexed_unless_a_scan(whole: Value) -> Value | None:
        loop = Loop.of(whole)
        return None if may_scan and loop.keeps_shapes and not may_be_zero(loop.steps or 0) else loop.indexed().value

    program.change([ops.Loop], indexed_unless_a_scan)


def unroll_loops(program: Program, target: Target) -> None:
    while loops := [value for value in program.values() if value.op is ops.Loop and not value.loops]:
        results = {whole: _unrolled(whole, target) for whole in loops}
        program.rewrite({build.output(whole, k): x for whole in loops for k, x in enumerate(results[whole])})
    program.change([ops.Gather], _with_its_step_taken)


def _with_its_step_taken(gather: Value) -> Value | None:
    """A step's number is a constant now, so the step may well be at hand."""
    (table, index), axis = gather.inputs, gather.attrs["axis"]
    is_inside = index.shape == () and index.scalar is not None and 0 <= index.scalar < (fixed(table.size(axis)) or 0)
    return build.take(table, axis, index.scalar) if is_inside else None


def _unrolled(whole: Value, target: Target) -> Sequence[Value]:
    loop = Loop.of(whole).indexed()
    count = fixed(loop.steps)
    if not count or count * len(loop.body()) > _MOST_VALUES:
        cause = "has too many steps to unroll" if count else "has no fixed number of steps"
        raise ConversionError(
            f"{target.name} takes no loop, and the one at '{whole.name}' {cause}.",
            "Fix the length with --steps or a shape in --inputs, or choose another target.",
        )
    states, steps = loop.initial, []
    for time in range(count):
        step = loop.at(whole.graph.const(time, loop.iteration.dtype), states, [*loop.following, *loop.collected])
        states = step[: len(states)]
        steps.append(step[len(states) :])
    with whole.beside():
        return [*states, *map(build.stack, zip(*steps))]
