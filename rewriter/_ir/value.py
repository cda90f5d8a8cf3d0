"""One result of one op, with what is known about it before run time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rewriter._ir.sizes import Shape, Size

if TYPE_CHECKING:
    from rewriter._ir.graph import Graph

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64, FLOAT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "float32"))
_NONE: frozenset[object] = frozenset()


@dataclass(frozen=True, eq=False)
class Foreign:
    """A TensorFlow or ONNX op that passes through as it is. No two are equal, since an op may have effects."""

    op: str
    attrs: Mapping[str, Any]


class Value:
    """Values are shared: two that apply one op to the same inputs are the same object.

    `op` is a TensorFlow op type, or one of the few normal forms that docs/patterns.md lists.
    An op with several results is a value of its own, which `Output` values pick from.
    """

    __slots__ = (
        "attrs", "const", "dtype", "fill", "graph", "index", "inputs", "loops", "name", "op", "shape", "sizes",
    )  # fmt: skip

    def __init__(self, graph: Graph, op: str, inputs: tuple[Value, ...], attrs: Mapping[str, Any]) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.index = next(graph.counter)  # above the index of every input
        self.name = graph.source_name  # for messages only, never evidence
        self.dtype: DType | None = None
        self.shape: Shape | None = None
        self.const: Array | None = None  # set on constant expressions too, whose structure stays visible
        self.fill: Any = None  # the one number that all elements equal
        self.sizes: Array | None = None  # the elements, where they are sizes of other values
        self.loops: frozenset[object] = _NONE  # the loops in whose iterations it changes
        for operand in inputs:
            if operand.loops:
                self.loops |= operand.loops
        if "loop" in attrs:
            self.loops = self.loops - {attrs["loop"]} if op == "Loop" else self.loops | {attrs["loop"]}

    @property
    def kind(self) -> str:
        """Its op, as a message should call it."""
        whole = self.inputs[0] if self.op == "Output" else self
        return whole.attrs["node"].op if "node" in whole.attrs else whole.op

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def size(self, axis: int) -> Size | None:
        if self.shape is None or not -len(self.shape) <= axis < len(self.shape):
            return None
        return self.shape[axis]

    @property
    def dims(self) -> Shape:
        """The shape of a value whose rank is known."""
        assert self.shape is not None, self
        return self.shape

    @property
    def array(self) -> Array:
        """The contents of a constant."""
        assert self.const is not None, self
        return self.const

    @property
    def scalar(self) -> Any:
        """The number that a constant of one element holds, else None."""
        return self.fill if self.const is not None and self.const.size == 1 else None

    @property
    def is_constant(self) -> bool:
        """Its elements are known, although its shape may be free."""
        return self.const is not None or self.fill is not None

    def equals(self, other: Value) -> bool:
        """Equal wherever both are broadcast to one shape."""
        return self is other or (self.fill is not None and self.fill == other.fill)

    def __repr__(self) -> str:
        return f"%{self.index} = {self.op}({', '.join(f'%{value.index}' for value in self.inputs)})"
