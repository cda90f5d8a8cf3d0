"""The same op on every step is one op on the sequence. Time is always the new first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rewriter._ir import build, ops
from rewriter._ir.loop import Loop
from rewriter._ir.value import Value


def over_time(step: Value, varying: Sequence[bool], sequence_at: Callable[[int], Value | None]) -> Value | None:
    """A step's op for all steps at once, whether they are unrolled or a loop's.

    `sequence_at` gives all steps of the operand at a position, if it can. One that is not `varying` serves every step.
    """
    op = step.definition
    if step.op.has_results or not step.op.is_pure or not any(varying):
        return None
    found = [sequence_at(position) if varies else x for position, (x, varies) in enumerate(zip(op.inputs, varying))]
    operands = [x for x in found if x is not None]
    if len(operands) < len(found) or any(x.shape is None for x in (step, *op.inputs, *operands)):
        return None
    with step.beside():
        if step.op is ops.Dim:  # a size that the step could not prove constant, but that is in a sequence
            steps, *sizes = operands[0].dims
            return build.repeated(build.size_value(step.graph, sizes[step.attrs["axis"]]), steps)
        return _forwards(op, operands, varying)


def _forwards(op: ops.Op, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
    """A reversal of time stays outside, where it becomes a layer's direction."""
    sequences = [x for x, varies in zip(operands, varying) if varies]
    if all(x.op is ops.Reverse and x.attrs["axis"] == 0 for x in sequences):
        result = _forwards(op, [x.inputs[0] if varies else x for x, varies in zip(operands, varying)], varying)
        return result and build.reverse(result, 0)
    if op.broadcasts:
        operands = build.aligned_sequences(operands, varying, len(op.value.dims))
    return op.over_time(operands, varying)


def in_a_loop(loop: Loop, step: Value, sequence_of: Callable[[Value], Value | None]) -> Value | None:
    inputs = step.definition.inputs
    return over_time(step, [*map(loop.varies, inputs)], lambda position: sequence_of(inputs[position]))
