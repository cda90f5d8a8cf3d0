"""Frames and Fourier transforms. ONNX computes with no complex numbers, so each is a pair of reals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from rewriter._ir.ops.definition import Axis, Fate, NoFormError, Op, Tensor, Writer, kept
from rewriter._ir.shapes import Sketch, size_in
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT64, Array, DType, Value

# Up to these lengths a matrix product beats onnxruntime's DFT. docs/performance.md has the figures.
_MATRIX_LENGTH, _UNEVEN_MATRIX_LENGTH = 512, 4096
_DFT_OPSET = 17


class Complex(Op):
    """Of a real and an imaginary part of one shape. The ops that read it take those, so it is never written."""

    operand_counts = (2,)
    infer_shape = Op.same_shape

    def infer_dtype(self) -> DType | None:
        return None if self.x.dtype is None else np.result_type(self.x.dtype, np.complex64)

    def evaluate(self, real: Array, imaginary: Array) -> Array:
        result = real.astype(self.value.dtype)
        result.imag = imaginary
        return result

    def fates(self, position: int) -> list[Axis]:
        return kept(range(len(self.x.dims)))

    def onnx(self, b: Writer, *parts: Tensor) -> Tensor:
        raise NoFormError("gives complex numbers, which ONNX runtimes lack")


class Frames(Op):
    """Each whole window along the last axis, which becomes two: [..., frames, size]."""

    size: int
    step: int

    def infer_shape(self) -> Sketch:
        length = fixed(self.x.dims[-1])
        return *self.x.dims[:-1], None if length is None else len(self._starts(length)), self.size

    def _starts(self, length: int) -> range:
        return range(0, length - self.size + 1, self.step)

    def evaluate(self, x: Array) -> Array:
        return x[..., np.array(self._starts(x.shape[-1]), int)[:, None] + np.arange(self.size)]

    def fates(self, position: int) -> list[Axis]:
        return self.along(len(self.x.dims) - 1, Fate.MIXED)

    def needs_length(self, position: int, axis: int) -> str | None:
        return "cuts frames as long as the sequence" if 1 < self.size == self.x.dims[axis] else None

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        if (length := fixed(self.x.dims[-1])) is not None:
            starts = b.const(np.array(self._starts(length))[:, None], INT64)
        else:
            limit = b.op("Sub", b.op("Gather", b.op("Shape", x), b.const(-1, INT64)), self.size - 1)
            starts = b.op("Unsqueeze", b.op("Range", 0, limit, self.step), b.ints(1))
        return b.op("Gather", x, b.op("Add", starts, b.const(np.arange(self.size), INT64)), axis=-1)


class _Transform(Op):
    """Along the last axis, of the signal's or the spectrum's parts and then the length of the signal."""

    has_results = True
    parts: ClassVar[int]  # of the result

    def transform(self, x: Array, length: int) -> Array:
        raise NotImplementedError

    def dft(self, b: Writer, pairs: Tensor, length: Tensor) -> Tensor:
        """Of [rows, n, parts], as ONNX's DFT takes it."""
        raise NotImplementedError

    def infer_shape(self) -> Sketch:
        return None if self.x.shape is None else (*self.x.shape[:-1], size_in(self.inputs[-1]))

    def evaluate(self, *operands: Array) -> Array:
        *parts, length = operands
        result = self.transform(parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0], int(length))
        return result.imag if self.result else result.real

    def fates(self, position: int) -> list[Axis]:
        return self.along(len(self.x.dims) - 1, Fate.MIXED)

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return self.remade(*operands) if all(varying[:-1]) and not varying[-1] else None

    def onnx(self, b: Writer, *operands: Tensor) -> list[Tensor]:
        *parts, length = operands
        number, width = self.inputs[-1].scalar, fixed(self.x.size(-1))
        if number is None or width is None:
            return self._by_dft(b, parts, length)
        is_power_of_two = number.bit_count() == 1
        if max(number, width) > (_MATRIX_LENGTH if is_power_of_two else _UNEVEN_MATRIX_LENGTH):
            return self._by_dft(b, parts, length)
        return self._by_products(b, parts, number, width)

    def _by_products(self, b: Writer, parts: Sequence[Tensor], length: int, width: int) -> list[Tensor]:
        """The transform is linear, so its matrices are what it makes of unit vectors."""
        matrices = [self.transform(unit * np.eye(width), length) for unit in (1, 1j)[: len(parts)]]
        results = []
        for part_of in (np.real, np.imag)[: self.parts]:
            terms = [b.op("MatMul", x, b.const(part_of(matrix), self.x.dtype)) for x, matrix in zip(parts, matrices)]
            results.append(b.op("Add", *terms) if len(terms) > 1 else terms[0])
        return results

    def _by_dft(self, b: Writer, parts: Sequence[Tensor], length: Tensor) -> list[Tensor]:
        b.require(_DFT_OPSET)
        rows = [b.op("Unsqueeze", b.op("Flatten", x, axis=-1), b.ints(2)) for x in parts]
        pairs = self.dft(b, b.op("Concat", *rows, axis=2) if len(rows) > 1 else rows[0], b.cast(length, INT64))
        leading = b.op("Slice", b.op("Shape", parts[0]), b.ints(0), b.ints(-1))
        shape = b.op("Concat", leading, b.op("Gather", b.op("Shape", pairs), b.ints(1)), axis=0)
        picked = (b.op("Gather", pairs, b.const(k, INT64), axis=2) for k in range(self.parts))
        return [b.op("Reshape", part, shape, allowzero=1) for part in picked]


