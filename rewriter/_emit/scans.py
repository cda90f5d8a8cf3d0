"""A loop over sequences is written as a Scan, or as a Loop where a Scan cannot serve."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.program import Program
from rewriter._ir.sizes import may_be_zero
from rewriter._ir.value import Value


def keep_only_scans(program: Program, may_scan: bool) -> None:
    """Afterwards, every loop that has sequences is a Scan."""

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(value, inputs)
        if new.op is not ops.Loop or (may_scan and _can_scan(Loop.of(new))):
            return new
        return Loop.of(new).indexed().value

    if any(value.op is ops.Steps for value in program.values()):
        program.rewrite(make=make)


def _can_scan(loop: Loop) -> bool:
    """onnxruntime's Scan needs a step, and states that keep their shapes."""
    return not may_be_zero(loop.steps or 0) and all(state.attrs["changing"] == frozenset() for state in loop.carried)
