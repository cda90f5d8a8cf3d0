"""The symbolic values that pattern functions compute with."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

_HERE = str(Path(__file__).parent)


class SourceLine(NamedTuple):
    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class LineError(ValueError):
    """A fault of an earlier line than the one that is running."""

    def __init__(self, reason: str, line: SourceLine) -> None:
        super().__init__(reason)
        self.line = line


def caller() -> SourceLine:
    """The line of the pattern file that is running."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith((_HERE, "<string>")):
        frame = frame.f_back
    assert frame
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def _arithmetic(op: str) -> tuple[Callable[[Expr, Operand], Expr], Callable[[Expr, Operand], Expr]]:
    return lambda a, b: OpExpr(op, (a, expression(b))), lambda a, b: OpExpr(op, (expression(b), a))


@dataclass(eq=False)
class Expr:
    """A tensor in a pattern. Combine with +, -, * and /, with other tensors or with numbers."""

    line: SourceLine = field(default_factory=caller, kw_only=True, repr=False)

    __add__, __radd__ = _arithmetic("Add")
    __sub__, __rsub__ = _arithmetic("Sub")
    __mul__, __rmul__ = _arithmetic("Mul")
    __truediv__, __rtruediv__ = _arithmetic("Div")

    def __neg__(self) -> Expr:
        return OpExpr("Neg", (self,))


Operand: TypeAlias = Expr | float | Callable[..., Any]


@dataclass(eq=False)
class Variable(Expr):
    name: str


@dataclass(eq=False)
class Number(Expr):
    value: float


@dataclass(eq=False)
class Computed(Expr):
    """A constant of a replacement. The function's parameters name the arguments of the rule that it reads."""

    function: Callable[..., Any]

    @property
    def names(self) -> list[str]:
        declared = inspect.signature(self.function).parameters.values()
        return [parameter.name for parameter in declared if parameter.default is parameter.empty]


@dataclass(eq=False)
class OpExpr(Expr):
    op: str
    inputs: tuple[Expr, ...]
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class OnnxOp(OpExpr):
    pass


@dataclass(eq=False)
class Activated(Expr):
    argument: Expr
    is_gate: bool


@dataclass(eq=False)
class Affine(Expr):
    operands: tuple[Expr, ...]
    peephole: Expr | None


def expression(operand: Operand) -> Expr:
    if isinstance(operand, Expr):
        return operand
    if isinstance(operand, int | float):
        return Number(operand)
    if inspect.isfunction(operand):
        return Computed(operand)
    raise TypeError(f"expected a pattern's tensor or a number, not {type(operand).__name__}")


def parameters(function: Callable[..., object]) -> list[Variable]:
    line = SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)
    return [Variable(name, line=line) for name in inspect.signature(function).parameters]


def parts_of(expr: Expr) -> Iterator[Expr]:
    """The expression, and all the operands and attributes within it."""
    yield expr
    if isinstance(expr, OpExpr):
        for part in (*expr.inputs, *expr.attrs.values()):
            if isinstance(part, Expr):
                yield from parts_of(part)


def variables_in(expr: Expr) -> set[Variable]:
    parts = list(parts_of(expr))
    if any(isinstance(part, Activated | Affine) for part in parts):
        raise TypeError("gate(), activation() and affine() belong in a @cell")
    return {part for part in parts if isinstance(part, Variable)}


def gate(argument: Expr) -> Expr:
    """Any known activation of `argument`. All the gates of a cell must use the same one."""
    return Activated(argument, is_gate=True)


def activation(argument: Expr) -> Expr:
    """Any known activation of `argument`, or none at all."""
    return Activated(argument, is_gate=False)


def affine(*operands: Expr, peephole: Expr | None = None) -> Expr:
    """Each operand times a constant matrix, summed, plus any bias, however the graph spells that.

    The graph may also add `peephole` times a constant vector.
    """
    return Affine(tuple(map(expression, operands)), peephole)


class OpFactory:
    """`check` raises for a name that no op has."""

    def __init__(self, kind: type[OpExpr], check: Callable[[str, SourceLine], None]) -> None:
        self._kind, self._check = kind, check

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        if name.startswith("_"):
            raise AttributeError(name)
        self._check(name, caller())
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Expr]:
        """The name is taken on trust, as that of a custom op must be."""

        def make(*inputs: Operand, **attrs: Any) -> Expr:
            computed = {key: Computed(item) for key, item in attrs.items() if inspect.isfunction(item)}
            return self._kind(name, tuple(map(expression, inputs)), attrs | computed)

        return make
