"""Ops that make a tensor from nothing, from sizes, or by chance."""

from __future__ import annotations

import itertools
import math
from typing import ClassVar

import numpy as np

from rewriter._ir import build
from rewriter._ir.ops.definition import Axis, Fate, Op, Tensor, Writer
from rewriter._ir.shapes import Sketch, described, size_in
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, INT32, INT64, Array, DType, Value


class Const(Op):
    pass


class Input(Op):
    shape: tuple[int | None, ...] | None

    def infer_shape(self) -> Sketch:
        return self.shape


class _Measurement(Op):
    """It reads sizes and no element."""

    def infer_dtype(self) -> DType | None:
        return INT32

    def infer_shape(self) -> Sketch:
        return ()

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


class Measure(_Measurement):
    """A fixed size that must not become a constant yet, since --dynamic-time may free it.

    Without an operand it is one of `sizes`: a constant that may have been a shape.
    """

    axis: int
    sizes: tuple[int, ...]

    def lowered(self) -> Value | None:
        return build.size_value(self.value.graph, self.x.dims[self.axis] if self.inputs else self.sizes[self.axis])


class Cap(Op):
    """A slice up to `stops` that cuts nothing off at the present length, and would at a greater one."""

    stops: tuple[int, ...]

    def infer_shape(self) -> Sketch:
        return self.x.shape

    def fates(self, position: int) -> list[Axis]:
        sizes = itertools.zip_longest(self.x.dims, self.stops[: len(self.x.dims)])
        return [Axis(Fate.PICKED if size == stop else Fate.KEPT, k) for k, (size, stop) in enumerate(sizes)]

    def needs_length(self, position: int, axis: int) -> str | None:
        return f"sets a cap of {self.stops[axis]}, which is the length" if self.stops[axis] > 1 else None

    def lowered(self) -> Value | None:
        return self.x


class Fill(Op):
    """Of a shape and a scalar."""

    def infer_dtype(self) -> DType | None:
        return self.inputs[1].dtype

    def infer_shape(self) -> Sketch:
        return described(self.x)

    def evaluate(self, shape: Array, number: Array) -> Array:
        return np.broadcast_to(number, tuple(shape.ravel()))

    def onnx(self, b: Writer, shape: Tensor, number: Tensor) -> Tensor:
        return b.op("Expand", number, b.sizes(self.x))


class Range(Op):
    def infer_shape(self) -> Sketch:
        start, limit, delta = self.inputs
        if any(operand.shape for operand in self.inputs):
            return (None,)
        if None not in (start.scalar, limit.scalar, delta.scalar) and delta.scalar:
            gap = limit.array - start.array
            is_float = gap.dtype.kind == "f"
            return (max(0, math.ceil(gap / delta.array) if is_float else -(-int(gap) // delta.scalar)),)
        return (size_in(limit),) if start.scalar == 0 and delta.scalar == 1 else (None,)

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Array:
        return start + np.arange(fixed(self.value.size(0)) or 0, dtype=start.dtype) * delta

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        return b.op("Range", *operands)


class _Random(Op):
    """Its `draw` attribute is its own. Inside loops, their iterations follow its operands, so it stays in its step."""

    is_pure = False
    onnx_op: ClassVar[str]

    def infer_shape(self) -> Sketch:
        return described(self.x)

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
