"""Sizes that are known only at run time, kept as products so that [T, N] -> [T*N] -> [T, N] is provable."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from rewriter._ir.value import Value


@dataclass(frozen=True, eq=False)
class Symbol:
    """The size of one axis of the first value that has it."""

    origin: Value
    axis: int
    covers: frozenset[Free] = frozenset()  # the sizes that were broadcast into this one


@dataclass(frozen=True)
class Free:
    scale: int
    symbols: tuple[Symbol, ...]

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Free):
            return _product(self.scale * other.scale, self.symbols + other.symbols)
        return _product(self.scale * int(other), self.symbols)

    __rmul__ = __mul__

    @property
    def covers(self) -> frozenset[Free]:
        alone = self.scale == 1 and len(self.symbols) == 1
        return (self.symbols[0].covers if alone else frozenset()) | {self}


Size: TypeAlias = "int | Free"
Shape: TypeAlias = "tuple[Size, ...]"


def _product(scale: int, symbols: Iterable[Symbol]) -> Size:
    ordered = tuple(sorted(symbols, key=lambda symbol: (symbol.origin.index, symbol.axis)))
    return Free(scale, ordered) if scale and ordered else scale


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def divide(whole: Size, part: Size) -> Size | None:
    """The exact quotient, if there provably is one."""
    top, bottom = (size if isinstance(size, Free) else Free(size, ()) for size in (whole, part))
    above, below = Counter(top.symbols), Counter(bottom.symbols)
    if bottom.scale <= 0 or top.scale % bottom.scale or below - above:
        return None
    return _product(top.scale // bottom.scale, (above - below).elements())


def fixed(size: Size | None) -> int | None:
    return size if isinstance(size, int) else None


def fixed_part(shape: Shape) -> tuple[int | None, ...]:
    return tuple(fixed(size) for size in shape)


def absorbs(large: Size, small: Size) -> bool:
    """Whether broadcasting `small` against `large` is sure to give `large`."""
    if small == 1 or small == large:
        return True
    if isinstance(large, int):
        return large != 1
    return isinstance(small, Free) and (small.covers - {small} or {small}) <= large.covers


def absorbs_shape(large: Shape | None, small: Shape | None) -> bool:
    if small == ():
        return True
    if large is None or small is None or len(small) > len(large):
        return False
    return all(absorbs(a, b) for a, b in zip(reversed(large), reversed(small)))


def may_equal(first: Shape, second: Shape) -> bool:
    pairs = zip(fixed_part(first), fixed_part(second))
    return len(first) == len(second) and all(a is None or b is None or a == b for a, b in pairs)
