"""Ops that pick elements by their position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter._ir.ops.definition import Axis, Fate, NoFormError, Op, Tensor, Writer, always, from_front, kept
from rewriter._ir.ops.layout import move_axis
from rewriter._ir.shapes import Sketch, size_in, sizes_in
from rewriter._ir.sizes import Size, fixed, least, strided
from rewriter._ir.value import INT32, INT64, Array, DType, Value

END = 2**63 - 1


class _Cut(Op):
    axis: int
    is_movement, axis_attributes = True, ("axis",)
    needs_length = always("picks steps by their position")

    def resized(self, *sizes: Size | None) -> Sketch:
        """The operand's shape, with these sizes in the place of the axis."""
        shape = self.x.shape
        return None if shape is None else (*shape[: self.axis], *sizes, *shape[self.axis + 1 :])


class Take(_Cut):
    """One index of an axis, which is dropped."""

    index: int
    takes_sizes = 1

    def infer_shape(self) -> Sketch:
        return self.resized()

    def evaluate(self, x: Array) -> Any:
        return np.take(x, self.index, self.axis)

    def fates(self, position: int) -> list[Axis]:
        return self.without([self.axis], Fate.PICKED)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Gather", x, b.const(self.index, INT64), axis=self.axis)


class Narrow(_Cut):
    """x[start:stop] along an axis."""

    start: int
    stop: int | None
    takes_sizes = 1

    def infer_shape(self) -> Sketch:
        whole = self.x.size(self.axis)
        if isinstance(whole, int):
            return self.resized(len(range(whole)[self.start : self.stop]))
        if whole is None or least(whole) < max(abs(self.start), abs(self.stop or 0)):
            return self.resized(None)  # a bound may lie outside the axis
        if self.stop is not None and self.stop >= 0:
            return self.resized(max(self.stop - self.start, 0) if self.start >= 0 else None)
        span = (self.stop or 0) - self.start
        if self.start < 0:
            return self.resized(max(span, 0))
        return self.resized(strided(whole, span) if least(whole) + span >= 0 else None)

    def evaluate(self, x: Array) -> Array:
        return x[(slice(None),) * self.axis + (slice(self.start, self.stop),)]

    def fates(self, position: int) -> list[Axis]:
        return self.along(self.axis, Fate.PICKED)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Slice", x, b.ints(self.start), b.ints(END if self.stop is None else self.stop), b.ints(self.axis))


class Span(_Cut):
    """x[start:stop:step] along an axis, for three scalar operands."""

    operand_counts = (4,)

    def infer_shape(self) -> Sketch:
        whole, bounds = fixed(self.x.size(self.axis)), [operand.scalar for operand in self.inputs[1:]]
        return self.resized(None if whole is None or None in bounds else len(range(whole)[slice(*bounds)]))

    def evaluate(self, x: Array, *bounds: Array) -> Array:
        return x[(slice(None),) * self.axis + (slice(*map(int, bounds)),)]

    def fates(self, position: int) -> list[Axis]:
        return self.along(self.axis, Fate.PICKED)

    def onnx(self, b: Writer, x: Tensor, *bounds: Tensor) -> Tensor:
        start, stop, step = (b.sizes(operand) for operand in self.inputs[1:])
        first, stride = self.inputs[1].scalar, self.inputs[3].scalar
        if (stride is None or stride < 0) and (first is None or first < -1):
            # Going backwards from before the first element gives nothing in Python, and that element in ONNX.
            size = b.op("Gather", b.op("Shape", x), b.ints(self.axis))
            is_outside = b.op("And", b.op("Less", b.op("Add", start, size), 0), b.op("Less", step, 0))
            stop = b.op("Where", is_outside, 0, stop)
        return b.op("Slice", x, start, stop, b.ints(self.axis), step)


