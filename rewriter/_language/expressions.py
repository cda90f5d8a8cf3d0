"""The symbolic values that pattern functions compute with."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable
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


def caller() -> SourceLine:
    """The line of the pattern file that is running."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith((_HERE, "<string>")):
        frame = frame.f_back
    assert frame
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def _arithmetic(op: str) -> tuple[Callable[[Expr, Operand], Expr], Callable[[Expr, Operand], Expr]]:
    return lambda a, b: Op(op, (a, expression(b))), lambda a, b: Op(op, (expression(b), a))


@dataclass(eq=False)
class Expr:
    """A tensor in a pattern. Combine with +, -, * and /, with other tensors or with numbers."""

    line: SourceLine = field(default_factory=caller, kw_only=True, repr=False)

    __add__, __radd__ = _arithmetic("Add")
    __sub__, __rsub__ = _arithmetic("Sub")
    __mul__, __rmul__ = _arithmetic("Mul")
    __truediv__, __rtruediv__ = _arithmetic("Div")

    def __neg__(self) -> Expr:
        return Op("Neg", (self,))


Operand: TypeAlias = Expr | float


@dataclass(eq=False)
class Variable(Expr):
    name: str


@dataclass(eq=False)
class Number(Expr):
    value: float


@dataclass(eq=False)
class Op(Expr):
    op: str
    inputs: tuple[Expr, ...]
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class OnnxOp(Op):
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
    raise TypeError(f"expected a pattern's tensor or a number, not {type(operand).__name__}")


def parameters(function: Callable[..., object]) -> list[Variable]:
    line = SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)
    return [Variable(name, line=line) for name in inspect.signature(function).parameters]


def variables_in(expr: Expr) -> set[Variable]:
    if isinstance(expr, Op):
        parts = [*expr.inputs, *(value for value in expr.attrs.values() if isinstance(value, Expr))]
        return set().union(*map(variables_in, parts))
    if isinstance(expr, Activated | Affine):
        raise TypeError("gate(), activation() and affine() belong in a @cell")
    return {expr} if isinstance(expr, Variable) else set()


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
    def __init__(self, kind: type[Op]) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *inputs, **attrs: self._kind(name, tuple(map(expression, inputs)), attrs)
