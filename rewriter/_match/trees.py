"""Matching a tree of ops, for activations' spellings and for rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._language.expressions import Expr, Number, OpExpr, Variable

Bindings: TypeAlias = dict[Variable, Any]  # a value, or an attribute


def resolved(wanted: Any, bound: Bindings) -> Any:
    """What an attribute or a parameter of a pattern stands for. None for a tensor that is not one constant number."""
    item = bound[wanted] if isinstance(wanted, Variable) else wanted
    return item.scalar if isinstance(item, Value) else item


def op_name(value: Value) -> str:
    """What a form calls its op. A foreign op goes by its own name, and stands for its first result."""
    return value.kind if value.op is ops.Output and value.attrs["index"] == 0 else value.op.name


def as_written(value: Value) -> tuple[Sequence[Value], Mapping[str, Any]]:
    if value.op is not ops.Output:
        return value.inputs, value.attrs
    whole = value.inputs[0]
    return whole.inputs, whole.attrs["node"].attrs if whole.op is ops.Foreign else whole.attrs


def match_tree(expr: Expr, value: Value, bound: Bindings) -> Iterator[Bindings]:
    if isinstance(expr, OpExpr):
        operands = operands_at(expr, value)
        if operands is not None and (further := match_attributes(expr, value, bound)) is not None:
            for inputs in orders(value):
                yield from _match_all(operands, inputs, further)
    elif isinstance(expr, Number):
        if value.shape == () and value.scalar is not None and np.float32(value.scalar) == np.float32(expr.value):
            yield bound
    elif isinstance(expr, Variable) and bound.get(expr, value) is value:
        yield {**bound, expr: value}


def operands_at(expr: OpExpr, value: Value) -> Sequence[Expr] | None:
    """What the value's operands must match. None if it is another op."""
    if op_name(value) == expr.op and len(as_written(value)[0]) == len(expr.inputs):
        return expr.inputs
    if value.op is ops.Mul and (divisor := _divides_by_number(expr)):
        return expr.inputs[0], Number(1 / divisor, line=expr.line)
    return None


def orders(value: Value) -> Iterator[Sequence[Value]]:
    yield as_written(value)[0]
    if value.op.is_commutative and value.inputs[0] is not value.inputs[1]:
        yield value.inputs[::-1]


def _divides_by_number(expr: OpExpr) -> float:
    return expr.inputs[-1].value if expr.op == "Div" and isinstance(expr.inputs[-1], Number) else 0


def match_attributes(expr: OpExpr, value: Value, bound: Bindings) -> Bindings | None:
    for key, wanted in expr.attrs.items():
        found = as_written(value)[1].get(key)
        if isinstance(wanted, Variable):
            bound = {wanted: found, **bound}
            wanted = bound[wanted]
        if found is None or _from_front(key, wanted, value) != found:
            return None
    return bound


def _from_front(key: str, wanted: Any, value: Value) -> Any:
    rank = value.inputs[0].rank if value.inputs else None
    if rank and key == "axes":
        return tuple(sorted(axis % rank for axis in wanted))
    return wanted % rank if rank and key == "axis" and wanted < 0 else wanted


def _match_all(exprs: Sequence[Expr], values: Sequence[Value], bound: Bindings) -> Iterator[Bindings]:
    if not exprs:
        yield bound
        return
    for first in match_tree(exprs[0], values[0], bound):
        yield from _match_all(exprs[1:], values[1:], first)
