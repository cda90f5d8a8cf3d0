"""Sizes that are known only at run time, as formulas.

Products prove that [T, N] -> [T*N] -> [T, N] changes nothing. Offsets and strides prove that a padded convolution
has as many steps as its input.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    from rewriter._ir.value import Value

_AnySize = TypeVar("_AnySize")
_DEPTH = 16  # of the search for a reason why an axis cannot be empty


@dataclass(frozen=True, eq=False)
class Symbol:
    """The size of one axis of the first value that has it."""

    origin: Value
    axis: int
    covers: frozenset[Free] = frozenset()  # the sizes that were broadcast into this one


@dataclass(frozen=True)
class Strided:
    """(base + offset) // stride"""

    base: Free
    offset: int
    stride: int
    least: int  # it is never less


@dataclass(frozen=True)
class Free:
    """A number times some factors."""

    scale: int
    factors: tuple[Symbol | Strided, ...]

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Free):
            return _product(self.scale * other.scale, self.factors + other.factors)
        return _product(self.scale * int(other), self.factors)

    __rmul__ = __mul__

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        """All that it depends on."""
        return tuple(symbol for factor in self.factors for symbol in _symbols_in(factor))

    @property
    def only_factor(self) -> Symbol | Strided | None:
        return self.factors[0] if self.scale == len(self.factors) == 1 else None

    @property
    def covers(self) -> frozenset[Free]:
        symbol = self.only_factor
        return (symbol.covers if isinstance(symbol, Symbol) else frozenset()) | {self}


Size: TypeAlias = "int | Free"
Shape: TypeAlias = "tuple[Size, ...]"


def _symbols_in(factor: Symbol | Strided) -> tuple[Symbol, ...]:
    return (factor,) if isinstance(factor, Symbol) else factor.base.symbols


def _rank_of(factor: Symbol | Strided) -> tuple[int, ...]:
    """Any order will do that is the same in every run."""
    first = _symbols_in(factor)[0]
    formula = () if isinstance(factor, Symbol) else (factor.offset, factor.stride, factor.base.scale, factor.least)
    return first.origin.index, first.axis, *formula


def _product(scale: int, factors: Iterable[Symbol | Strided]) -> Size:
    ordered = tuple(sorted(factors, key=_rank_of))
    return Free(scale, ordered) if scale and ordered else scale


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def strided(size: Size, offset: int, stride: int = 1, at_least: int = 0) -> Size:
    """(size + offset) // stride in one normal form, so that (T + 4) - 4 is T.

    Whoever asks vouches that the result is `at_least` this wherever the model runs at all.
    """
    if not isinstance(size, Free):
        return max((size + offset) // stride, 0)
    at_least = max(at_least, (least(size) + offset) // stride)
    if len(size.factors) == 1 and isinstance(inner := size.factors[0], Strided):
        if size.scale == 1:
            return strided(inner.base, inner.offset + offset * inner.stride, inner.stride * stride, at_least)
        if inner.stride == 1:
            return strided(inner.base * size.scale, inner.offset * size.scale + offset, stride, at_least)
    shared = math.gcd(size.scale, stride)
    size, offset, stride = Free(size.scale // shared, size.factors), offset // shared, stride // shared
    if (offset, stride) == (0, 1):
        return size
    outside = math.gcd(size.scale, offset) if stride == 1 else 1  # 2T + 2 is 2(T + 1)
    base = Free(size.scale // outside, size.factors)
    return Free(outside, (Strided(base, offset // outside, stride, -(-at_least // outside)),))


def least(size: Size, depth: int = _DEPTH) -> int:
    """A number that a size never falls below, given that no input is empty."""
    if not isinstance(size, Free):
        return size
    bound = size.scale
    for factor in size.factors:
        if isinstance(factor, Strided):
            bound *= factor.least
        elif not depth or factor.origin.definition.may_be_empty(lambda other: least(other, depth - 1) == 0):
            return 0
    return bound


def may_be_zero(size: Size) -> bool:
    return least(size) == 0


def substituted(size: Size, size_of: Callable[[Symbol], Size]) -> Size:
    """The same formula, of other sizes."""
    if not isinstance(size, Free):
        return size
    result: Size = size.scale
    for each in size.factors:
        if isinstance(each, Symbol):
            result *= size_of(each)
        else:
            result *= strided(substituted(each.base, size_of), each.offset, each.stride, each.least)
    return result


def divide(whole: Size, part: Size) -> Size | None:
    """The exact quotient, if there provably is one."""
    top, bottom = (size if isinstance(size, Free) else Free(size, ()) for size in (whole, part))
    above, below = Counter(top.factors), Counter(bottom.factors)
    if bottom.scale <= 0 or top.scale % bottom.scale or below - above:
        return None
    return _product(top.scale // bottom.scale, (above - below).elements())


def fixed(size: object) -> int | None:
    return size if isinstance(size, int) else None


def fixed_part(shape: Iterable[object]) -> tuple[int | None, ...]:
    return tuple(fixed(size) for size in shape)


def with_axis(shape: Sequence[_AnySize], axis: int, size: _AnySize) -> tuple[_AnySize, ...]:
    """With another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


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
