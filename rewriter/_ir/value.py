"""One result of one op, with what is known about it before run time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rewriter._ir.sizes import Free, Shape, Size

if TYPE_CHECKING:
    from rewriter._ir.graph import Graph
    from rewriter._ir.ops.definition import Op

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64, FLOAT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "float32"))
_NONE: frozenset[object] = frozenset()


class Source(NamedTuple):
    """Where a value was written in the source model."""

    name: str = ""  # for messages only, never evidence
    depth: int = 0  # of the branches and loops around it, out of which it must not be moved


class Value:
    """Values are shared: two that apply one op to the same inputs are the same object.

    An op with several results is a value of its own, which `Output` values pick from.
    """

    __slots__ = (
        "attrs", "const", "dtype", "fill", "graph", "index", "inputs", "loops", "op", "shape", "sizes", "source",
    )  # fmt: skip

    def __init__(self, graph: Graph, op: type[Op], inputs: tuple[Value, ...], attrs: Mapping[str, Any]) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.index = next(graph.counter)  # above the index of every input
        self.source = graph.source
        self.dtype: DType | None = None
        self.shape: Shape | None = None
        self.const: Array | None = None  # set on constant expressions too, whose structure stays visible
        self.fill: Any = None  # the one number that all elements equal
        # The elements, where they are sizes of other values. Never an array: Python frees no cycle through one.
        self.sizes: Free | Shape | None = None
        self.loops: frozenset[object] = _NONE  # the loops in whose iterations it changes
        for operand in inputs:
            if operand.loops:
                self.loops |= operand.loops
        if "loop" in attrs:
            self.loops = self.loops - {attrs["loop"]} if op.has_results else self.loops | {attrs["loop"]}

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def definition(self) -> Op:
        """Its op at this value. For one of several results, that is the op which has them."""
        if self.inputs and (whole := self.inputs[0]).op.has_results:
            return whole.op(whole, self, self.attrs["index"])
        return self.op(self, self)

    @property
    def kind(self) -> str:
        """Its op, as a message should call it."""
        return self.definition.kind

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
        return f"%{self.index} = {self.op.name}({', '.join(f'%{value.index}' for value in self.inputs)})"
