"""Matrix products."""

from __future__ import annotations

import string
from collections.abc import Sequence

import numpy as np

from rewriter._ir.ops.definition import ONE_OR_MORE, Axis, Fate, Op, Tensor, Writer, kept
from rewriter._ir.shapes import Sketch, broadcast, widest
from rewriter._ir.value import Array, Value


class MatMul(Op):
    """Over the last two axes. Those before them broadcast."""

    broadcasts = True
    operand_counts = (2,)

    def infer_shape(self) -> Sketch:
        left, right = (operand.shape for operand in self.inputs[:2])
        if left is None or right is None:
            return None
        if min(len(left), len(right)) < 2:
            raise ValueError("it takes matrices")
        return (*(broadcast([left[:-2], right[:-2]]) or ()), left[-2], right[-1])

    def evaluate(self, left: Array, right: Array) -> Array:
        return left @ right

    def fates(self, position: int) -> list[Axis]:
        rank = len(self.value.dims)
        fates = kept(range(rank - len(self.inputs[position].dims), rank))
        fates[-2 if position else -1] = Axis(Fate.CONTRACTED, 0)
        return fates

    def onnx(self, b: Writer, left: Tensor, right: Tensor) -> Tensor:
        return b.op("MatMul", left, right)


class Dense(Op):
    """A product of two matrices, plus a bias. It is made only on the way to ONNX."""

    operand_counts = (3,)

    def infer_shape(self) -> Sketch:
        return self.x.dims[0], self.inputs[1].dims[1]

    def evaluate(self, x: Array, weights: Array, bias: Array) -> Array:
        return x @ weights + bias

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        return b.op("Gemm", *operands)


class Einsum(Op):
    """Every axis has a letter: an ellipsis has been spelled out."""

    operand_counts = ONE_OR_MORE
    operands: tuple[str, ...]
    output: str

    def infer_shape(self) -> Sketch:
        pairs = [pair for letters, x in zip(self.operands, self.inputs) for pair in zip(letters, x.dims)]
        return [widest([size for letter, size in pairs if letter == wanted]) for wanted in self.output]

    @property
    def _equation(self) -> str:
        return f"{','.join(self.operands)}->{self.output}"

    def evaluate(self, *arrays: Array) -> Array:
        return np.einsum(self._equation, *arrays)

    def fates(self, position: int) -> list[Axis]:
        def fate(letter: str) -> Axis:
            if letter in self.output:
                return Axis(Fate.KEPT, self.output.index(letter))
            is_shared = "".join(self.operands).count(letter) > 1
            return Axis(Fate.CONTRACTED, ord(letter)) if is_shared else Axis(Fate.REDUCED)

        return [fate(letter) for letter in self.operands[position]]

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        time = next(letter for letter in string.ascii_lowercase if letter not in self._equation)
        letters = tuple(time + own if varies else own for own, varies in zip(self.operands, varying))
        return self.remade(*operands, operands=letters, output=time + self.output)

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        return b.op("Einsum", *operands, equation=self._equation)
