"""Convolutions and pools, over any number of spatial axes. Their attributes have one entry for each axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rewriter._ir.ops.definition import Axis, Fate, Op, Tensor, Writer, kept
from rewriter._ir.ops.layout import ExpandDims, expand_dims, reshape, squeeze, transpose
from rewriter._ir.shapes import Sketch
from rewriter._ir.sizes import Size, fixed, least, strided
from rewriter._ir.value import Array, Value


class _Slide(NamedTuple):
    """How the window moves along one spatial axis."""

    axis: int
    size: int | None
    window: int
    stride: int
    dilation: int
    margins: tuple[int, int] | None  # None where they depend on a free size

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1


class Spatial(Op, is_a_family=True):
    strides: tuple[int, ...]
    dilations: tuple[int, ...] = ()
    data_format: bytes = b"NHWC"

    @property
    def channels(self) -> int:
        return 1 if self.data_format.startswith(b"NC") else len(self.strides) - 1

    @property
    def spatial(self) -> list[int]:
        return [axis for axis in range(1, len(self.strides)) if axis != self.channels]

    def is_idle(self, axis: int) -> bool:
        """Whether it does nothing along a spatial axis of size 1."""
        raise NotImplementedError

    def margins_in(self, order: Sequence[int]) -> dict[str, Any]:
        """Its attributes for the ends of the axes, if it had only these axes."""
        raise NotImplementedError

    def lowered(self) -> Value | None:
        """ONNX wants the channels first, and a 1-D op needs no second axis."""
        x, others = self.x, list(self.inputs[1:])
        added = x.attrs["axis"] if x.op is ExpandDims and len(self.spatial) > 1 else None
        idle = added if added in self.spatial and self.is_idle(added) else None
        if idle is not None:
            x = squeeze(x, idle)
            others[:1] = [squeeze(kernel, self.spatial.index(idle)) for kernel in others[:1]]
        order = [0, self.channels, *(axis for axis in self.spatial if axis != idle)]
        changes = {"data_format": b"NC", **self.margins_in(order)}
        for key in ("strides", "dilations", "ksize"):
            if self.attrs.get(key):
                changes[key] = tuple(self.attrs[key][axis] for axis in order)
        perm = [sorted(order).index(axis) for axis in order]
        result = transpose(self.remade(transpose(x, perm), *others, **changes), np.argsort(perm).tolist())
        return result if idle is None else expand_dims(result, idle)


class Windowed(Spatial, is_a_family=True):
    padding: bytes
    explicit_paddings: tuple[int, ...] = ()

    @property
    def windows(self) -> list[int]:
        raise NotImplementedError

    @property
    def slides(self) -> list[_Slide]:
        slides = []
        for axis, window in zip(self.spatial, self.windows):
            dilation = self.dilations[axis] if self.dilations else 1
            slide = _Slide(axis, fixed(self.x.size(axis)), window, self.strides[axis], dilation, (0, 0))
            if self.padding == b"EXPLICIT":
                slide = slide._replace(margins=(self.explicit_paddings[2 * axis], self.explicit_paddings[2 * axis + 1]))
            elif self.padding == b"SAME" and (slide.size is not None or slide.stride == 1 or slide.reach == 1):
                total = max(slide.reach - ((slide.size or 0) % slide.stride or slide.stride), 0)
                slide = slide._replace(margins=(total // 2, total - total // 2))
            elif self.padding == b"SAME":
                slide = slide._replace(margins=None)
            slides.append(slide)
        return slides

    may_be_empty = Op.has_an_empty_operand

    def infer_shape(self) -> Sketch:
        shape: list[Size | None] = list(self.x.dims)
        for slide in self.slides:
            size = self.x.dims[slide.axis]
            lost = 0 if self.padding == b"SAME" else slide.reach - 1 - sum(slide.margins or ())
            # A window that does not fit is an error in ONNX, so only an empty operand gives an empty result.
            shape[slide.axis] = strided(size, slide.stride - 1 - lost, slide.stride, min(least(size), 1))
        return shape

    def patches(self, x: Array, filler: float) -> Array:
        """[batch, *positions, channels, *window]"""
        slides = self.slides
        margins = [(0, 0), *(slide.margins or (0, 0) for slide in slides), (0, 0)]
        x = np.pad(np.moveaxis(x, self.channels, -1), margins, constant_values=filler)
        views = sliding_window_view(x, [slide.reach for slide in slides], tuple(range(1, x.ndim - 1)))
        steps = [1, *(slide.stride for slide in slides), 1, *(slide.dilation for slide in slides)]
        return views[tuple(slice(None, None, step) for step in steps)]

    def fates(self, position: int) -> list[Axis]:
        if position:
            return super().fates(position)
        fates = kept(range(len(self.strides)))
        for slide in self.slides:
            if (slide.window, slide.stride, slide.margins) != (1, 1, (0, 0)):
                fates[slide.axis] = Axis(Fate.MIXED, slide.axis)
        return fates

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        """The steps join the batch."""
        x = operands[0]
        if any(varying[1:]):
            return None
        merged = self.remade(reshape(x, (-1, *x.dims[2:])), *operands[1:])
        return reshape(merged, (x.dims[0], fixed(x.dims[1]) or -1, *merged.dims[1:]))

    def is_idle(self, axis: int) -> bool:
        return any((slide.axis, slide.window, slide.margins) == (axis, 1, (0, 0)) for slide in self.slides)

    def margins_in(self, order: Sequence[int]) -> dict[str, Any]:
        margins = self.explicit_paddings
        return {"explicit_paddings": tuple(margins[2 * k + side] for k in order for side in (0, 1))} if margins else {}

    def geometry(self, b: Writer, x: Tensor, filler: float) -> tuple[Tensor, dict[str, Any]]:
        """The operand, padded if ONNX's attributes cannot say how, and those attributes."""
        slides = self.slides
        attrs: dict[str, Any] = {"kernel_shape": self.windows, "strides": [slide.stride for slide in slides]}
        if any(slide.dilation > 1 for slide in slides):
            attrs["dilations"] = [slide.dilation for slide in slides]
        margins = [slide.margins for slide in slides if slide.margins is not None]
        if len(margins) == len(slides):
            return x, attrs | {"pads": [pair[side] for side in (0, 1) for pair in margins]}
        if all(slide.dilation == 1 and slide.stride <= slide.window for slide in slides):
            return x, attrs | {"auto_pad": "SAME_UPPER"}
        # For a stride above the window, onnxruntime would work out a negative margin.
        strides, reaches = b.ints(1, 1, *attrs["strides"]), b.ints(1, 1, *(slide.reach for slide in slides))
        last = b.op("Add", b.op("Mod", b.op("Sub", b.op("Shape", x), 1), strides), 1)
        total = b.op("Max", b.op("Sub", reaches, last), 0)
        before = b.op("Div", total, 2)
        return b.op("Pad", x, b.op("Concat", before, b.op("Sub", total, before), axis=0), filler), attrs


