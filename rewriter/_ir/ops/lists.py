"""Tensor lists. Most leave no trace, and the rest are written in the form of `Stored`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rewriter._ir.ops.definition import Op, Tensor, Writer, always
from rewriter._ir.ops.indexing import END
from rewriter._ir.shapes import Sketch
from rewriter._ir.value import INT64, DType


class Stored(NamedTuple):
    """A list as three tensors. Its items may differ in shape, and one that was never written is zeros."""

    rows: Tensor  # [items, width]: each item flattened, and padded with zeros
    shapes: Tensor  # [items, rank]: each item's sizes plus one, or zeros if it was never written
    usual: Tensor  # [rank]: the shape that was last written, or else declared


def _size(b: Writer, table: Tensor, axis: int) -> Tensor:
    return b.op("Gather", b.op("Shape", table), b.ints(axis))


def _product(b: Writer, shape: Tensor) -> Tensor:
    return b.op("ReduceProd", b.op("Concat", b.ints(1), shape, axis=0))


def _rest(b: Writer, shape: Tensor) -> Tensor:
    return b.op("Slice", shape, b.ints(1), b.ints(END))


def _reshaped(b: Writer, x: Tensor, *sizes: Tensor) -> Tensor:
    b.require(14)
    return b.op("Reshape", x, b.op("Concat", *sizes, axis=0), allowzero=1)


def _zeros(b: Writer, dtype: DType, *sizes: Tensor) -> Tensor:
    return b.op("Expand", b.const(np.zeros((1, 1), dtype)), b.op("Concat", *sizes, axis=0))


def _fitted(b: Writer, table: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Cut, or filled up with zeros. onnxruntime cannot pad a tensor that is empty."""
    dtype = table.dtype.numpy()
    table = b.op("Slice", table, b.ints(0, 0), b.op("Concat", height, width, axis=0))
    rows, columns = _size(b, table, 0), _size(b, table, 1)
    table = b.op("Concat", table, _zeros(b, dtype, rows, b.op("Sub", width, columns)), axis=1)
    return b.op("Concat", table, _zeros(b, dtype, b.op("Sub", height, rows), width), axis=0)


def _with_rows(b: Writer, table: Tensor, height: Tensor, places: Tensor, rows: Tensor) -> Tensor:
    width = b.op("Max", _size(b, table, 1), _size(b, rows, 1))
    places = b.op("Unsqueeze", places, b.ints(1))
    return b.op("ScatterND", _fitted(b, table, height, width), places, _fitted(b, rows, _size(b, rows, 0), width))


def _stored(b: Writer, items: Tensor) -> Stored:
    count, usual = _size(b, items, 0), _rest(b, b.op("Shape", items))
    shapes = b.op("Add", _zeros(b, INT64, count, b.ints(1)), b.op("Add", usual, 1))
    return Stored(_reshaped(b, items, count, _product(b, usual)), shapes, usual)


def _written(b: Writer, items: Stored, places: Tensor, new: Stored) -> Stored:
    """The list grows as far as the places reach."""
    height = b.op("ReduceMax", b.op("Concat", _size(b, items.rows, 0), b.op("Add", places, 1), axis=0))
    rows, shapes = (_with_rows(b, old, height, places, part) for old, part in zip(items[:2], new[:2]))
    return Stored(rows, shapes, new.usual)


def _shapes(b: Writer, shapes: Tensor, usual: Tensor) -> Tensor:
    shapes = _fitted(b, shapes, _size(b, shapes, 0), _size(b, usual, 0))
    return b.op("Where", b.op("Greater", shapes, 0), b.op("Sub", shapes, 1), usual)


class _List(Op):
    infer_dtype = always(None)
    kind = "a tensor list"


class EmptyList(_List):
    """Of a size, and of the declared shape of its items."""

    operand_counts = (2,)
    holds: DType

    def onnx(self, b: Writer, size: Tensor, declared: Tensor) -> Stored:
        count = b.op("Max", b.sizes(self.x), 0)
        usual = b.op("Max", b.sizes(self.inputs[1]), 0)
        return Stored(_zeros(b, self.holds, count, b.ints(0)), _zeros(b, INT64, count, b.ints(0)), usual)


class FullList(_List):
    """Of a tensor, whose rows are the items."""

    def onnx(self, b: Writer, items: Tensor) -> Stored:
        return _stored(b, items)