def _dft(b: Writer, pairs: Tensor, **flags: int) -> Tensor:
    return b.op("DFT", pairs, axis=1, **flags) if b.opset < 20 else b.op("DFT", pairs, **flags)


def _resized(b: Writer, pairs: Tensor, length: Tensor) -> Tensor:
    """Cut, or filled up with zeros."""
    length = b.op("Unsqueeze", length, b.ints(0))
    missing = b.op("Sub", length, b.op("Gather", b.op("Shape", pairs), b.ints(1)))
    return b.op("Pad", pairs, b.op("Concat", b.ints(0, 0, 0, 0), missing, b.ints(0), axis=0))


class RealFourier(_Transform):
    operand_counts = (2,)
    parts = 2

    def infer_shape(self) -> Sketch:
        length = self.inputs[-1].scalar
        return None if self.x.shape is None else (*self.x.shape[:-1], None if length is None else length // 2 + 1)

    def transform(self, x: Array, length: int) -> Array:
        return np.fft.rfft(x.astype(np.float64), length)

    def dft(self, b: Writer, pairs: Tensor, length: Tensor) -> Tensor:
        return _dft(b, _resized(b, pairs, length), onesided=1)


class InverseRealFourier(_Transform):
    operand_counts = (3,)
    parts = 1

    def transform(self, x: Array, length: int) -> Array:
        return np.fft.irfft(x.astype(np.complex128), length)

    def dft(self, b: Writer, pairs: Tensor, length: Tensor) -> Tensor:
        """Each bin that has a mirror image counts twice in the real part, so the other half may be zeros."""
        twice = b.op("Mul", b.op("Range", 0, length, 1), 2)
        counts = b.op("Add", *(b.cast(b.op(test, twice, length), INT64) for test in ("LessOrEqual", "Less")))
        weights = b.op("Unsqueeze", b.op("Where", b.op("Equal", twice, 0), 1, counts), b.ints(1))
        return _dft(b, b.op("Mul", _resized(b, pairs, length), b.cast(weights, self.x.dtype)), inverse=1)


class Fourier(_Transform):
    operand_counts = (3,)
    inverse: bool
    parts = 2

    def transform(self, x: Array, length: int) -> Array:
        return (np.fft.ifft if self.inverse else np.fft.fft)(x.astype(np.complex128))

    def dft(self, b: Writer, pairs: Tensor, length: Tensor) -> Tensor:
        return _dft(b, pairs, inverse=int(self.inverse))
