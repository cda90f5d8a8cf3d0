"""A loop over sequences is written as a Scan, or as a Loop where a Scan cannot serve."""

from __future__ import annotations

from rewriter._ir import ops
from rewriter._ir.loop import Loop
from rewriter._ir.program import Program
from rewriter._ir.sizes import may_be_zero


def keep_only_scans(program: Program, may_scan: bool) -> None:
    """Afterwards, every loop that has sequences is a Scan."""
    program.change([ops.Loop], lambda x: None if may_scan and _can_scan(Loop.of(x)) else Loop.of(x).indexed().value)


def _can_scan(loop: Loop) -> bool:
    """onnxruntime's Scan needs a step, and states that keep their shapes."""
    return not may_be_zero(loop.steps or 0) and all(state.attrs["changing"] == frozenset() for state in loop.carried)
