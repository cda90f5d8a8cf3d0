"""The same op on every step is one op on the sequence. Time is always the new first axis."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops
from rewriter._ir.value import Value


def over_time(like: Value, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
    """`like`'s op for all steps at once. The operands that vary are sequences; the others serve every step."""
    if like.shape is None or any(operand.shape is None for operand in (*like.definition.inputs, *operands)):
        return None
    sequences = [operand for operand, varies in zip(operands, varying) if varies]
    if all(sequence.op is ops.Reverse and sequence.attrs["axis"] == 0 for sequence in sequences):
        forwards = [operand.inputs[0] if varies else operand for operand, varies in zip(operands, varying)]
        result = over_time(like, forwards, varying)
        return None if result is None else build.reverse(result, 0)
    with like.beside():
        if like.op.broadcasts:
            operands = build.aligned_sequences(operands, varying, len(like.dims))
        return like.definition.over_time(operands, varying)
