"""Whether a size can be 0 although no input is empty."""

from __future__ import annotations

from rewriter._ir import ops
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import Free, Size
from rewriter._ir.value import Value

_DEPTH = 16


def may_be_zero(size: Size, depth: int = _DEPTH) -> bool:
    if not isinstance(size, Free):
        return size == 0
    return not depth or any(_may_be_empty(symbol.origin, depth - 1) for symbol in size.symbols)


def _may_be_empty(value: Value, depth: int) -> bool:
    if value.op is ops.Range and (value.inputs[0].scalar, value.inputs[2].scalar) == (0, 1):
        return not _is_positive(value.inputs[1], depth)
    # These give an empty axis only for an empty operand. A window that does not fit is an error in ONNX.
    if value.op in ops.ELEMENTWISE | ops.CONVOLUTIONS | ops.POOLS | ops.PADDINGS | {ops.Reshape, ops.Concat}:
        return any(x.shape is None or any(may_be_zero(size, depth) for size in x.shape) for x in value.inputs)
    return value.op is not ops.Input


def _is_positive(number: Value, depth: int) -> bool:
    if number.op in (ops.Minimum, ops.Maximum):
        sides = [_is_positive(operand, depth) for operand in number.inputs]
        return all(sides) if number.op is ops.Minimum else any(sides)
    size = size_in(number)
    return size > 0 if isinstance(size, int) else size is not None and not may_be_zero(size, depth)
