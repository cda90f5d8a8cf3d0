"""Ops that rearrange, join and repeat."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._ir.ops.definition import (
    ONE_OR_MORE,
    Axis,
    Fate,
    NoFormError,
    Op,
    Tensor,
    Writer,
    always,
    from_front,
    kept,
)
from rewriter._ir.ops.elementwise import cast
from rewriter._ir.ops.sources import size_value
from rewriter._ir.shapes import Sketch, agreed, sizes_in
from rewriter._ir.sizes import Free, Size, divide, fixed, may_be_zero, product, strided
from rewriter._ir.value import INT32, INT64, Array, Graph, Value


class _Movement(Op):
    is_movement = True
    needs_length = Op.fits_any_length


def kept_unless_resized(op: Op) -> list[Axis]:
    pairs = enumerate(zip(op.x.dims, op.value.dims))
    return [Axis(Fate.KEPT if old == new else Fate.MIXED, axis) for axis, (old, new) in pairs]


def _with_time(sizes: Value, first: Size) -> Value:
    return concat([cast(shape_value(sizes.graph, [first]), sizes.dtype), sizes], 0)


class Assume(_Movement):
    """Its operand, with what a user of it proves about the shape."""

    shape: tuple[int | None, ...]

    def infer_shape(self) -> Sketch:
        if self.x.shape is None:
            return self.shape
        return [old if new is None else new for old, new in zip(self.x.shape, self.shape)]

    def evaluate(self, x: Array) -> Array:
        return x

    def fates(self, position: int) -> list[Axis]:
        return kept(range(len(self.x.dims)))

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return self.remade(*operands, shape=(None, *self.shape))

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return x


class Transpose(_Movement):
    perm: tuple[int, ...]

    def infer_shape(self) -> Sketch:
        return [self.x.size(axis) for axis in self.perm]

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def fates(self, position: int) -> list[Axis]:
        return kept([self.perm.index(axis) for axis in range(len(self.perm))])

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return self.remade(*operands, perm=(0, *(axis + 1 for axis in self.perm)))

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Transpose", x, perm=self.perm)


class ExpandDims(_Movement):
    axis: int
    axis_attributes, takes_sizes = ("axis",), 1

    def infer_shape(self) -> Sketch:
        return None if self.x.shape is None else (*self.x.shape[: self.axis], 1, *self.x.shape[self.axis :])

    def evaluate(self, x: Array) -> Array:
        return np.expand_dims(x, self.axis)

    def elements(self) -> list[Size | None] | None:
        return sizes_in(self.x) if self.x.shape == () else super().elements()

    def fates(self, position: int) -> list[Axis]:
        return kept([axis for axis in range(len(self.value.dims)) if axis != self.axis])

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Unsqueeze", x, b.ints(self.axis))


class Squeeze(_Movement):
    axis: int
    axis_attributes, takes_sizes = ("axis",), 1

    def infer_shape(self) -> Sketch:
        return None if self.x.shape is None else (*self.x.shape[: self.axis], *self.x.shape[self.axis + 1 :])

    def evaluate(self, x: Array) -> Array:
        return np.squeeze(x, self.axis)

    def fates(self, position: int) -> list[Axis]:
        return self.without([self.axis], Fate.PICKED)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Squeeze", x, b.ints(self.axis))


class SqueezeAll(Op):
    """Every axis of size 1 goes, so the rank depends on the free sizes."""

    def usual(self) -> Value:
        """The result where no free size is 1."""
        x = self.x
        for axis in reversed(range(x.rank or 0)):
            x = squeeze(x, axis) if x.dims[axis] == 1 else x
        return x

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Squeeze", x)


class Reshape(_Movement):
    operand_counts = (2,)
    takes_sizes = 1

    may_be_empty = Op.has_an_empty_operand

    def infer_shape(self) -> Sketch:
        before, after = self.x.shape, sizes_in(self.inputs[1])
        if after is None:
            return None
        open_axes = [axis for axis, size in enumerate(after) if size is None or size == -1]
        rest = product(size for size in after if size is not None and size != -1)
        for axis in open_axes:
            after[axis] = divide(product(before), rest) if before is not None and len(open_axes) == 1 else None
        return after

    def evaluate(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape.ravel())

    def fates(self, position: int) -> list[Axis]:
        """An axis is kept if it has the same size, and as many elements before it or after it."""
        if position:
            return super().fates(position)
        before, after, fates = self.x.dims, self.value.dims, []
        for axis, size in enumerate(before):
            left, right = product(before[:axis]), product(before[axis + 1 :])
            same = [k for k, other in enumerate(after) if other == size]
            same = [k for k in same if product(after[:k]) == left or product(after[k + 1 :]) == right]
            fates.append(Axis(Fate.KEPT, same[0]) if same else Axis(Fate.REGROUPED))
        return fates

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        x, sizes = operands
        return None if varying[1] else self.remade(x, _with_time(sizes, x.dims[0]))

    def onnx(self, b: Writer, x: Tensor, shape: Tensor) -> Tensor:
        sizes = [fixed(size) for size in self.value.shape or ()]
        if self.value.shape is not None and sizes.count(None) <= 1 and 0 not in sizes:
            return b.op("Reshape", x, b.ints(*(-1 if size is None else size for size in sizes)))
        # To ONNX a 0 means "as in the operand", unless it is told otherwise.
        wanted = sizes_in(self.inputs[1]) or [None]
        if b.opset >= 14 and any(size is None or may_be_zero(size) for size in wanted):
            return b.op("Reshape", x, b.sizes(self.inputs[1]), allowzero=1)
        return b.op("Reshape", x, b.sizes(self.inputs[1]))


class Reverse(_Movement):
    axis: int
    axis_attributes = ("axis",)
    infer_shape = Op.same_shape

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axis)

    def fates(self, position: int) -> list[Axis]:
        return self.along(self.axis, Fate.MIXED)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.op("Slice", x, b.ints(-1), b.ints(-(2**63)), b.ints(self.axis), b.ints(-1))


class ReverseSequence(Op):
    operand_counts = (2,)
    seq_dim: int
    batch_dim: int
    infer_shape = Op.same_shape

    def evaluate(self, x: Array, lengths: Array) -> Array:
        result = x.copy()
        for row, length in zip(np.moveaxis(result, (self.batch_dim, self.seq_dim), (0, 1)), lengths):
            row[:length] = row[:length][::-1].copy()
        return result

    def fates(self, position: int) -> list[Axis]:
        return kept([self.batch_dim]) if position else self.along(self.seq_dim, Fate.MIXED)

    def needs_length(self, position: int, axis: int) -> str | None:
        return "has constant sequence lengths" if self.inputs[1].is_constant else None

    def onnx(self, b: Writer, x: Tensor, lengths: Tensor) -> Tensor:
        lengths = b.cast(lengths, INT64)
        if {self.seq_dim, self.batch_dim} == {0, 1}:
            return b.op("ReverseSequence", x, lengths, time_axis=self.seq_dim, batch_axis=self.batch_dim)
        if self.x.rank is None:
            raise NoFormError("reverses an inner axis of a tensor of unknown rank")
        first = [self.seq_dim, self.batch_dim]  # ONNX takes only the first two axes
        perm = first + [axis for axis in range(self.x.rank) if axis not in first]
        flipped = b.op("ReverseSequence", b.op("Transpose", x, perm=perm), lengths, time_axis=0, batch_axis=1)
        return b.op("Transpose", flipped, perm=np.argsort(perm).tolist())


class Tile(_Movement):
    operand_counts = (2,)

    def infer_shape(self) -> Sketch:
        counts = sizes_in(self.inputs[1])
        if self.x.shape is None:
            return None if counts is None else [None] * len(counts)
        return [None if n is None else size * n for size, n in zip(self.x.shape, counts or [None] * len(self.x.shape))]

    def evaluate(self, x: Array, counts: Array) -> Array:
        return np.tile(x, counts)

    def fates(self, position: int) -> list[Axis]:
        return super().fates(position) if position else kept_unless_resized(self)

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return None if varying[1] else self.remade(operands[0], _with_time(operands[1], 1))

    def onnx(self, b: Writer, x: Tensor, counts: Tensor) -> Tensor:
        return b.op("Tile", x, b.sizes(self.inputs[1]))


class BroadcastTo(_Movement):
    operand_counts = (2,)
    needs_length = always("is a BroadcastTo that is sized for this length")

    def infer_shape(self) -> Sketch:
        return sizes_in(self.inputs[1])

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, tuple(shape))

    def fates(self, position: int) -> list[Axis]:
        if position:
            return super().fates(position)
        rank = len(self.value.dims)
        fate = Fate.MIXED if self.inputs[1].is_constant else Fate.KEPT
        return [Axis(fate, k) for k in range(rank - len(self.x.dims), rank)]

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        if varying[1]:
            return None
        [x] = aligned_sequences(operands[:1], [True], len(self.value.dims))
        return self.remade(x, _with_time(operands[1], x.dims[0]))

    def onnx(self, b: Writer, x: Tensor, shape: Tensor) -> Tensor:
        return b.op("Expand", x, b.sizes(self.inputs[1]))


class _Join(Op):
    operand_counts = ONE_OR_MORE
    axis: int
    takes_sizes = None
    needs_length = Op.fits_any_length

    @property
    def common_shape(self) -> list[Size | None] | None:
        shapes = [part.shape for part in self.inputs if part.shape is not None]
        return [agreed(sizes) for sizes in zip(*shapes)] if shapes else None

    def elements(self) -> list[Size | None] | None:
        parts = [sizes_in(part) for part in self.inputs] if self.value.rank == 1 else [None]
        return None if None in parts else [size for part in parts for size in part or ()]

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        steps = operands[list(varying).index(True)].dims[0]
        parts = [x if varies else repeated(x, steps) for x, varies in zip(operands, varying)]
        return self.remade(*parts, axis=self.axis + 1)


class Stack(_Join):
    def infer_shape(self) -> Sketch:
        if (shape := self.common_shape) is not None:
            shape.insert(self.axis % (len(shape) + 1), len(self.inputs))
        return shape

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)

    def fates(self, position: int) -> list[Axis]:
        return kept([axis for axis in range(len(self.value.dims)) if axis != self.axis])

    def onnx(self, b: Writer, *parts: Tensor) -> Tensor:
        slices = [b.op("Unsqueeze", part, b.ints(self.axis)) for part in parts]
        return b.op("Concat", *slices, axis=self.axis) if len(slices) > 1 else slices[0]


class Concat(_Join):
    may_be_empty = Op.has_an_empty_operand

    def infer_shape(self) -> Sketch:
        if (shape := self.common_shape) is None:
            return None
        lengths = [part.size(self.axis) for part in self.inputs]
        free = [length for length in lengths if not isinstance(length, int)]
        shape[self.axis] = known = sum(length for length in lengths if isinstance(length, int))
        if free:
            shape[self.axis] = strided(free[0] * len(free), known) if free[0] and len(set(free)) == 1 else None
        return shape

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def fates(self, position: int) -> list[Axis]:
        return self.along(self.axis, Fate.MIXED)

    def onnx(self, b: Writer, *parts: Tensor) -> Tensor:
        return b.op("Concat", *parts, axis=self.axis)


def transpose(x: Value, perm: Sequence[int]) -> Value:
    return x.graph.op(Transpose, x, perm=tuple(from_front(axis, len(perm)) for axis in perm))


def move_axis(x: Value, source: int, target: int) -> Value:
    perm = [axis for axis in range(len(x.dims)) if axis != source]
    perm.insert(target, source)
    return transpose(x, perm)


def expand_dims(x: Value, axis: int) -> Value:
    return x.graph.op(ExpandDims, x, axis=from_front(axis, None if x.rank is None else x.rank + 1))


def squeeze(x: Value, axis: int) -> Value:
    return x.graph.op(Squeeze, x, axis=from_front(axis, x.rank))


def _any_rank(parts: Sequence[Value]) -> int | None:
    return next((part.rank for part in parts if part.rank is not None), None)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    rank = _any_rank(parts)
    return parts[0].graph.op(Stack, *parts, axis=from_front(axis, None if rank is None else rank + 1))


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].graph.op(Concat, *parts, axis=from_front(axis, _any_rank(parts)))


def shape_value(graph: Graph, shape: Sequence[Size]) -> Value:
    if any(isinstance(size, Free) for size in shape):
        return graph.op(Stack, *(size_value(graph, size) for size in shape), axis=0)
    return graph.const(np.array(shape, INT32))


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    return x.graph.op(Reshape, x, shape_value(x.graph, shape))


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    return x.graph.op(BroadcastTo, x, shape_value(x.graph, shape))


def repeated(value: Value, steps: Size) -> Value:
    return broadcast_to(value, (steps, *value.dims))


def aligned_sequences(operands: Sequence[Value], varying: Sequence[bool], rank: int) -> list[Value]:
    """The operands that have time first get this rank after it, so that time broadcasts against no other axis."""
    aligned = []
    for x, varies in zip(operands, varying):
        while varies and len(x.dims) <= rank:
            x = expand_dims(x, 1)
        aligned.append(x)
    return aligned