class Slice(Op):
    """From a vector of starts, by a vector of lengths, in which -1 means "to the end"."""

    operand_counts = (3,)
    is_movement = True

    def _is_whole(self, axis: int) -> bool:
        starts, lengths = (sizes_in(operand) for operand in self.inputs[1:])
        return bool(starts and lengths and starts[axis] == 0 and lengths[axis] == -1)

    def infer_shape(self) -> Sketch:
        lengths = sizes_in(self.inputs[2])
        if lengths is None:
            return None if self.x.rank is None else [None] * self.x.rank
        return [self.x.size(k) if self._is_whole(k) else None if n == -1 else n for k, n in enumerate(lengths)]

    def evaluate(self, x: Array, starts: Array, lengths: Array) -> Array:
        return x[tuple(slice(start, None if n < 0 else start + n) for start, n in zip(starts, lengths))]

    def fates(self, position: int) -> list[Axis]:
        if position:
            return super().fates(position)
        return [Axis(Fate.KEPT if self._is_whole(k) else Fate.PICKED, k) for k in range(len(self.x.dims))]

    def onnx(self, b: Writer, x: Tensor, *vectors: Tensor) -> Tensor:
        starts, lengths = (b.sizes(operand) for operand in self.inputs[1:])
        return b.op("Slice", x, starts, b.op("Where", b.op("Less", lengths, 0), END, b.op("Add", starts, lengths)))


_OPEN = 1 << 30  # from here on, a stop means the end


class Cap(Op):
    """It changes nothing at the present length, but a slice up to `stops` would cut more off at a greater one."""

    stops: tuple[int, ...]
    infer_shape = Op.same_shape

    def fates(self, position: int) -> list[Axis]:
        return [Axis(Fate.PICKED if self.ends(k) else Fate.KEPT, k) for k in range(len(self.x.dims))]

    def ends(self, axis: int) -> int | None:
        stop = self.stops[axis] if axis < len(self.stops) and fixed(self.x.dims[axis]) else 0
        return stop if 0 < stop < _OPEN else None

    def needs_length(self, position: int, axis: int) -> str | None:
        stop, length = self.stops[axis], fixed(self.x.dims[axis]) or 0
        if not 1 < stop <= length:
            return None
        return f"sets a cap of {stop}, which is {'' if stop == length else f'{length - stop} less than '}the length"

    def lowered(self) -> Value | None:
        return self.x


class From(Op):
    """A slice from `start` to the end of an axis. That is its last index now, and would not be at another length."""

    axis: int
    start: int

    def infer_shape(self) -> Sketch:
        return *self.x.dims[: self.axis], 1, *self.x.dims[self.axis + 1 :]

    def fates(self, position: int) -> list[Axis]:
        return self.along(self.axis, Fate.PICKED)

    def needs_length(self, position: int, axis: int) -> str | None:
        return f"starts at {self.start}, which is one less than the length"

    def lowered(self) -> Value | None:
        return narrow(self.x, self.axis, self.start, None)


def _as_indices(b: Writer, indices: Tensor) -> Tensor:
    return indices if indices.dtype.numpy() == INT32 else b.cast(indices, INT64)


class Gather(_Cut):
    operand_counts = (2,)
    is_movement, takes_sizes = False, 1

    def infer_shape(self) -> Sketch:
        indices = self.inputs[1].shape
        return None if indices is None else self.resized(*indices)

    def evaluate(self, table: Array, indices: Array) -> Any:
        return np.take(table, indices, self.axis)

    def fates(self, position: int) -> list[Axis]:
        added = len(self.inputs[1].dims)
        if position:
            return kept(range(self.axis, self.axis + added))
        return [*kept(range(self.axis)), Axis(Fate.PICKED), *kept(range(self.axis + added, len(self.value.dims)))]

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        if varying[0]:
            return super().over_time(operands, varying)
        return move_axis(self.remade(*operands), self.axis, 0)

    def onnx(self, b: Writer, table: Tensor, indices: Tensor) -> Tensor:
        return b.op("Gather", table, _as_indices(b, indices), axis=self.axis)


