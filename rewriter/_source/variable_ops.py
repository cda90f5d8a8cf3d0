"""What patterns/state.py says about an op. No stage lists the variable ops itself."""

from __future__ import annotations

import functools

from rewriter._language.declarations import VariableOp
from rewriter._language.expressions import OpExpr, variables_in
from rewriter._language.library import built_in_patterns


@functools.cache
def _declared() -> dict[str, VariableOp]:
    return {op: pattern for pattern in built_in_patterns() if isinstance(pattern, VariableOp) for op in pattern.ops}


def _role(op: str) -> str | None:
    return _declared()[op].role if op in _declared() else None


def is_declared(op: str) -> bool:
    return op in _declared()


def operand_count(op: str) -> int | None:
    return len(_declared()[op].parameters) if op in _declared() else None


def is_variable(op: str) -> bool:
    return _role(op) == "variable"


def is_reference(op: str) -> bool:
    """A variable that any op can read, without a read op."""
    return is_variable(op) and _declared()[op].by_reference


def is_write(op: str) -> bool:
    return _role(op) == "write"


def reads_whole(op: str) -> bool:
    return _role(op) == "read" and _declared()[op].result is _declared()[op].parameters[0]


def reads_shape(op: str) -> bool:
    result = _declared()[op].result if _role(op) == "read" else None
    return isinstance(result, OpExpr) and result.op == "Shape"


def asks_if_initialised(op: str) -> bool:
    """Such a read tells nothing of the value."""
    result = _declared()[op].result if _role(op) == "read" else None
    return result is not None and not variables_in(result)


def overwrites(op: str) -> bool:
    """Whether it stores its last operand, so that the old value plays no part."""
    return is_write(op) and _declared()[op].result is _declared()[op].parameters[-1]
