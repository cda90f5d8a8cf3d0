"""What defines an op: its type and shape, its value, what it does to each axis, and its ONNX form."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from numpy.typing import ArrayLike

from rewriter._ir.shapes import Sketch, unknown_elements
from rewriter._ir.sizes import Size
from rewriter._ir.value import DType, Value

Tensor: TypeAlias = Any  # a tensor of the ONNX graph that is being written


ONE_OR_MORE = range(1, sys.maxsize)


class Fate(enum.Enum):
    """What an op does to one axis of an operand."""

    KEPT = enum.auto()  # each index is treated on its own
    REGROUPED = enum.auto()  # split or merged, with no element changed
    MIXED = enum.auto()  # a result depends on several indices, or on its position
    PICKED = enum.auto()  # some indices are chosen
    REDUCED = enum.auto()
    CONTRACTED = enum.auto()  # summed against another operand's axis
    MEASURED = enum.auto()  # only its size is read


class Axis(NamedTuple):
    fate: Fate
    to: int | None = None  # the result's axis. Two CONTRACTED axes that meet share this number instead.


def kept(axes: Collection[int]) -> list[Axis]:
    return [Axis(Fate.KEPT, axis) for axis in axes]


def always(answer: object) -> Callable[..., Any]:
    """A member of an op that gives the same answer at every value."""
    return lambda *unused: answer


class NoFormError(Exception):
    """This use of an op cannot be written in ONNX. The argument says why."""


class NeedsConstantError(NoFormError):
    """It could be written if one operand were a constant, such as `example`."""

    def __init__(self, reason: str, operand: Value, example: object) -> None:
        super().__init__(reason)
        self.operand, self.example = operand, example


class NeedsFloat32Error(NoFormError):
    """It could be written if float64 were computed in float32."""


class Writer(Protocol):
    """What an op writes its ONNX form with."""

    opset: int

    def op(self, op_type: str, /, *inputs: Tensor | float | None, **attrs: Any) -> Tensor:
        """A plain number takes the type of the other operands."""

    def several(
        self, op_type: str, dtypes: Sequence[DType | None], /, *inputs: Tensor, **attrs: Any
    ) -> list[Tensor]: ...

    def ml(self, op_type: str, dtype: DType, /, *inputs: Tensor, **attrs: Any) -> Tensor:
        """An op of the ai.onnx.ml domain."""

    def of(self, value: Value) -> Tensor:
        """The tensor of an operand, or of anything that an operand is computed from."""

    def const(self, contents: ArrayLike, dtype: DType | None = None) -> Tensor: ...

    def ints(self, *numbers: int) -> Tensor: ...

    def sizes(self, vector: Value) -> Tensor:
        """A vector of sizes, or one size, as an int64 vector."""

    def cast(self, x: Tensor, dtype: DType | None) -> Tensor: ...

    def in_float32(self, x: Tensor, op_type: str) -> Tensor:
        """A float64 operand of an op that onnxruntime lacks for it, if the user allows that."""

    def require(self, opset: int) -> None: ...

    def inline(self, model: bytes, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The nodes of a whole ONNX model."""