class SplitList(_List):
    """Of a tensor, and of how many of its rows each item takes."""

    operand_counts = (2,)

    def onnx(self, b: Writer, x: Tensor, unused: Tensor) -> Stored:
        lengths, rest = b.sizes(self.inputs[1]), _rest(b, b.op("Shape", x))
        counts = b.op("Mul", lengths, _product(b, rest))
        starts = b.op("CumSum", counts, b.const(0, INT64), exclusive=1)
        offsets = b.op("Range", 0, b.op("ReduceMax", b.op("Concat", b.ints(0), counts, axis=0), keepdims=0), 1)
        starts, counts, firsts = (b.op("Unsqueeze", vector, b.ints(1)) for vector in (starts, counts, lengths))
        places = b.op("Where", b.op("Less", offsets, counts), b.op("Add", starts, offsets), -1)
        flat = b.op("Concat", b.op("Reshape", x, b.ints(-1)), b.const([0], self.x.dtype), axis=0)
        others = b.op("Add", _zeros(b, INT64, _size(b, lengths, 0), b.ints(1)), rest)
        shapes = b.op("Add", b.op("Concat", firsts, others, axis=1), 1)
        first = b.op("Slice", b.op("Concat", lengths, b.ints(0), axis=0), b.ints(0), b.ints(1))
        return Stored(b.op("Gather", flat, places), shapes, b.op("Concat", first, rest, axis=0))


class ListSet(_List):
    """Of a list, an index and an item."""

    operand_counts = (3,)

    def onnx(self, b: Writer, items: Stored, index: Tensor, item: Tensor) -> Stored:
        return _written(b, items, b.sizes(self.inputs[1]), _stored(b, b.op("Unsqueeze", item, b.ints(0))))


class ListScatter(_List):
    """Of a list, indices, and another list, whose items go there."""

    operand_counts = (3,)

    def onnx(self, b: Writer, items: Stored, indices: Tensor, new: Stored) -> Stored:
        return _written(b, items, b.sizes(self.inputs[1]), new)


class ListResize(_List):
    """Of a list and its new size."""

    operand_counts = (2,)

    def onnx(self, b: Writer, items: Stored, size: Tensor) -> Stored:
        rows, shapes = (_fitted(b, table, b.sizes(self.inputs[1]), _size(b, table, 1)) for table in items[:2])
        return Stored(rows, shapes, items.usual)


class _ListRead(Op):
    dtype: DType
    item: tuple[int | None, ...] | None  # what is known of the shape of every item
    kind = "a read of a tensor list"


class ListLength(_ListRead):
    infer_shape = always(())

    def onnx(self, b: Writer, items: Stored) -> Tensor:
        return b.cast(b.op("Squeeze", _size(b, items.rows, 0)), self.value.dtype)


class ListGather(_ListRead):
    """Of a list, indices whose items have one shape, and what the reader declares of that shape."""

    operand_counts = (3,)

    def infer_shape(self) -> Sketch:
        return None if self.item is None else (self.inputs[1].size(0), *self.item)

    def onnx(self, b: Writer, items: Stored, indices: Tensor, unused: Tensor) -> Tensor:
        places, usual = b.sizes(self.inputs[1]), items.usual
        if self.inputs[2].rank == 1:  # it counts where nothing was written yet
            declared = b.sizes(self.inputs[2])
            usual = b.op("Concat", usual, b.op("Mul", declared, 0), axis=0)
            usual = b.op("Slice", usual, b.ints(0), b.op("Shape", declared))
            usual = b.op("Where", b.op("Less", declared, 0), usual, declared)
        shapes = _shapes(b, b.op("Gather", items.shapes, places), usual)
        shapes = b.op("Concat", shapes, b.op("Unsqueeze", usual, b.ints(0)), axis=0)  # for no index at all
        shape, count = b.op("Gather", shapes, b.const(0, INT64)), _size(b, places, 0)
        return _reshaped(b, _fitted(b, b.op("Gather", items.rows, places), count, _product(b, shape)), count, shape)


class ListLengths(_ListRead):
    """How many rows each item has."""

    infer_shape = always((None,))

    def onnx(self, b: Writer, items: Stored) -> Tensor:
        return b.op("Gather", _shapes(b, items.shapes, items.usual), b.const(0, INT64), axis=1)


class ListConcat(_ListRead):
    """Of a list and its ListLengths: the rows of all items."""

    operand_counts = (2,)

    def infer_shape(self) -> Sketch:
        return None if self.item is None else (None, *self.item[1:])

    def onnx(self, b: Writer, items: Stored, lengths: Tensor) -> Tensor:
        rest = _rest(b, items.usual)
        counts = b.op("Mul", lengths, _product(b, rest))
        width = b.op("ReduceMax", b.op("Concat", b.ints(0), counts, axis=0))
        is_used = b.op("Less", b.op("Range", 0, b.op("Squeeze", width), 1), b.op("Unsqueeze", counts, b.ints(1)))
        rows = _fitted(b, items.rows, _size(b, lengths, 0), width)
        flat = b.op("Compress", rows, b.op("Reshape", is_used, b.ints(-1)))
        return _reshaped(b, flat, b.op("ReduceSum", b.op("Concat", b.ints(0), lengths, axis=0)), rest)
