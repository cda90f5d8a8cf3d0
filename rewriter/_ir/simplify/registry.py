"""The rules of each op, in the order in which they are tried."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from rewriter._ir.value import Value

Rule: TypeAlias = Callable[[Value], "Value | None"]

RULES: dict[str, list[Rule]] = defaultdict(list)


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            RULES[op].append(function)
        return function

    return register
