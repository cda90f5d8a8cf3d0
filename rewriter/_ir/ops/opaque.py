"""Ops that have no definition here: those of a front end's long tail, and ONNX's own."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from rewriter._ir.ops.definition import Axis, Op, Tensor, Writer, always
from rewriter._ir.shapes import Sketch
from rewriter._ir.value import Array, DType, Value

ResultType = tuple[DType | None, Sketch]


class ForeignOp:
    """A front end's account of an op that it does not translate. Every default claims as little as it can."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def attrs(self) -> Mapping[str, Any]:
        return {}

    @property
    def is_pure(self) -> bool:
        return False

    @property
    def computation(self) -> Hashable:
        """Equal for two nodes that compute the same function."""
        return self

    @property
    def is_a_layer(self) -> bool:
        """It carries a state from step to step, inside."""
        return False

    def fates(self, inputs: Sequence[Value]) -> list[Axis] | None:
        """Of its first operand's axes, if they are known. One that has a place in the results keeps its size."""
        return None

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Value]) -> Sequence[Array] | None:
        return None

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        raise NotImplementedError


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
        shape = self.node.types(self.inputs[: self.arity])[self.result][1]
        if self.known_fates is None:
            return shape
        same = {fate.to: size for fate, size in zip(self.known_fates, self.x.dims)}
        if None not in same:
            return self.x.shape
        return None if shape is None else [same.get(axis, size) for axis, size in enumerate(shape)]

    @property
    def known_fates(self) -> list[Axis] | None:
        return self.node.fates(self.inputs[: self.arity])

    def fates(self, position: int) -> list[Axis]:
        return self.known_fates if self.known_fates and not position else super().fates(position)

    def evaluate(self, *arrays: Array) -> Array | None:
        results = self.node.evaluate(self.inputs) if self.node.is_pure else None
        return None if results is None else results[self.result]

    def onnx(self, b: Writer, *operands: Tensor) -> list[Tensor]:
        return self.node.onnx(b, self.inputs[: self.arity])


class Absent(Op):
    """An optional operand of an ONNX op that is left out."""

    operand_counts = (0,)
    infer_dtype = always(None)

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
