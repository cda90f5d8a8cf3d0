"""The rules of each op, in the order in which they are tried."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from rewriter._ir.ops import Op
from rewriter._ir.value import Value

Simplification: TypeAlias = Callable[[Value], "Value | None"]

RULES: dict[type[Op], list[Simplification]] = defaultdict(list)


def rule(*ops: type[Op]) -> Callable[[Simplification], Simplification]:
    def register(function: Simplification) -> Simplification:
        for op in ops:
            RULES[op].append(function)
        return function

    return register
