"""Whether a size can be 0 although no input is empty."""

from __future__ import annotations

from rewriter._ir import kinds
from rewriter._ir.infer import described
from rewriter._ir.sizes import Free, Size
from rewriter._ir.value import Value

# These give an empty axis only for an empty operand. A window that does not fit is an error in ONNX.
_NEVER_EMPTYING = (
    kinds.ELEMENTWISE | kinds.CONVOLUTIONS | kinds.POOLS | {"Reshape", "Concat", "Pad", "PadV2", "MirrorPad"}
)
_DEPTH = 16


def may_be_zero(size: Size, depth: int = _DEPTH) -> bool:
    if not isinstance(size, Free):
        return size == 0
    return not depth or any(_may_be_empty(symbol.origin, depth - 1) for symbol in size.symbols)


def _may_be_empty(value: Value, depth: int) -> bool:
    if value.op == "Range" and (value.inputs[0].scalar, value.inputs[2].scalar) == (0, 1):
        return not _is_positive(value.inputs[1], depth)
    if value.op in _NEVER_EMPTYING:
        return any(x.shape is None or any(may_be_zero(size, depth) for size in x.shape) for x in value.inputs)
    return value.op != "Input"


def _is_positive(number: Value, depth: int) -> bool:
    if number.op in ("Minimum", "Maximum"):
        sides = [_is_positive(operand, depth) for operand in number.inputs]
        return all(sides) if number.op == "Minimum" else any(sides)
    size = (described(number) or [None])[0]
    return size > 0 if isinstance(size, int) else size is not None and not may_be_zero(size, depth)
