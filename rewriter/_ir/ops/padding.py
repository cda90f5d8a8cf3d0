"""Ops that add margins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._ir.ops.definition import Axis, NoFormError, Op, Tensor, Writer
from rewriter._ir.ops.indexing import take
from rewriter._ir.ops.layout import concat, kept_unless_resized
from rewriter._ir.shapes import Sketch
from rewriter._ir.sizes import strided
from rewriter._ir.value import INT64, Array, Value


class _Padding(Op):
    """The second operand holds, for each axis, how much goes before it and after it."""

    may_be_empty = Op.has_an_empty_operand
    needs_length = Op.fits_any_length

    def infer_shape(self) -> Sketch:
        if self.x.shape is None:
            return None
        margins = [take(self.inputs[1], 0, axis).const for axis in range(len(self.x.shape))]
        extras = [None if pair is None else int(pair.sum()) for pair in margins]
        return [None if extra is None else strided(size, extra) for size, extra in zip(self.x.shape, extras)]

    def fates(self, position: int) -> list[Axis]:
        return super().fates(position) if position else kept_unless_resized(self)

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        if any(varying[1:]):
            return None
        x, margins, *rest = operands
        return self.remade(x, concat([x.graph.const([[0, 0]], margins.dtype), margins], 0), *rest)

    def pads(self, b: Writer, margins: Tensor) -> Tensor:
        if self.inputs[1].const is not None:
            return b.ints(*self.inputs[1].const.T.ravel())
        return b.op("Reshape", b.op("Transpose", b.cast(margins, INT64), perm=[1, 0]), b.ints(-1))


class Pad(_Padding):
    operand_counts = (2,)

    def evaluate(self, x: Array, margins: Array) -> Array:
        return np.pad(x, margins) if x.ndim else x

    def onnx(self, b: Writer, x: Tensor, margins: Tensor) -> Tensor:
        return b.op("Pad", x, self.pads(b, margins))


class PadV2(_Padding):
    operand_counts = (3,)

    def evaluate(self, x: Array, margins: Array, filler: Array) -> Array:
        return np.pad(x, margins, constant_values=filler) if x.ndim else x

    def onnx(self, b: Writer, x: Tensor, margins: Tensor, filler: Tensor) -> Tensor:
        if self.x.dtype != object:
            return b.op("Pad", x, self.pads(b, margins), filler)
        # onnxruntime pads no text, so the elements' numbers are padded.
        shape = b.op("Shape", x)
        count = b.op("ReduceProd", shape, keepdims=0)
        numbers = b.op("Pad", b.op("Reshape", b.op("Range", 0, count, 1), shape), self.pads(b, margins), count)
        texts = b.op("Concat", *(b.op("Reshape", part, b.ints(-1)) for part in (x, filler)), axis=0)
        return b.op("Gather", texts, numbers)


class MirrorPad(_Padding):
    operand_counts = (2,)
    mode: bytes

    def evaluate(self, x: Array, margins: Array) -> Array:
        return np.pad(x, margins, "reflect" if self.mode == b"REFLECT" else "symmetric")

    def onnx(self, b: Writer, x: Tensor, margins: Tensor) -> Tensor:
        if self.mode == b"REFLECT":
            return b.op("Pad", x, self.pads(b, margins), mode="reflect")
        if self.inputs[1].const is None:
            raise NoFormError("mirrors margins that are no constant")
        for axis, (before, after) in enumerate(self.inputs[1].const.tolist()):
            first = b.op("Slice", x, b.ints(before - 1), b.ints(-(2**63)), b.ints(axis), b.ints(-1))
            last = b.op("Slice", x, b.ints(-1), b.ints(-after - 1), b.ints(axis), b.ints(-1))
            parts = [part for part, is_wanted in ((first, before), (x, True), (last, after)) if is_wanted]
            x = b.op("Concat", *parts, axis=axis) if len(parts) > 1 else x
        return x
