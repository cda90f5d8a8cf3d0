"""Ops that make an axis longer: the transposed convolution, and repeating each element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter._ir.ops.definition import Axis, Fate, Op, Tensor, Writer, kept
from rewriter._ir.ops.windows import Spatial
from rewriter._ir.shapes import Sketch
from rewriter._ir.sizes import fixed_part, least, strided
from rewriter._ir.value import FLOAT32, Array


class ConvTranspose(Spatial):
    """Each position adds its kernel to the result, a stride further on. The kernel is [*window, results, channels].

    On the way to ONNX a bias may be a third operand.
    """

    operand_counts = (2, 3)
    crops: tuple[tuple[int, int], ...]  # for each spatial axis: what is cut off its ends. Less than 0 adds zeros.

    @property
    def reaches(self) -> list[int]:
        windows = fixed_part(self.inputs[1].dims)
        return [((window or 1) - 1) * self.dilations[axis] + 1 for axis, window in zip(self.spatial, windows)]

    def infer_shape(self) -> Sketch:
        shape = list(self.x.dims)
        shape[self.channels] = self.inputs[1].dims[-2]
        for axis, reach, crops in zip(self.spatial, self.reaches, self.crops):
            stride = self.strides[axis]
            shape[axis] = strided(shape[axis] * stride, reach - stride - sum(crops), 1, min(least(shape[axis]), 1))
        return shape

    def evaluate(self, x: Array, kernel: Array, *bias: Array) -> Any:
        if bias:
            return None
        x = np.moveaxis(x, self.channels, -1)
        sizes, strides = x.shape[1:-1], [self.strides[axis] for axis in self.spatial]
        tails = [reach - min(after, 0) for reach, (_, after) in zip(self.reaches, self.crops)]
        whole = [(size - 1) * stride + tail for size, stride, tail in zip(sizes, strides, tails)]
        result = np.zeros((len(x), *whole, kernel.shape[-2]), x.dtype)
        for place in np.ndindex(kernel.shape[:-2]):
            starts = [k * self.dilations[axis] for k, axis in zip(place, self.spatial)]
            cuts = [slice(start, start + (n - 1) * s + 1, s) for start, n, s in zip(starts, sizes, strides)]
            result[(slice(None), *cuts)] += x @ kernel[place].T
        kept_part = [slice(before, -after if after > 0 else None) for before, after in self.crops]
        return np.moveaxis(result[(slice(None), *kept_part)], -1, self.channels)

    def fates(self, position: int) -> list[Axis]:
        if position:
            return super().fates(position)
        fates = kept(range(len(self.strides)))
        for axis, reach, crops in zip(self.spatial, self.reaches, self.crops):
            if (reach, self.strides[axis], crops) != (1, 1, (0, 0)):
                fates[axis] = Axis(Fate.MIXED, axis)
        fates[self.channels] = Axis(Fate.MIXED)
        return fates

    def needs_length(self, position: int, axis: int) -> str | None:
        return "has weights for each step" if position or axis == self.channels else None

    def is_idle(self, axis: int) -> bool:
        return self.fates(0)[axis].fate is Fate.KEPT

    def margins_in(self, order: Sequence[int]) -> dict[str, Any]:
        return {"crops": tuple(crop for axis, crop in zip(self.spatial, self.crops) if axis in order)}

    def onnx(self, b: Writer, x: Tensor, kernel: Tensor, *bias: Tensor) -> Tensor:
        rank = len(self.inputs[1].dims)
        perm = [rank - 1, rank - 2, *range(rank - 2)]
        weights = self.inputs[1].const
        kernel = b.op("Transpose", kernel, perm=perm) if weights is None else b.const(weights.transpose(perm))
        attrs = {key: [self.attrs[key][axis] for axis in self.spatial] for key in ("strides", "dilations")}
        attrs["pads"] = [max(crop[side], 0) for side in (0, 1) for crop in self.crops]
        if any(after < 0 for _, after in self.crops):
            attrs["output_padding"] = [max(-after, 0) for _, after in self.crops]
        return b.op("ConvTranspose", x, kernel, *bias, **attrs)


class Upsample(Op):
    """Each element, so many times along each axis."""

    factors: tuple[int, ...]
    to_a_fixed_size: bool = False  # the source gives the result's size, and not the factors

    def infer_shape(self) -> Sketch:
        return [size * factor for size, factor in zip(self.x.dims, self.factors)]

    def evaluate(self, x: Array) -> Any:
        for axis, factor in enumerate(self.factors):
            x = x.repeat(factor, axis)
        return x

    def fates(self, position: int) -> list[Axis]:
        return [Axis(Fate.KEPT if factor == 1 else Fate.MIXED, axis) for axis, factor in enumerate(self.factors)]

    def needs_length(self, position: int, axis: int) -> str | None:
        return "resizes the steps to a fixed number" if self.to_a_fixed_size else None

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        scales = b.const(np.array(self.factors, FLOAT32))
        return b.op("Resize", x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
