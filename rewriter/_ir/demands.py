"""The free sizes of inputs that the ops allow only one value for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rewriter._ir import ops, walk
from rewriter._ir.sizes import Free, Size, Strided, Symbol, divide, fixed_part, product
from rewriter._ir.value import Value

_STRICT = frozenset({ops.Concat, ops.Stack, ops.MatMul, ops.Assume, ops.Squeeze})  # they do not broadcast


def demanded_sizes(results: Sequence[Value]) -> dict[Symbol, int]:
    """What only one side of a conditional demands does not count."""
    values = walk.needed(results)
    if any(value.op is ops.Choose for value in values):
        values = walk.ordered(results, lambda value: value.inputs[:1] if value.op is ops.Choose else value.inputs)
    found: dict[Symbol, int] = {}
    for value in values:
        if value.op in _STRICT and value.shape is not None:
            for size, number in _demands(value):
                found |= _solved(size, number)
    return found


def likely_sizes(results: Sequence[Value]) -> dict[Symbol, int]:
    """A sequence that is flattened into rows most likely has their width, and the length that it gets back."""
    found: dict[Symbol, int] = {}
    for value in (value for value in walk.ordered(results) if value.op is ops.Reshape):
        before, after = value.inputs[0].shape or (), fixed_part(value.shape or ())
        if len(before) > 2 and len(after) == 2 and after[1]:
            found |= _solved(before[-1], after[1])
        elif len(before) == 2 and len(after) == 3 and after[1] and after[2] == before[1]:
            rows = before[0]
            if isinstance(rows, Free) and rows.scale == 1 and len(rows.factors) == 2:
                found |= _solved(Free(1, rows.factors[1:]), after[1])
    return found


def scaled_widths(results: Sequence[Value]) -> dict[Symbol, int]:
    """Features that each get a constant of their own, as in a batch normalisation, are likely as many as those."""
    found: dict[Symbol, int] = {}
    for value in (value for value in walk.ordered(results) if value.op in (ops.Add, ops.Sub, ops.Mul, ops.Div)):
        for x, other in (value.inputs, value.inputs[::-1]):
            if (x.rank or 0) > 1 and other.const is not None and 1 < other.const.size == other.size(-1):
                found |= _solved(x.dims[-1], other.const.size)
    return found


def _demands(value: Value) -> Iterator[tuple[Size, int]]:
    if any(x.shape is None for x in value.inputs):
        return
    if value.op is ops.Assume:
        yield from ((old, new) for old, new in zip(value.inputs[0].dims, value.dims) if isinstance(new, int))
    elif value.op is ops.Squeeze:
        yield value.inputs[0].dims[value.attrs["axis"]], 1
    elif value.op in (ops.Concat, ops.Stack):
        for axis, sizes in enumerate(zip(*(x.dims for x in value.inputs))):
            number = next((size for size in sizes if isinstance(size, int)), None)
            if number is not None and (value.op is ops.Stack or axis != value.attrs["axis"]):
                yield from ((size, number) for size in sizes)
    elif value.op is ops.MatMul and isinstance(rows := value.inputs[1].size(-2), int):
        yield value.inputs[0].dims[-1], rows


def _solved(size: Size, number: int) -> dict[Symbol, int]:
    """The size of an input that makes `size` this number, if there is just one."""
    while isinstance(size, Free) and len(size.factors) == 1 and number > 0 and number % size.scale == 0:
        [symbol], number = size.factors, number // size.scale
        if isinstance(symbol, Strided):
            size, number = symbol.base, number - symbol.offset if symbol.stride == 1 else 0
            continue
        if symbol.origin.op is ops.Input:
            return {symbol: number}
        earlier = _earlier(symbol, number)
        if earlier is None:
            break
        size, number = earlier
    return {}


def _earlier(symbol: Symbol, number: int) -> tuple[Size, int] | None:
    """What a size of an operand must be, for an op to give this number."""
    value = symbol.origin
    if any(x.shape is None for x in value.inputs):
        return None
    if value.op is ops.Reshape:
        others = product(size for axis, size in enumerate(value.dims) if axis != symbol.axis)
        scale = others.scale if isinstance(others, Free) else others
        rest = divide(product(value.inputs[0].dims) * scale, others)
        return None if rest is None else (rest, number * scale)
    return None
