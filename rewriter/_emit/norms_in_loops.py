"""Below opset 17, a layer normalisation in a loop is spelled in the way that onnxruntime fuses when it loads."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._emit.rules import applications, replacement
from rewriter._ir import build, ops
from rewriter._ir.program import Program
from rewriter._ir.value import Value
from rewriter._language.declarations import Rule
from rewriter._language.expressions import OpExpr


def respell_norms(program: Program, rules: Sequence[Rule], opset: int) -> None:
    """A body's time goes into starting its nodes, so this makes a step several times faster."""
    if not any(value.op is ops.Steps for value in program.values()):
        return
    later = [rule for rule in rules if rule.opset > opset and isinstance(rule.replacement, OpExpr)]
    found = applications(program, [rule for rule in later if rule.replacement.op == "LayerNormalization"])
    norms = {value: replacement(each, value).inputs[0] for value, each in found.items() if value.loops}
    plain = {value: norm for value, norm in norms.items() if dict(norm.attrs["attributes"]).get("axis", -1) == -1}
    spelled = {value: _spelled_out(norm) for value, norm in plain.items()}
    program.rewrite(spelled)


def _spelled_out(norm: Value) -> Value:
    x, scale, *offset = norm.inputs
    with norm.beside():
        centred = x - build.reduce(ops.Mean, x, [-1], keep_dims=True)
        variance = build.reduce(ops.Mean, build.apply(ops.Pow, centred, 2), [-1], keep_dims=True)
        deviation = build.apply(ops.Sqrt, variance + dict(norm.attrs["attributes"]).get("epsilon", 1e-05))
        scaled = centred / deviation * scale
        return build.apply(ops.Add, scaled, *offset) if offset else scaled
