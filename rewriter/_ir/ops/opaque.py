"""Ops that have no definition here: those of a front end's long tail, and ONNX's own."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Protocol

from rewriter._ir.ops.definition import Axis, Fate, Op, Tensor, Writer
from rewriter._ir.shapes import Sketch
from rewriter._ir.value import Array, DType, Value

ResultType = tuple[DType | None, Sketch]


class ForeignOp(Protocol):
    """A front end's account of an op that it does not translate."""

    @property
    def name(self) -> str: ...

    @property
    def attrs(self) -> Mapping[str, Any]: ...

    @property
    def is_pure(self) -> bool: ...

    @property
    def computation(self) -> Hashable:
        """Equal for two nodes that compute the same function."""

    @property
    def is_a_layer(self) -> bool:
        """It carries a state from step to step, inside."""
        return False

    def mixed_axes(self, inputs: Sequence[Value]) -> Collection[int] | None:
        """If it keeps the shape of its first operand: the axes that it does not treat place by place."""
        return None

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]: ...

    def evaluate(self, inputs: Sequence[Value]) -> Sequence[Array] | None: ...

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]: ...


class Foreign(Op):
    """If it is not pure, the iterations of the loops around it follow its `arity` operands."""

    operand_counts = range(sys.maxsize)
    node: ForeignOp
    arity: int
    has_results, is_pure = True, False

    @property
    def kind(self) -> str:
        return self.node.name

    def infer_dtype(self) -> DType | None:
        return self.node.types(self.inputs[: self.arity])[self.result][0]

    def infer_shape(self) -> Sketch:
        return self.x.shape if self.is_understood else self.node.types(self.inputs[: self.arity])[self.result][1]

    @property
    def is_understood(self) -> bool:
        return self.node.mixed_axes(self.inputs[: self.arity]) is not None

    def fates(self, position: int) -> list[Axis]:
        mixed = self.node.mixed_axes(self.inputs[: self.arity])
        if mixed is None or position:
            return super().fates(position)
        return [Axis(Fate.MIXED if axis in mixed else Fate.KEPT, axis) for axis in range(len(self.x.dims))]

    def evaluate(self, *arrays: Array) -> Array | None:
        results = self.node.evaluate(self.inputs) if self.node.is_pure else None
        return None if results is None else results[self.result]

    def onnx(self, b: Writer, *operands: Tensor) -> list[Tensor]:
        return self.node.onnx(b, self.inputs[: self.arity])


class Absent(Op):
    """An optional operand of an ONNX op that is left out."""

    operand_counts = (0,)

    def infer_dtype(self) -> DType | None:
        return None

    def onnx(self, b: Writer) -> None:
        return None


class Onnx(Op):
    operand_counts = range(sys.maxsize)
    op_type: str
    attributes: tuple[tuple[str, Any], ...]
    results: tuple[ResultType, ...]
    has_results, is_pure = True, False

    @property
    def kind(self) -> str:
        return self.op_type

    def infer_dtype(self) -> DType | None:
        return self.results[self.result][0]

    def infer_shape(self) -> Sketch:
        return self.results[self.result][1]

    def onnx(self, b: Writer, *operands: Tensor) -> list[Tensor]:
        return b.several(self.op_type, [dtype for dtype, _ in self.results], *operands, **dict(self.attributes))
