"""One result of one op, with what is known about it before run time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rewriter._ir.sizes import Free, Shape, Size, fixed_part

if TYPE_CHECKING:
    from rewriter._ir.ops.definition import Op

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]  # by name
DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64, FLOAT32, TEXT = (np.dtype(name) for name in ("bool", "int32", "int64", "float32", "object"))
_NONE: frozenset[object] = frozenset()


class Scope(NamedTuple):
    """Where a value was written in the source model."""

    name: str = ""  # for messages only, never evidence
    depth: int = 0  # of the branches and loops around it, out of which it must not be moved
    iterations: tuple[Value, ...] = ()  # of those loops


class Graph(Protocol):
    """What makes values. `factory.py` has the only one."""

    counter: Iterator[int]
    scope: Scope | None  # see `Within`
    constant_bytes: int
    counted_back: set[str]  # the source's slices that may end at a distance from the end
    last_walk: tuple[Sequence[Value], Sequence[Value]]  # some roots, and all that they need

    def op(self, op: type[Op], /, *inputs: Value, **attrs: Any) -> Value: ...

    def output(self, whole: Value, index: int) -> Value: ...

    def const(self, contents: ArrayLike, dtype: DType | None = None) -> Value: ...

    def input(self, name: str, dtype: DType, shape: Sequence[int | None] | None) -> Value: ...

    def close(self) -> None: ...


class Within:
    """The values that are made in this block get the scope. Outside any, each gets that of its deepest operand."""

    __slots__ = ("_graph", "_outer", "_scope")

    def __init__(self, graph: Graph, scope: Scope) -> None:
        self._graph, self._scope = graph, scope

    def __enter__(self) -> None:
        self._outer, self._graph.scope = self._graph.scope, self._scope

    def __exit__(self, *error: object) -> None:
        self._graph.scope = self._outer


def _deepest(inputs: Sequence[Value]) -> Scope:
    computed = [x for x in inputs if x.const is None] or inputs
    return max(computed, key=lambda x: (x.scope.depth, x.index)).scope if inputs else Scope()


class Value:
    """Values are shared: two that apply one op to the same inputs are the same object.

    An op with several results is a value of its own, which `Output` values pick from. Arithmetic makes new values,
    as in `f * c + i * g`, and a plain number takes the type of the value before it.
    """

    __slots__ = (
        "attrs", "const", "dtype", "fill", "graph", "index", "inputs", "loops", "op", "scope", "shape", "sizes",
    )  # fmt: skip

    def __init__(self, graph: Graph, op: type[Op], inputs: tuple[Value, ...], attrs: Mapping[str, Any]) -> None:
        self.graph: Final = graph
        self.op: Final = op
        self.inputs: Final = inputs
        self.attrs: Final = attrs
        self.index: Final = next(graph.counter)  # above the index of every input
        self.scope: Final[Scope] = graph.scope or _deepest(inputs)
        # The factory fills in the rest before it hands the value out.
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
        return self.scope.name

    def beside(self) -> Within:
        """For a `with` block that makes values in its place."""
        return Within(self.graph, self.scope)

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
    def fixed_shape(self) -> tuple[int | None, ...] | None:
        """With None for each free size."""
        return None if self.shape is None else fixed_part(self.shape)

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

    def holds(self, kinds: str) -> bool:
        """Whether its type is of one of numpy's kinds, such as "f", or "iu" for integers."""
        return self.dtype is not None and self.dtype.kind in kinds

    @property
    def varying_operands(self) -> list[Value]:
        return [operand for operand in self.inputs if not operand.is_constant]

    def other_operand(self, one: Value) -> Value:
        """Of an op that has two."""
        return self.inputs[1] if self.inputs[0] is one else self.inputs[0]

    def equals(self, other: Value) -> bool:
        """Equal wherever both are broadcast to one shape."""
        return self is other or (self.fill is not None and self.fill == other.fill)

    def _by(self, op: str, other: Value | float) -> Value:
        operand = other if isinstance(other, Value) else self.graph.const(other, self.dtype)
        return self.graph.op(self.op.defined[op], self, operand)

    def __add__(self, other: Value | float) -> Value:
        return self._by("Add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._by("Sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._by("Mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._by("Div", other)

    def __matmul__(self, other: Value) -> Value:
        return self._by("MatMul", other)

    def __neg__(self) -> Value:
        return self.graph.op(self.op.defined["Neg"], self)

    def __repr__(self) -> str:
        return f"%{self.index} = {self.op.name}({', '.join(f'%{value.index}' for value in self.inputs)})"
