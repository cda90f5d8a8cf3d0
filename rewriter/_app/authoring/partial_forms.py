"""How far a rule's form gets where it does not match."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from rewriter._ir.value import Value
from rewriter._language.expressions import Expr, Number, OpExpr, SourceLine, Variable, parts_of
from rewriter._match.obstacles import in_brief
from rewriter._match.trees import Bindings, as_written, match_attributes, match_tree, op_name, operands_at, orders


class Difference(NamedTuple):
    wanted: Expr
    value: Value
    user: Value  # a constant has no name of its own, so it goes by that of the op that reads it
    line: SourceLine
    bound: Bindings

    @property
    def node(self) -> str:
        return self.value.name if self.value.const is None else self.user.name

    @property
    def found(self) -> str:
        if self.value.const is not None:
            return in_brief(self.user)
        attrs = as_written(self.value)[1]
        keys = self.wanted.attrs if isinstance(self.wanted, OpExpr) and self.wanted.op == op_name(self.value) else ()
        settings = [f"{key}={attrs[key]}" if key in attrs else f"no attribute {key}" for key in keys]
        return in_brief(self.value) + (f" with {', '.join(settings)}" if settings else "")

    @property
    def expected(self) -> str:
        text = _text(self.wanted, depth=1)
        if isinstance(self.wanted, Variable):
            text += f", which is '{getattr(self.bound[self.wanted], 'name', '?')}' elsewhere in the form"
        if self.value.const is not None:
            text += f" in place of {'the constant' if self.value.shape != () else _number(self.value.scalar)}"
        return text


def _number(number: object) -> str:
    return f"{number:.8g}" if isinstance(number, float) else str(number)


def _text(item: object, depth: int) -> str:
    if isinstance(item, OpExpr):
        if not depth:
            return item.op
        settings = [f"{key}={_text(wanted, 0)}" for key, wanted in item.attrs.items()]
        return f"{item.op}({', '.join([*(_text(operand, depth - 1) for operand in item.inputs), *settings])})"
    if isinstance(item, Number):
        return _number(item.value)
    return item.name if isinstance(item, Variable) else str(item)


class Partial(NamedTuple):
    bound: Bindings
    matched: dict[OpExpr, Value]
    differences: tuple[Difference, ...]

    @property
    def merit(self) -> int:
        return len(self.matched) - len(self.differences)


def size_of(form: OpExpr) -> int:
    return len({part for part in parts_of(form) if isinstance(part, OpExpr)})


def depth_of(expr: Expr) -> int:
    return 1 + max(map(depth_of, expr.inputs), default=0) if isinstance(expr, OpExpr) else 0


def compare(form: OpExpr, value: Value) -> Partial:
    return _compare(form, value, value, form.line, Partial({}, {}, ()))


def _compare(expr: Expr, value: Value, user: Value, line: SourceLine, so_far: Partial) -> Partial:
    """Each op keeps the order of operands that gets furthest. The first wrong op is looked past, and no later one."""
    seen = any(each.wanted is expr and each.value is value for each in so_far.differences)
    if seen or (isinstance(expr, OpExpr) and so_far.matched.get(expr) is value):
        return so_far
    line = expr.line if isinstance(expr, OpExpr) else line
    noted = so_far._replace(differences=(*so_far.differences, Difference(expr, value, user, line, so_far.bound)))
    if not isinstance(expr, OpExpr):
        bound = next(match_tree(expr, value, so_far.bound), None)
        return noted if bound is None else so_far._replace(bound=bound)
    operands, bound = operands_at(expr, value), match_attributes(expr, value, so_far.bound)
    if operands is not None and bound is not None:
        return _operands(operands, value, line, Partial(bound, {**so_far.matched, expr: value}, so_far.differences))
    options = [noted]
    inputs = as_written(value)[0]
    if operands is not None or (not so_far.differences and len(inputs) == len(expr.inputs)):
        options.append(_operands(expr.inputs, value, line, noted))  # another op in its place
    if not so_far.differences:
        options += [_compare(expr, x, value, line, noted) for x in inputs if x.const is None]  # one op too many
    return max(options, key=lambda option: option.merit)


def _operands(operands: Sequence[Expr], value: Value, line: SourceLine, so_far: Partial) -> Partial:
    options = []
    for inputs in orders(value):
        option = so_far
        # Ops go first, since a bare argument fits anything and would be bound to the wrong operand.
        for operand, x in sorted(zip(operands, inputs), key=lambda pair: not isinstance(pair[0], OpExpr)):
            option = _compare(operand, x, value, line, option)
        options.append(option)
    return max(options, key=lambda option: option.merit)


def outlines(values: Collection[Value], depth: int) -> dict[Value, Hashable]:
    """Equal for values that look alike to a form of this depth, so that one step can stand for thousands."""
    own = {}
    for value in values:
        attrs = [item for item in as_written(value)[1].values() if isinstance(item, int | float | bytes | tuple)]
        own[value] = hash((op_name(value), value.fixed_shape, repr((value.scalar, attrs))))
    known = own
    for _ in range(depth):
        known = {value: hash((own[value], *(known[x] for x in as_written(value)[0]))) for value in values}
    return dict(known)
