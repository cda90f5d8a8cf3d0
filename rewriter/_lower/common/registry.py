"""How a common rule is declared, and what such rules share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from rewriter._ir import build, ops
from rewriter._ir.value import Value
from rewriter._source.table import Lowered, OpRule, _Lowering

RULES: dict[str, OpRule] = {}  # by kind


def common(*kinds: str, any_type: bool = False) -> Callable[[_Lowering], _Lowering]:
    """The function takes the operands. Its keyword-only parameters are the attributes that it understands."""

    def register(function: _Lowering) -> _Lowering:
        RULES.update(dict.fromkeys(kinds, OpRule(function, any_type)))
        return function

    return register


def for_each(function: Callable[..., Lowered], kinds: Iterable[str]) -> None:
    """For kinds that are named as an op is defined. The function takes that op before the operands."""
    for kind in kinds:
        common(kind)(functools.partial(function, ops.Op.defined[kind]))


def integers(value: Value) -> list[int] | None:
    return None if value.const is None else value.const.ravel().tolist()


def axis_of(x: Value, axis: Value | int, extra: int = 0) -> int | None:
    """A constant axis, counted from the front of `x` with `extra` more axes, or from its end if its rank is unknown."""
    number = axis if isinstance(axis, int) else axis.scalar
    return None if number is None else build.from_front(number, None if x.rank is None else x.rank + extra)