class Op:
    """A subclass defines an op, and an instance is that op at one value, with its attributes as fields.

    Every default claims as little as it can: an unknown shape, no value, and every axis mixed.
    """

    name: ClassVar[str]
    fields: ClassVar[frozenset[str]]  # its attributes, which it declares by annotations
    operand_counts: ClassVar[Container[int]] = (1,)
    is_pure: ClassVar[bool] = True  # equal operands give equal results
    is_elementwise: ClassVar[bool] = False
    is_commutative: ClassVar[bool] = False
    broadcasts: ClassVar[bool] = False  # its operands are aligned at their last axes
    is_movement: ClassVar[bool] = False  # it only moves the elements of its first operand
    has_results: ClassVar[bool] = False  # several, which Output values pick from
    takes_sizes: ClassVar[int | None] = 0  # so many leading operands of `evaluate` may be symbolic; None for all
    axis_attributes: ClassVar[tuple[str, ...]] = ()  # those that name an axis of the first operand
    defined: ClassVar[dict[str, type[Op]]] = {}

    def __init_subclass__(cls, is_a_family: bool = False) -> None:
        cls.name = cls.__name__
        declared = (item for base in cls.__mro__ for item in vars(base).get("__annotations__", {}).items())
        cls.fields = frozenset(key for key, annotation in declared if not annotation.startswith("ClassVar"))
        if not cls.name.startswith("_") and not is_a_family:
            Op.defined[cls.name] = cls

    @classmethod
    def check_use(cls, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> None:
        if len(inputs) not in cls.operand_counts:
            raise TypeError(f"{cls.name} does not take {len(inputs)} operands")
        if attrs and not cls.fields.issuperset(attrs):
            raise TypeError(f"{cls.name} has no attribute '{min(attrs.keys() - cls.fields)}'")

    def __init__(self, whole: Value, value: Value, result: int = 0) -> None:
        self.__dict__.update(whole.attrs)
        self.attrs, self.inputs, self.value, self.result = whole.attrs, whole.inputs, value, result

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def kind(self) -> str:
        """What a message should call it."""
        return self.name

    def infer_dtype(self) -> DType | None:
        if "dtype" in self.attrs:
            return self.attrs["dtype"]
        return self.x.dtype

    def infer_shape(self) -> Sketch:
        return None

    def same_shape(self) -> Sketch:
        return self.x.shape

    def evaluate(self, *arrays: Any, **unused: Any) -> Any:
        """Its value in numpy, or None."""
        return None

    def may_be_empty(self, may_be_zero: Callable[[Size], bool]) -> bool:
        """Whether a size that only this value tells can be 0, although no input is empty."""
        return True

    def has_an_empty_operand(self, may_be_zero: Callable[[Size], bool]) -> bool:
        return any(x.shape is None or any(map(may_be_zero, x.shape)) for x in self.inputs)

    def elements(self) -> list[Size | None] | None:
        """What is known of a vector of sizes."""
        return unknown_elements(self.value)

    def fates(self, position: int) -> list[Axis]:
        """The fate of each axis of one operand. It is asked only where all ranks are known."""
        return [Axis(Fate.MIXED)] * len(self.inputs[position].dims)

    def flows(self) -> Iterator[tuple[int, int, Axis]]:
        """Each axis of each operand, by position, with its fate."""
        is_known = self.value.shape is not None and all(x.shape is not None for x in self.inputs)
        for position, operand in enumerate(self.inputs):
            if operand.shape:
                fates = self.fates(position) if is_known else Op.fates(self, position)
                yield from ((position, axis, fate) for axis, fate in enumerate(fates))

    def needs_length(self, position: int, axis: int) -> str | None:
        """For an axis that is mixed or picked: why the op may fit only the size that this axis has now."""
        return f"applies {self.kind}, which may depend on the length"

    def fits_any_length(self, position: int, axis: int) -> str | None:
        return None

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        """The op for all steps at once. The operands that vary have time as a new first axis.

        If the op broadcasts, time lies before the axes of all operands.
        """
        if self.broadcasts:
            return self.remade(*operands)
        if any(varying[1:]) or not self.axis_attributes:
            return None
        shifted = {key: self.attrs[key] + 1 for key in self.axis_attributes}
        return self.remade(*operands, **shifted)

    def remade(self, /, *inputs: Value, **changes: Any) -> Value:
        whole = self.value.graph.op(type(self), *inputs, **{**self.attrs, **changes})
        return whole.graph.output(whole, self.result) if self.has_results else whole

    def lowered(self) -> Value | None:
        """An equal value that is closer to ONNX, for the simplifier to work on before it is written."""
        return None

    def onnx(self, *operands: Any, **unused: Any) -> Any:
        """Takes a `Writer` and a tensor for each operand. Returns a tensor, or a list of them."""
        raise NoFormError("has no ONNX form")

    def along(self, axis: int, fate: Fate) -> list[Axis]:
        """The first operand's axes, of which one meets this fate and stays."""
        return [Axis(fate if other == axis else Fate.KEPT, other) for other in range(len(self.x.dims))]

    def without(self, dropped: Collection[int], fate: Fate) -> list[Axis]:
        """The first operand's axes, of which some meet this fate and go."""
        rest = iter(kept(range(len(self.x.dims))))
        return [Axis(fate) if axis in dropped else next(rest) for axis in range(len(self.x.dims))]


def from_front(axis: int, rank: int | None) -> int:
    if rank is None:
        return axis
    if not -rank <= axis < rank:
        raise IndexError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
