"""The rules of each op, in the order in which they are tried."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from rewriter._ir.ops import Op
from rewriter._ir.value import Value

Rule: TypeAlias = Callable[[Value], "Value | None"]

RULES: dict[type[Op], list[Rule]] = defaultdict(list)


def rule(*ops: type[Op]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            RULES[op].append(function)
        return function

    return register
