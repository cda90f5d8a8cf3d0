"""What a step would read that the graph does not hold in full."""

from __future__ import annotations

from rewriter._ir import ops
from rewriter._ir.sizes import Free, Size
from rewriter._ir.value import Value
from rewriter._repeat.likeness import may_fail, operation

_DEEPEST_GUESS = 6


def input_sizes(state: Value) -> list[Size]:
    """Its sizes, as far as the model's inputs tell them."""
    sizes: list[Size] = []
    for size in state.dims:
        if isinstance(size, Free):
            given = [each for each in size.covers if all(symbol.origin.op is ops.Input for symbol in each.symbols)]
            sizes += sorted(given, key=lambda each: each.symbols[0].origin.index)[-1:]
        else:
            sizes.append(size)
    return sizes


def continued(before: Value, last: Value, depth: int = _DEEPEST_GUESS) -> Value | None:
    """The next of a series, as x[2] follows x[0] and x[1]."""
    if before is last:
        return last
    if isinstance(before.scalar, int) and isinstance(last.scalar, int):
        return last.graph.const(2 * last.array - before.array, last.dtype)
    if before.op is last.op is ops.Take and before.inputs == last.inputs:
        index, length = 2 * last.attrs["index"] - before.attrs["index"], last.inputs[0].size(last.attrs["axis"])
        exists = isinstance(length, int) and 0 <= index < length
        return last.definition.remade(*last.inputs, index=index) if exists else None
    if not depth or operation(before) != operation(last) or not last.inputs or may_fail(last):
        return None
    inputs = [x for a, b in zip(before.inputs, last.inputs) if (x := continued(a, b, depth - 1)) is not None]
    return last.definition.remade(*inputs) if len(inputs) == len(last.inputs) else None
