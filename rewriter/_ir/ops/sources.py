"""Ops that make a tensor from nothing, from sizes, or by chance."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rewriter._ir.ops.definition import ONE_OR_MORE, Axis, Fate, Op, Tensor, Writer, always
from rewriter._ir.ops.elementwise import Maximum, Minimum, Mul
from rewriter._ir.shapes import Sketch, size_in, sizes_in
from rewriter._ir.sizes import Free, Size, Symbol, fixed, strided
from rewriter._ir.value import FLOAT32, INT32, INT64, Array, DType, Graph, Value


class Const(Op):
    """Its elements are in the value."""


class Input(Op):
    name: str  # type: ignore[misc]
    dtype: DType
    operand_counts = (0,)
    shape: tuple[int | None, ...] | None
    may_be_empty = always(False)

    def infer_shape(self) -> Sketch:
        return self.shape


class _Measurement(Op):
    """It reads sizes and no element."""

    infer_dtype = always(INT32)
    infer_shape = always(())

    def fates(self, position: int) -> list[Axis]:
        return [Axis(Fate.MEASURED)] * len(self.x.dims)


class Shape(_Measurement):
    def infer_shape(self) -> Sketch:
        return (self.x.rank,)

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.cast(b.op("Shape", x), INT32)


class Dim(_Measurement):
    """The size of one axis."""

    axis: int

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.cast(b.op("Gather", b.op("Shape", x), b.const(self.axis, INT64)), INT32)


class StridedSize(Op):
    """(size + offset) // stride, which is known never to be below `least`."""

    offset: int
    stride: int
    least: int
    takes_sizes = 1
    infer_shape = always(())

    def evaluate(self, size: Array) -> Any:
        return strided(size.item(), self.offset, self.stride, self.least)

    def onnx(self, b: Writer, size: Tensor) -> Tensor:
        total = b.op("Add", size, self.offset) if self.offset else size
        return b.op("Div", total, self.stride) if self.stride > 1 else total


def size_value(graph: Graph, size: Size) -> Value:
    """An int32 scalar that holds `size`, read from the earliest values that have it."""
    if not isinstance(size, Free):
        return graph.const(size, INT32)
    factors = []
    for each in size.factors:
        if isinstance(each, Symbol):
            factors.append(graph.op(Dim, each.origin, axis=each.axis))
        else:
            base = size_value(graph, each.base)
            factors.append(graph.op(StridedSize, base, offset=each.offset, stride=each.stride, least=each.least))
    if size.scale != 1:
        factors.append(graph.const(size.scale, INT32))
    return functools.reduce(lambda a, b: graph.op(Mul, a, b), factors)


class Measure(_Measurement):
    """A fixed size that must not become a constant yet, since --dynamic-time may free it.

    Without an operand it is one of `sizes`: a constant that may have been a shape.
    """

    dtype: DType
    operand_counts = (0, 1)
    axis: int
    sizes: tuple[int, ...]

    def lowered(self) -> Value | None:
        return size_value(self.value.graph, self.x.dims[self.axis] if self.inputs else self.sizes[self.axis])


class Fill(Op):
    """Of a shape and a scalar."""

    operand_counts = (2,)

    def infer_dtype(self) -> DType | None:
        return self.inputs[1].dtype

    def infer_shape(self) -> Sketch:
        return sizes_in(self.x)

    def evaluate(self, shape: Array, number: Array) -> Array:
        return np.broadcast_to(number, tuple(shape.ravel()))

    def onnx(self, b: Writer, shape: Tensor, number: Tensor) -> Tensor:
        return b.op("Expand", number, b.sizes(self.x))


class Range(Op):
    operand_counts = (3,)

    def infer_shape(self) -> Sketch:
        start, limit, delta = self.inputs
        if any(operand.shape for operand in self.inputs):
            return (None,)
        if None not in (start.scalar, limit.scalar, delta.scalar) and delta.scalar:
            gap = limit.array - start.array
            is_float = gap.dtype.kind == "f"
            return (max(0, math.ceil(gap / delta.array) if is_float else -(-int(gap) // delta.scalar)),)
        return (size_in(limit),) if start.scalar == 0 and delta.scalar == 1 else (None,)

    def may_be_empty(self, may_be_zero: Callable[[Size], bool]) -> bool:
        def is_positive(number: Value) -> bool:
            if number.op in (Minimum, Maximum):
                return (all if number.op is Minimum else any)(map(is_positive, number.inputs))
            size = size_in(number)
            return size > 0 if isinstance(size, int) else size is not None and not may_be_zero(size)

        start, limit, delta = self.inputs
        return (start.scalar, delta.scalar) != (0, 1) or not is_positive(limit)

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Array:
        return start + np.arange(fixed(self.value.size(0)) or 0, dtype=start.dtype) * delta

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        return b.op("Range", *operands)


class _Random(Op):
    """Its `draw` attribute is its own. Inside loops, their iterations follow its operands, so it stays in its step."""

    dtype: DType
    draw: object
    operand_counts = ONE_OR_MORE
    is_pure = False
    onnx_op: ClassVar[str]

    def infer_shape(self) -> Sketch:
        return sizes_in(self.x)

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        zeros = b.op("Expand", b.const(0, FLOAT32), b.sizes(self.x))
        return b.cast(b.op(self.onnx_op, zeros), self.value.dtype)


class RandomUniform(_Random):
    onnx_op = "RandomUniformLike"


class RandomStandardNormal(_Random):
    onnx_op = "RandomNormalLike"


class Multinomial(_Random):
    samples: int

    def infer_shape(self) -> Sketch:
        return self.x.dims[0], self.samples

    def fates(self, position: int) -> list[Axis]:
        return self.along(1, Fate.MIXED)

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        [drawn] = b.several("Multinomial", [INT32], b.cast(operands[0], FLOAT32), sample_size=self.samples)
        return b.cast(drawn, self.value.dtype)
