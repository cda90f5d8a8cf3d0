"""Patterns that replace a plain subgraph by ONNX ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rewriter._base.errors import LoadError, first_line
from rewriter._emit import native
from rewriter._ir import walk
from rewriter._ir.program import Program
from rewriter._ir.value import FLOAT32, Array, DType, Value
from rewriter._language.declarations import Rule, Tensor
from rewriter._language.expressions import Computed, Expr, Number, OpExpr, Variable, parts_of
from rewriter._match.trees import Bindings, match_tree, resolved


class Application(NamedTuple):
    rule: Rule
    bound: Bindings
    computed: dict[Computed, Array]


class Refusal(NamedTuple):
    """Why a rule does not apply although one of its forms matches."""

    form: OpExpr
    bound: Bindings
    needs_constant: str | None  # an argument; None if the rule's condition said no


def apply_rules(program: Program, rules: Sequence[Rule], opset: int) -> dict[str, int]:
    """Returns how often each rule applied."""
    found = applications(program, [rule for rule in rules if rule.opset <= opset])
    if found:
        program.rewrite({value: replacement(each, value) for value, each in found.items()})
    return dict(Counter(each.rule.name for each in found.values()))


def applications(program: Program, rules: Sequence[Rule]) -> dict[Value, Application]:
    """Outer values go first, and then the rules in their order."""
    found: dict[Value, Application] = {}

    def operands(value: Value) -> Sequence[Value]:
        if value.const is None:
            for outcome in (outcome for rule in rules for outcome in outcomes(rule, value)):
                if isinstance(outcome, Application):
                    found[value] = outcome
                    return [bound for bound in outcome.bound.values() if isinstance(bound, Value)]
        return value.inputs

    if rules:
        walk.ordered(program.outputs.values(), operands)
    return found


def outcomes(rule: Rule, value: Value) -> Iterator[Application | Refusal]:
    """One for each way in which a form of the rule matches at the value."""
    for form in rule.forms:
        for bound in match_tree(form, value, {}):
            yield _outcome(rule, form, bound, value)


def _outcome(rule: Rule, form: OpExpr, bound: Bindings, replaced: Value) -> Application | Refusal:
    parts = list(parts_of(rule.replacement))
    for wanted in (wanted for part in parts if isinstance(part, OpExpr) for wanted in part.attrs.values()):
        if isinstance(wanted, Variable) and resolved(wanted, bound) is None:
            return Refusal(form, bound, wanted.name)
    if not _accepts(rule, bound):
        return Refusal(form, bound, None)
    try:
        computed = {part: _compute(part, bound, replaced) for part in parts if isinstance(part, Computed)}
    except _NotConstantError as error:
        return Refusal(form, bound, str(error))
    return Application(rule, bound, computed)


def _described(item: Any) -> Any:
    if not isinstance(item, Value):
        return item
    contents = item.const
    if contents is not None:  # constants are shared, so a rule must not change one in place
        contents = contents.view()
        contents.flags.writeable = False
    return Tensor(item.fixed_shape, item.dtype, contents)


def _accepts(rule: Rule, bound: Bindings) -> bool:
    try:
        return rule.where is None or bool(rule.where(*(_described(bound[p]) for p in rule.parameters)))
    except Exception as error:
        raise LoadError(f"The condition of the rule at {rule.line} failed: {first_line(error)}.", "Mend it.") from error


class _NotConstantError(Exception):
    pass


class _Unknown:
    """Stands for the `Tensor` of what is no constant. Reading its value turns the match down."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        self._name, self.shape, self.dtype = name, tensor.shape, tensor.dtype

    @property
    def value(self) -> Array:
        raise _NotConstantError(self._name)


def _compute(constant: Computed, bound: Bindings, replaced: Value) -> Array:
    by_name = {variable.name: item for variable, item in bound.items()}
    arguments = {name: _described(by_name[name]) for name in constant.names}
    for name, argument in arguments.items():
        if isinstance(argument, Tensor) and argument.value is None:
            arguments[name] = _Unknown(name, argument)
    try:
        result = np.asarray(constant.function(**arguments))
        if result.dtype.kind not in "biufU":
            raise TypeError("it must be numbers or text")
    except _NotConstantError:
        raise
    except Exception as error:
        raise LoadError(f"The constant at {constant.line} failed: {first_line(error)}.", "Mend it.") from error
    if result.dtype == np.float64:  # numpy's default, which says nothing about the type that is meant
        return result.astype(_float_type([replaced, *by_name.values()]))
    return result.astype(object) if result.dtype.kind == "U" else result


def _float_type(items: Sequence[Any]) -> DType:
    dtypes = (item.dtype for item in items if isinstance(item, Value))
    return next((dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind == "f"), FLOAT32)


def replacement(match: Application, replaced: Value) -> Value:
    return _build(match.rule.replacement, match, replaced, is_root=True)


def _build(expr: Expr, match: Application, replaced: Value, is_root: bool = False) -> Value:
    graph, bound = replaced.graph, match.bound
    if isinstance(expr, OpExpr):
        with replaced.beside():
            inputs = [_build(operand, match, replaced) for operand in expr.inputs]
            shape = replaced.fixed_shape if is_root else None
            attrs = {
                key: match.computed[wanted].tolist() if isinstance(wanted, Computed) else resolved(wanted, bound)
                for key, wanted in expr.attrs.items()
            }
            return native.onnx_op(graph, expr.op, inputs, [(replaced.dtype if is_root else None, shape)], **attrs)[0]
    if isinstance(expr, Number):
        return graph.const(expr.value, replaced.dtype)
    if isinstance(expr, Computed):
        return graph.const(match.computed[expr])
    assert isinstance(expr, Variable)
    return bound[expr] if isinstance(bound[expr], Value) else graph.const(bound[expr], replaced.dtype)