class GatherNd(Op):
    """The last axis of the indices holds coordinates. Both operands may start with `batch_dims` common axes."""

    operand_counts = (2,)
    batch_dims: int = 0

    def infer_shape(self) -> Sketch:
        indices, depth = self.inputs[1].shape, fixed(self.inputs[1].size(-1))
        if self.x.shape is None or indices is None or depth is None:
            return None
        return indices[:-1] + self.x.shape[self.batch_dims + depth :]

    def evaluate(self, table: Array, indices: Array) -> Array:
        rows = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        return table[(*rows, *np.moveaxis(indices, -1, 0))]

    def fates(self, position: int) -> list[Axis]:
        leading = len(self.inputs[1].dims) - 1
        if position:
            return [*kept(range(leading)), Axis(Fate.MIXED)]
        rest = kept(range(leading, len(self.value.dims)))
        picked = [Axis(Fate.PICKED)] * (len(self.x.dims) - self.batch_dims - len(rest))
        return [*kept(range(self.batch_dims)), *picked, *rest]

    def needs_length(self, position: int, axis: int) -> str | None:
        return "picks steps by their position" if self.inputs[1].is_constant else None

    def onnx(self, b: Writer, table: Tensor, indices: Tensor) -> Tensor:
        return b.op("GatherND", table, b.cast(indices, INT64), batch_dims=self.batch_dims)


class OneHot(Op):
    """Of indices, a depth, and the values for on and off. An index outside [0, depth) is off everywhere."""

    dtype: DType
    operand_counts = (4,)
    axis: int

    @property
    def _place(self) -> int:
        return self.axis % (len(self.x.dims) + 1)

    def infer_shape(self) -> Sketch:
        if self.x.shape is None:
            return None
        return (*self.x.shape[: self._place], size_in(self.inputs[1]), *self.x.shape[self._place :])

    def evaluate(self, indices: Array, depth: Array, on: Array, off: Array) -> Array:
        return np.moveaxis(np.where(indices[..., None] == np.arange(int(depth)), on, off), -1, self._place)

    def fates(self, position: int) -> list[Axis]:
        return kept([axis for axis in range(len(self.value.dims)) if axis != self._place])

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return None if any(varying[1:]) else self.remade(*operands, axis=self._place + 1)

    def onnx(self, b: Writer, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
        # ONNX's own OneHot wraps a negative index round.
        if self.x.rank is None and self.axis != -1:
            raise NoFormError("adds an inner axis to a tensor of unknown rank")
        wide = INT32 if self.x.dtype == INT32 else INT64
        later = 0 if self.axis == -1 else len(self.x.dims) - self.axis
        if (count := self.inputs[1].scalar) is not None and count <= 4096:
            classes = b.const(np.arange(count).reshape(-1, *[1] * later), wide)
        else:
            classes = b.op("Reshape", b.op("Range", 0, b.cast(depth, wide), 1), b.ints(-1, *[1] * later))
        hits = b.op("Equal", b.op("Unsqueeze", b.cast(indices, wide), b.ints(self.axis)), classes)
        if (self.inputs[2].scalar, self.inputs[3].scalar) == (1, 0):
            return b.cast(hits, self.value.dtype)
        return b.op("Where", hits, on, off)


class Coordinates(Op):
    """[count, rank]: where its operand is true, in order."""

    needs_length = Op.fits_any_length
    infer_dtype = always(INT64)

    def infer_shape(self) -> Sketch:
        return None if self.x.const is None else int(np.count_nonzero(self.x.const)), self.x.rank

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Transpose", b.several("NonZero", [INT64], x)[0], perm=[1, 0])


def take(x: Value, axis: int, index: int) -> Value:
    """One index of an axis, which is dropped."""
    length = fixed(x.size(axis))
    index = index if length is None else range(length)[index]
    return x.graph.op(Take, x, axis=from_front(axis, x.rank), index=index)


def narrow(x: Value, axis: int, start: int | None, stop: int | None) -> Value:
    """`x[start:stop]` along an axis, with Python's meaning."""
    length = fixed(x.size(axis))
    if length is not None:
        start, stop, _ = slice(start, stop).indices(length)
    return x.graph.op(Narrow, x, axis=from_front(axis, x.rank), start=start or 0, stop=stop)
