"""The decorators of a pattern file. Each turns a function into a record that the library collects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from rewriter._language.cells import GRU, LSTM, RNN, CellPattern
from rewriter._language.expressions import (
    Computed,
    Expr,
    LineError,
    OnnxOp,
    OpExpr,
    SourceLine,
    Variable,
    caller,
    parameters,
    parts_of,
    variables_in,
)

_Arguments = ParamSpec("_Arguments")
_Record = TypeVar("_Record")

# The activations of ONNX's recurrent ops, and the parameters of each.
ACTIVATIONS = {
    **dict.fromkeys(("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "Affine"), ("alpha", "beta")),
}


@dataclass(frozen=True, eq=False)
class Declaration:
    name: str
    line: SourceLine = field(default_factory=caller, kw_only=True)


@dataclass(frozen=True, eq=False)
class Spelling(Declaration):
    activation: str
    argument: Variable
    parameters: tuple[Variable | float, ...]
    forms: tuple[OpExpr, ...]


@dataclass(frozen=True, eq=False)
class Rule(Declaration):
    parameters: tuple[Variable, ...]
    forms: tuple[OpExpr, ...]
    replacement: OnnxOp
    opset: int
    where: Callable[..., bool] | None


@dataclass(frozen=True, eq=False)
class VariableOp(Declaration):
    ops: tuple[str, ...]
    role: str  # "variable", "read" or "write"
    parameters: tuple[Variable, ...] = ()
    result: Expr | None = None
    by_reference: bool = False


def cell(function: Callable[..., LSTM | GRU | RNN]) -> CellPattern:
    """Declare a recurrent cell: a function from (x, h) or (x, h, c) to the ONNX op that computes it."""
    return CellPattern(function)


def spelling(activation: str, **fixed: float) -> Callable[[Callable[..., Expr | Sequence[Expr]]], Spelling]:
    """Declare ways to write an ONNX activation, which every cell then accepts.

    Give `alpha` and `beta` here, or take them as further arguments to read them from the graph.
    """
    if activation not in ACTIVATIONS:
        raise ValueError(f"ONNX's recurrent ops have no activation '{activation}': {', '.join(ACTIVATIONS)}")

    def declare(function: Callable[..., Expr | Sequence[Expr]]) -> Spelling:
        x, *free = variables = parameters(function)
        given: dict[str, Variable | float] = {**fixed, **{variable.name: variable for variable in free}}
        if set(given) != set(ACTIVATIONS[activation]):
            raise ValueError(f"{activation} takes {' and '.join(ACTIVATIONS[activation]) or 'no parameters'}")
        forms = _forms(function(*variables), variables)
        return Spelling(function.__name__, activation, x, tuple(given[p] for p in ACTIVATIONS[activation]), forms)

    return declare


def rule(
    *, opset: int = 13, where: Callable[..., bool] | None = None
) -> Callable[[Callable[..., tuple[Expr | Sequence[Expr], Expr]]], Rule]:
    """Declare a subgraph and the ONNX ops that replace it, from the given opset on.

    `where` gets a `Tensor` for each of the function's arguments, and may turn a match down. In the replacement, an
    operand or an attribute may be a function of some of those, which computes a constant.
    """

    def declare(function: Callable[..., tuple[Expr | Sequence[Expr], Expr]]) -> Rule:
        variables = parameters(function)
        found, replacement = function(*variables)
        if not isinstance(replacement, OnnxOp):
            raise ValueError("a rule returns the subgraph to find and an onnx_op to put in its place")
        known = [variable.name for variable in variables]
        for part in parts_of(replacement):
            if isinstance(part, Computed) and (unknown := [name for name in part.names if name not in known]):
                raise LineError(f"'{unknown[0]}' is none of the rule's arguments: {', '.join(known)}", part.line)
        return Rule(function.__name__, tuple(variables), _forms(found, variables), replacement, opset, where)

    return declare


@dataclass(frozen=True)
class Tensor:
    """What a rule's functions know of a matched tensor. None means unknown."""

    shape: tuple[int | None, ...] | None
    dtype: Any
    value: Any  # a numpy array, for a constant


def variable(*ops: str, by_reference: bool = False) -> VariableOp:
    """Declare the TensorFlow ops that stand for a variable. Any op can read one that is passed by reference."""
    return VariableOp("variable", ops, "variable", by_reference=by_reference)


def variable_read(*ops: str) -> Callable[[Callable[..., Expr]], VariableOp]:
    """Declare ops that read a variable: a function from its value and their other inputs to their result."""
    return lambda function: _access(function, ops, "read")


def variable_write(*ops: str) -> Callable[[Callable[..., Expr]], VariableOp]:
    """Declare ops that write a variable: a function from its value and their other inputs to its new value."""
    return lambda function: _access(function, ops, "write")


def checking_ops(
    declare: Callable[_Arguments, _Record], check: Callable[[str, SourceLine], None]
) -> Callable[_Arguments, _Record]:
    """`declare`, which takes the names of ops, with each name checked first."""

    @functools.wraps(declare)
    def checked(*ops: _Arguments.args, **options: _Arguments.kwargs) -> _Record:
        for name in ops:
            check(str(name), caller())
        return declare(*ops, **options)

    return checked


def _access(function: Callable[..., Expr], ops: tuple[str, ...], role: str) -> VariableOp:
    variables = parameters(function)
    result = function(*variables)
    _refuse_computed(result)
    return VariableOp(function.__name__, ops, role, tuple(variables), result)


def _refuse_computed(expr: Expr) -> None:
    for part in parts_of(expr):
        if isinstance(part, Computed):
            raise LineError("only a rule's replacement can compute a constant", part.line)


def _forms(result: Expr | Sequence[Expr], variables: Sequence[Variable]) -> tuple[OpExpr, ...]:
    forms = []
    for form in [result] if isinstance(result, Expr) else result:
        if not isinstance(form, OpExpr) or variables_in(form) != set(variables):
            raise ValueError("each form must be an op that uses all of the function's arguments")
        _refuse_computed(form)
        forms.append(form)
    return tuple(forms)
