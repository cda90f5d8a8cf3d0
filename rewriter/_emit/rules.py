"""Patterns that replace a plain subgraph by ONNX ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rewriter._base.errors import LoadError, first_line
from rewriter._emit import native
from rewriter._ir import walk
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Value
from rewriter._language.declarations import Rule, Tensor
from rewriter._language.expressions import Expr, Number, Op, Variable
from rewriter._match.trees import Bindings, match_tree, resolved


def apply_rules(program: Program, rules: Sequence[Rule], opset: int) -> dict[str, int]:
    """Returns how often each rule applied. Outer values go first, and then the rules in their order."""
    usable = [rule for rule in rules if rule.opset <= opset]
    found: dict[Value, tuple[Rule, Bindings]] = {}

    def operands(value: Value) -> Sequence[Value]:
        if value.const is None and (match := _first_match(value, usable)):
            found[value] = match
            return [bound for bound in match[1].values() if isinstance(bound, Value)]
        return value.inputs

    if usable:
        walk.ordered(program.outputs.values(), operands)
        program.rewrite({value: _build(rule.replacement, bound, value, True) for value, (rule, bound) in found.items()})
    return dict(Counter(rule.name for rule, _ in found.values()))


def _first_match(value: Value, rules: Sequence[Rule]) -> tuple[Rule, Bindings] | None:
    for rule in rules:
        for bound in (bound for form in rule.forms for bound in match_tree(form, value, {})):
            if _attributes_are_known(rule.replacement, bound) and _accepts(rule, bound):
                return rule, bound
    return None


def _accepts(rule: Rule, bound: Bindings) -> bool:
    def described(item: Any) -> Any:
        if not isinstance(item, Value):
            return item
        return Tensor(None if item.shape is None else fixed_part(item.shape), item.dtype, item.const)

    try:
        return rule.where is None or bool(rule.where(*(described(bound[p]) for p in rule.parameters)))
    except Exception as error:
        raise LoadError(f"The condition of the rule at {rule.line} failed: {first_line(error)}.", "Mend it.") from error


def _attributes_are_known(expr: Expr, bound: Bindings) -> bool:
    if not isinstance(expr, Op):
        return True
    own = all(resolved(wanted, bound) is not None for wanted in expr.attrs.values())
    return own and all(_attributes_are_known(operand, bound) for operand in expr.inputs)


def _build(expr: Expr, bound: Bindings, replaced: Value, is_root: bool = False) -> Value:
    graph = replaced.graph
    if isinstance(expr, Op):
        graph.source = replaced.source
        inputs = [_build(operand, bound, replaced) for operand in expr.inputs]
        shape = fixed_part(replaced.shape) if is_root and replaced.shape is not None else None
        attrs = {key: resolved(wanted, bound) for key, wanted in expr.attrs.items()}
        return native.onnx_op(graph, expr.op, inputs, [(replaced.dtype if is_root else None, shape)], **attrs)[0]
    if isinstance(expr, Number):
        return graph.const(expr.value, replaced.dtype)
    assert isinstance(expr, Variable)
    return bound[expr] if isinstance(bound[expr], Value) else graph.const(bound[expr], replaced.dtype)
