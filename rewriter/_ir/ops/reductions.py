"""Ops that sum, compare or rank along axes."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from rewriter._ir.ops.definition import Axis, Fate, Op, Tensor, Writer
from rewriter._ir.shapes import Sketch, size_in
from rewriter._ir.value import BOOL, INT32, INT64, Array, DType, Value


class _Reduction(Op):
    axes: tuple[int, ...]
    keep_dims: bool
    function: ClassVar[Callable[..., typing.Any]]
    onnx_op: ClassVar[str]

    def infer_shape(self) -> Sketch:
        if self.x.shape is None:
            return None
        if self.keep_dims:
            return [1 if axis in self.axes else size for axis, size in enumerate(self.x.shape)]
        return [size for axis, size in enumerate(self.x.shape) if axis not in self.axes]

    def evaluate(self, x: Array) -> typing.Any:
        return type(self).function(x, axis=self.axes, keepdims=self.keep_dims) if x.size else None

    def fates(self, position: int) -> list[Axis]:
        if self.keep_dims:
            return [Axis(Fate.REDUCED) if k in self.axes else Axis(Fate.KEPT, k) for k in range(len(self.x.dims))]
        return self.without(self.axes, Fate.REDUCED)

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return self.remade(*operands, axes=tuple(axis + 1 for axis in self.axes))

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return self.written(b, self.onnx_op, x)

    def written(self, b: Writer, op_type: str, x: Tensor) -> Tensor:
        if op_type == "ReduceSum" or b.opset >= 18:
            return b.op(op_type, x, b.ints(*self.axes), keepdims=int(self.keep_dims))
        return b.op(op_type, x, axes=self.axes, keepdims=int(self.keep_dims))


class Sum(_Reduction):
    function, onnx_op = np.sum, "ReduceSum"


class Prod(_Reduction):
    function, onnx_op, takes_sizes = np.prod, "ReduceProd", 1


class Max(_Reduction):
    function, onnx_op = np.max, "ReduceMax"


class Min(_Reduction):
    function, onnx_op = np.min, "ReduceMin"


class Mean(_Reduction):
    function, onnx_op = np.mean, "ReduceMean"


class Any(_Reduction):
    function = np.any

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        count = self.written(b, "ReduceSum", b.cast(x, INT32))  # a maximum of nothing is not 0
        return b.op("Greater", count, 0)  # a cast to bool keeps the count in MNN


class All(_Reduction):
    function = np.all

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.cast(self.written(b, "ReduceMin", b.cast(x, INT32)), BOOL)


class _ArgExtreme(Op):
    dtype: DType
    axis: int
    axis_attributes = ("axis",)
    function: ClassVar[Callable[..., typing.Any]]

    def infer_shape(self) -> Sketch:
        return None if self.x.shape is None else (*self.x.shape[: self.axis], *self.x.shape[self.axis + 1 :])

    def evaluate(self, x: Array) -> typing.Any:
        return type(self).function(x, self.axis)

    def fates(self, position: int) -> list[Axis]:
        return self.without([self.axis], Fate.REDUCED)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.cast(b.op(self.name, x, axis=self.axis, keepdims=0), self.value.dtype)


class ArgMax(_ArgExtreme):
    function = np.argmax


class ArgMin(_ArgExtreme):
    function = np.argmin


class _AlongLastAxis(Op):
    infer_shape = Op.same_shape
    needs_length = Op.fits_any_length

    def fates(self, position: int) -> list[Axis]:
        return self.along(len(self.x.dims) - 1, Fate.MIXED)

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return None if any(varying[1:]) else self.remade(*operands)

    def onnx(self, b: Writer, *operands: Tensor) -> Tensor:
        return b.op(self.name, *operands, axis=-1)


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class Softmax(_AlongLastAxis):
    def evaluate(self, x: Array) -> Array:
        return np.exp(_log_softmax(x))


class LogSoftmax(_AlongLastAxis):
    def evaluate(self, x: Array) -> Array:
        return _log_softmax(x)


class TopK(_AlongLastAxis):
    """The k largest, and their indices. Of equals, the earlier comes first."""

    operand_counts = (2,)
    index_type: DType
    has_results = True

    def infer_dtype(self) -> DType | None:
        return self.index_type if self.result else self.x.dtype

    def infer_shape(self) -> Sketch:
        return None if self.x.shape is None else (*self.x.shape[:-1], size_in(self.inputs[1]))

    def evaluate(self, x: Array, k: Array) -> Array:
        backwards = np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1]
        order = (x.shape[-1] - 1 - backwards)[..., : int(k)]
        return order if self.result else np.take_along_axis(x, order, -1)

    def needs_length(self, position: int, axis: int) -> str | None:
        return "ranks as many steps as there are" if self.inputs[1].scalar == self.x.dims[axis] else None

    def onnx(self, b: Writer, *operands: Tensor) -> list[Tensor]:
        values, indices = b.several("TopK", [self.x.dtype, INT64], operands[0], b.sizes(self.inputs[1]), axis=-1)
        return [values, b.cast(indices, self.index_type)]


class Cumsum(Op):
    """Along the axis that its second operand holds, which is a constant."""

    operand_counts = (2,)
    exclusive: bool = False
    reverse: bool = False
    infer_shape = Op.same_shape
    needs_length = Op.fits_any_length

    def evaluate(self, x: Array, axis: Array) -> Array:
        steps = np.moveaxis(x, int(axis), 0)[:: -1 if self.reverse else 1]
        sums = np.cumsum(steps, 0)
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[:: -1 if self.reverse else 1], 0, int(axis))

    def fates(self, position: int) -> list[Axis]:
        return self.along(self.inputs[1].scalar % len(self.x.dims), Fate.MIXED)

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return self.remade(operands[0], self.x.graph.const(self.inputs[1].scalar % len(self.x.dims) + 1, INT32))

    def onnx(self, b: Writer, x: Tensor, axis: Tensor) -> Tensor:
        return b.op("CumSum", x, axis, exclusive=int(self.exclusive), reverse=int(self.reverse))