class _Convolution(Windowed):
    """The kernel is [*window, channels of a group, results]. On the way to ONNX a bias may be a third operand."""

    operand_counts = (2, 3)

    @property
    def windows(self) -> list[int]:
        return [int(size) for size in self.inputs[1].dims[:-2]]  # type: ignore[arg-type]

    def kernel_shape(self) -> tuple[int, ...]:
        return self.inputs[1].dims  # type: ignore[return-value]

    def infer_shape(self) -> Sketch:
        shape = list(super().infer_shape() or ())
        shape[self.channels] = self.kernel_shape()[-1]
        return shape

    @property
    def groups(self) -> int:
        return (fixed(self.x.size(self.channels)) or self.kernel_shape()[-2]) // self.kernel_shape()[-2]

    def evaluate(self, x: Array, kernel: Array, *bias: Array) -> Any:
        if bias or 0 in self.value.dims:
            return None
        count, kernels = len(self.windows), np.split(kernel.reshape(self.kernel_shape()), self.groups, -1)
        groups = np.split(self.patches(x, 0), self.groups, count + 1)
        parts = [np.tensordot(part, np.moveaxis(own, -2, 0), count + 1) for part, own in zip(groups, kernels)]
        return np.moveaxis(np.concatenate(parts, -1), -1, self.channels)

    def fates(self, position: int) -> list[Axis]:
        fates = super().fates(position)
        if not position:
            fates[self.channels] = Axis(Fate.MIXED)
        return fates

    def needs_length(self, position: int, axis: int) -> str | None:
        spans_all = any(slide.axis == axis and 1 < slide.window == slide.size for slide in self.slides)
        return "has weights for each step" if position or axis == self.channels or spans_all else None

    def onnx(self, b: Writer, x: Tensor, kernel: Tensor, *bias: Tensor) -> Tensor:
        shape = self.kernel_shape()
        perm = [len(shape) - 1, len(shape) - 2, *range(len(shape) - 2)]
        if (weights := self.inputs[1].const) is not None:
            kernel = b.const(weights.reshape(shape).transpose(perm))
        else:
            kernel = b.op("Transpose", b.op("Reshape", kernel, b.ints(*shape)), perm=perm)
        x, attrs = self.geometry(b, x, 0)
        return b.op("Conv", x, kernel, *bias, group=self.groups, **attrs)


class Conv2D(_Convolution):
    pass


class Conv3D(_Convolution):
    pass


class DepthwiseConv2dNative(_Convolution):
    """Each channel is a group, and the kernel is [*window, channels, results of each]."""

    def kernel_shape(self) -> tuple[int, ...]:
        *window, channels, each = super().kernel_shape()
        return (*window, 1, channels * each)

    @property
    def groups(self) -> int:
        return super().kernel_shape()[-2]


class _Pool(Windowed):
    ksize: tuple[int, ...]

    @property
    def windows(self) -> list[int]:
        return [self.ksize[axis] for axis in self.spatial]

    def pooled(self, function: Callable[..., Array], x: Array, filler: float) -> Array | None:
        if 0 in self.value.dims:
            return None
        within = tuple(range(-len(self.windows), 0))
        return np.moveaxis(function(self.patches(x.astype(float), filler), within), -1, self.channels)

    def needs_length(self, position: int, axis: int) -> str | None:
        spans_all = any(slide.axis == axis and 1 < (slide.size or 0) <= slide.window for slide in self.slides)
        return "pools with a window as long as the sequence" if spans_all else None


class MaxPool(_Pool):
    def evaluate(self, x: Array) -> Array | None:
        return self.pooled(np.max, x, -np.inf)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        x, attrs = self.geometry(b, x, -math.inf)
        return b.op("MaxPool", x, **attrs)


class AvgPool(_Pool):
    """The margins do not count."""

    def evaluate(self, x: Array) -> Array | None:
        return self.pooled(np.nanmean, x, np.nan)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        padded, attrs = self.geometry(b, x, 0)
        average = b.op("AveragePool", padded, **attrs)
        if padded is x:
            return average
        ones = b.op("Expand", b.const(1, self.x.dtype), b.op("Shape", x))
        return b.op("Div", average, b.op("AveragePool", self.geometry(b, ones, 0)[0], **attrs))


class MaxPool3D(MaxPool):
    pass


class AvgPool3D(AvgPool):
    pass
