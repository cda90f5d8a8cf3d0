"""Seeded inputs: ordinary ones, and the edges at which conversions go wrong."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rewriter._base import limits
from rewriter._base.report import TensorInfo
from rewriter._ir.value import Array
from rewriter._source.reference import UnavailableError
from rewriter._verify.domains import Domain

Feed: TypeAlias = dict[str, Array]

LARGE, TINY = 100.0, 1e-6  # exp() of the first is no float32
_MOST_SWEEPS = 64
_ONE_BY_ONE = 6  # of more inputs than this, all take an edge at once


class Style(enum.Enum):
    """Ever tamer values, for graphs that reject the ones before."""

    ANY = enum.auto()
    POSITIVE = enum.auto()
    SHARES = enum.auto()  # floats sum to one, and integers are 0
    ONES = enum.auto()


@dataclass(frozen=True)
class Sizes:
    batch: int
    length: int  # of any other free axis
    stretch: int = 1  # an input may hold all its steps along its first axis
    apart: bool = True  # axes of different names get different sizes
    style: Style = Style.ANY
    pooling: int = 1  # a convolution may leave this many times fewer steps for the lengths to count


class Edge(NamedTuple):
    what: str
    feed: Feed  # in place of the ordinary values
    scale: float = 1.0  # how much larger than usual the numbers, and so their rounding errors, are


@dataclass
class Drawer:
    inputs: Sequence[TensorInfo]
    domains: Mapping[str, Domain]
    states: Collection[str]
    defaults: Mapping[str, Array]  # these scalars are fed only in edges
    steps: int | None  # the step count, where the source fixes it and the model does not

    @property
    def has_free_batch(self) -> bool:
        return any(_row_axis(info) is not None for info in self.inputs)

    @property
    def has_free_length(self) -> bool:
        return any(axis != _row_axis(info) for info in self.inputs for axis in _free_axes(info))

    @property
    def first_sizes(self) -> Sizes:
        """A signal that is shorter than a window gives no frame at all, and would show nothing."""
        return Sizes(5, max([7, *(4 * domain.window + 7 for domain in self.domains.values())]))

    @property
    def has_lengths(self) -> bool:
        return any(domain.is_length for domain in self.domains.values())

    def element_count(self, sizes: Sizes) -> int:
        return sum(map(math.prod, self._shapes(sizes).values()))

    def _steps(self, sizes: Sizes) -> int:
        return max((self.steps or sizes.length) // sizes.pooling, 1)

    def _domain(self, name: str) -> Domain:
        return self.domains.get(name, Domain())

    def _shapes(self, sizes: Sizes) -> dict[str, list[int]]:
        labels: dict[bool, list[object]] = {False: [], True: []}
        shapes = {}
        for info in self.inputs:
            shape = shapes[info.name] = [size if isinstance(size, int) else 0 for size in info.shape or ()]
            for axis in _free_axes(info):
                is_rows, label = axis == _row_axis(info), (info.shape or ())[axis]
                if label not in labels[is_rows]:
                    labels[is_rows].append(label)
                offset = labels[is_rows].index(label) if sizes.apart else 0
                stretch = 1 if info.name in self.states else sizes.stretch
                shape[axis] = (sizes.batch + offset) * stretch if is_rows else sizes.length + offset
        return shapes

    def ordinary(self, sizes: Sizes, call: int, given: Feed | None = None) -> Feed:
        """`call` seeds the values, and shifts which row gets which length and mask, so that one row meets them all."""
        random, feed, shapes = np.random.default_rng(call), dict(given or {}), self._shapes(sizes)
        drawn = [info for info in self.inputs if info.name not in feed and info.name not in self.defaults]
        for info in drawn:
            if info.shape is None or info.dtype is None:
                raise UnavailableError(f"no input can be made up for '{info.name}'")
            domain, steps = self._domain(info.name), self._steps(sizes)
            feed[info.name] = draw(random, info.dtype, shapes[info.name], domain, call, steps, sizes.style)
        for info in (info for info in drawn if self._domain(info.name).is_batch_size):
            widest = max(self.inputs, key=lambda other: len(other.shape or ()))
            feed[info.name] = np.array([*shapes[widest.name], sizes.batch][_row_axis(widest) or 0], info.dtype)
        return feed

    def edges(self, sizes: Sizes, base: Feed) -> Iterator[Edge]:
        base = {**self.defaults, **base}
        free = {name: x for name, x in base.items() if self._domain(name).always is None}
        free = {name: x for name, x in free.items() if not self._domain(name).is_batch_size}
        floats = {name: x for name, x in free.items() if x.dtype.kind == "f" and not self._counts(name)}
        floats = {name: x for name, x in floats.items() if not self._domain(name).is_share} or floats
        data = {name: x for name, x in floats.items() if x.size > 1} or floats
        for what, factor in (("large", LARGE), ("tiny", TINY), ("zero", 0.0)) if data else ():
            scaled = {name: np.asarray(x * factor, x.dtype) for name, x in data.items()}
            yield Edge(f"{what} floats", scaled, max(factor, 1))
        yield from _flags({name: x for name, x in free.items() if x.dtype.kind == "b"})
        choices = {name: self._numbers(name, x, self._steps(sizes)) for name, x in free.items()}
        choices = {name: numbers for name, numbers in choices.items() if numbers}
        groups = [[name] for name in choices] if len(choices) <= _ONE_BY_ONE else []
        random = np.random.default_rng(0)
        for group in groups + ([list(choices)] if len(choices) > 1 else []):
            for what in dict.fromkeys(what for name in group for what in choices[name]):
                feed = {n: _holding(random, base[n], choices[n][what]) for n in group if what in choices[n]}
                if len(group) == 1 or len(feed) > 1 or not groups:
                    yield Edge(f"{what} in {', '.join(map(repr, list(feed)[:3]))}", feed)

    def sweeps(self, base: Feed) -> Iterator[Edge]:
        """Every id of a one-hot input."""
        for name, x in base.items():
            ids = self._domain(name).ids if self._domain(name).is_one_hot else None
            for first in range(0, ids or 0, max(x.size, 1))[:_MOST_SWEEPS]:
                numbers = np.arange(first, first + x.size) % (ids or 1)
                yield Edge(f"the ids from {first} in '{name}'", {name: numbers.astype(x.dtype).reshape(x.shape)})

    def takes_any_number(self, info: TensorInfo) -> bool:
        domain = self._domain(info.name)
        has_a_meaning = self._counts(info.name) or domain.is_share or domain.is_batch_size or domain.keys is not None
        is_drawn = info.name not in self.states and info.name not in self.defaults and domain.always is None
        return is_drawn and not has_a_meaning and np.dtype(info.dtype).kind in "fiu"

    def _counts(self, name: str) -> bool:
        return bool(self._domain(name).ids or self._domain(name).is_length)

    def _numbers(self, name: str, ordinary: Array, steps: int) -> dict[str, Sequence[float]]:
        """The edges of one input, each as the numbers that fill it."""
        domain, dtype = self._domain(name), ordinary.dtype
        found: dict[str, Sequence[float]] = {}
        if dtype.kind in "iu" or (dtype.kind == "f" and self._counts(name)):
            found = {
                "zeros": [0],
                "-1": [-1, 1],
                "negative numbers": [-7, -3, -2, 2, 5],
                "larger numbers": [5, 3, 7, 12],
            }
            if domain.ids:
                found["the last id"] = [domain.ids - 1, 0]
                found["ids past the end"] = [domain.ids, 1, domain.ids + 3]
            if domain.is_length:
                longest = domain.longest or steps
                found["short rows only"] = [max(longest // 2, 1), 1]
                found["lengths past the end"] = [longest + 2, longest]
            if domain.may_be_large:
                half = np.iinfo(dtype).max // 2  # a float does not hold it
                found["large numbers"] = [half, half - 1, -half, 3]
        elif dtype.kind == "f" and ordinary.size == 1:
            found = {f"{number:g}": [number] for number in (0, 1, -0.5, 0.3, 4)}
        for threshold in domain.thresholds[:3] if dtype.kind not in "bO" else ():
            step = max(abs(threshold) / 8, 0.125) if dtype.kind == "f" else 1
            around = [threshold - step, threshold, threshold + step]
            if ordinary.size == 1:
                found |= {f"{number:g}": [number] for number in around}
            elif threshold != 0 or dtype.kind != "f":
                found[f"numbers around {threshold:g}"] = around
        limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype if dtype.kind == "f" else "f")
        least, most = float(limits.min), float(limits.max)
        held = {what: [n for n in numbers if least <= n <= most] for what, numbers in found.items()}
        return {what: numbers for what, numbers in held.items() if numbers}


def _holding(random: np.random.Generator, like: Array, numbers: Sequence[float]) -> Array:
    return random.permutation(np.resize(np.array(numbers, like.dtype), like.size)).reshape(like.shape)


def _flags(flags: Feed) -> Iterator[Edge]:
    """Every combination of a few flags. Of many, each against all the others."""
    settings = list(itertools.product((False, True), repeat=len(flags))) if 0 < len(flags) <= 3 else []
    if len(flags) > 3:
        for side, odd in itertools.product((False, True), range(-1, min(len(flags), _ONE_BY_ONE))):
            settings.append(tuple(side != (position == odd) for position in range(len(flags))))
    for setting in settings:
        what = ", ".join(f"'{name}' {side}" for name, side in list(zip(flags, setting))[:4])
        yield Edge(what, {name: np.full_like(x, side) for (name, x), side in zip(flags.items(), setting)})


def _free_axes(info: TensorInfo) -> list[int]:
    return [axis for axis, size in enumerate(info.shape or ()) if not isinstance(size, int)]


def _row_axis(info: TensorInfo) -> int | None:
    return next((axis for axis in _free_axes(info) if not str((info.shape or ())[axis]).startswith("time")), None)


def draw(
    random: np.random.Generator, dtype: Any, shape: Sequence[int], domain: Domain, call: int, steps: int, style: Style
) -> Array:
    if math.prod(shape) * 8 > limits.CONSTANT_BYTES:
        raise UnavailableError(f"an input of shape {list(shape)} is too large to draw")
    dtype = np.dtype(dtype)
    rows = np.arange(shape[0] if shape else 1) + call
    if domain.always is not None:
        return np.full(shape, domain.always.flat[0], dtype)
    if domain.is_length:
        longest = domain.longest or steps
        lengths = np.array([longest, 0, (longest + 1) // 2, 1, max(longest - 1, 1)])[rows % 5]
        least = {Style.ANY: 0, Style.POSITIVE: 1}.get(style, longest)
        return np.maximum(lengths, least).astype(dtype).reshape(shape)
    if dtype.kind == "O" or domain.keys is not None:
        return _keys(random, dtype, shape, domain)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < (0.6 if style is Style.ANY else 1))
    if domain.ids or dtype.kind in "iu":
        values = _integers(random, dtype, shape, domain, style)
    elif domain.is_share and style is Style.ANY:
        values = np.asarray(random.uniform(-0.5, 1.5, shape).clip(0, 1), dtype)
    else:
        values = _floats(random, shape, style).astype(dtype)
    if domain.padding is not None and len(shape) > 1 and style is Style.ANY:
        third = max(shape[1] // 3, 1)
        spans = [slice(third, 2 * third), slice(0, third), slice(-third, None), slice(None), slice(0, 0)]
        for row, pattern in enumerate(rows % 5):
            values[row, spans[pattern]] = domain.padding
    return values


def _keys(random: np.random.Generator, dtype: Any, shape: Sequence[int], domain: Domain) -> Array:
    """Mostly keys of the table, among them its first and its last, and some that it lacks."""
    known = [] if domain.keys is None else domain.keys.tolist()
    known = [*known[:2], *known[-2:], *(known[k] for k in random.integers(0, len(known) or 1, 12 if known else 0))]
    if dtype.kind != "O":
        return random.choice(np.array([*known, 0, -1, max(known, default=0) + 1]), shape).astype(dtype)
    words = [word.decode() for word in known if word.decode(errors="replace").encode() == word]
    return np.asarray(random.choice(np.array([*words, "", "Unknown", "two words", "Übel"], object), shape), object)


def _integers(random: np.random.Generator, dtype: Any, shape: Sequence[int], domain: Domain, style: Style) -> Array:
    if style in (Style.SHARES, Style.ONES):
        return np.full(shape, style is Style.ONES, dtype)
    top = min(domain.ids or (256 if dtype == np.uint8 else 3), np.iinfo(dtype).max if dtype.kind in "iu" else 2**24)
    least = 0 if style is Style.ANY and (domain.ids or shape) else 1
    return np.asarray(random.integers(min(least, top - 1), top, shape), dtype)


def _floats(random: np.random.Generator, shape: Sequence[int], style: Style) -> Array:
    if style is Style.ANY:
        return np.asarray(random.standard_normal(shape))
    values = np.asarray(random.uniform(0.05, 1, shape))
    if style is Style.SHARES and shape:
        return values / values.sum(-1, keepdims=True)
    return np.asarray(values + 1) if style is Style.ONES else values
