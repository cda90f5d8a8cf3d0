"""An Erfc that keeps its tail takes 30 nodes. In a GELU, x * erfc(-x / sqrt(2)) / 2, one Erf does."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.value import Value


def shorten_gelus(program: Program) -> None:
    values = program.values()
    tails = [value for value in values if value.op is ops.Erfc]
    users = walk.users_of(values) if tails else {}

    def is_only_multiplied_by(value: Value, x: Value) -> bool:
        if len(users[value]) != 1 or (user := users[value][0]).op is not ops.Mul:
            return False
        other = user.other_operand(value)
        return is_only_multiplied_by(user, x) if other.is_constant else _unscaled(other) is x

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        if value not in gelus:
            return walk.rebuilt(value, inputs)
        return value.graph.const(1, value.dtype) - build.apply(ops.Erf, *inputs)

    if gelus := {tail for tail in tails if is_only_multiplied_by(tail, _unscaled(tail.inputs[0]))}:
        program.rewrite(make=make)


def _unscaled(value: Value) -> Value:
    while value.op in (ops.Neg, ops.Mul, ops.Div) and len(value.varying_operands) == 1:
        [value] = value.varying_operands
    return value
