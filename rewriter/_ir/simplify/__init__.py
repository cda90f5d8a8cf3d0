"""Local rewrites into normal form. Each is exact, and is applied once, when a value is made."""

from rewriter._ir import ops
from rewriter._ir.simplify import arithmetic, conditions, dropout, layout  # noqa: F401  (they register rules)
from rewriter._ir.simplify.registry import RULES
from rewriter._ir.value import Value


def simplify(value: Value) -> Value:
    if value.const is not None:
        # Arithmetic on constants keeps its structure: a first step multiplies a constant state by weights.
        is_matrix = value.const.dtype.kind == "f" and value.const.ndim > 1
        if not is_matrix or value.op not in (ops.MatMul, ops.Mul, ops.Add, ops.AddN, ops.Sub, ops.Concat, ops.Narrow):
            return value.graph.const(value.const)
        return (layout.changes_nothing(value) if value.op is ops.Narrow else None) or value
    for function in RULES.get(value.op, ()):
        simpler = function(value)
        if simpler is not None:
            return simpler
    return value
