"""One node as values: by its format's own rule, else by the common one for its kind, else as a foreign op."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence

import numpy as np

from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import Graph, Value
from rewriter._lower.common import arithmetic, layout, products, signal, tables  # noqa: F401  (they declare the rules)
from rewriter._lower.common.registry import RULES as RULES
from rewriter._lower.complex_numbers import lower_complex
from rewriter._lower.refusals import refused_results
from rewriter._source.graph import Node
from rewriter._source.table import Lowered


def has_rule(node: Node) -> bool:
    return node.op in node.table.rules or node.kind in RULES


def lower_node(graph: Graph, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.kind == "Constant":
        return [graph.const(node.array)]
    if node.kind == "Input":
        return [graph.input(node.name, node.attrs["dtype"], node.attrs.get("shape"))]
    results = _by_rule(node, inputs)
    if results is None and any(x.holds("c") for x in inputs):
        results = lower_complex(node, inputs, functools.partial(lower_node, graph, node))
    if results is None:
        results = node.table.foreign(graph, node, inputs)
    if results is None:
        results = refused_results(graph, node, inputs, NoFormError("is not among the ops that have an ONNX form"))
    return [results] if isinstance(results, Value) else results


def _by_rule(node: Node, inputs: Sequence[Value]) -> Lowered:
    own = node.table.rules.get(node.op)
    rule = own or RULES.get(node.kind)
    if rule is None or not (rule.takes_any_type or all(_is_plain(x.dtype) for x in inputs)):
        return None
    if own:
        operands: list[Value | None] = list(inputs)
        for position in node.absent:
            operands.insert(position, None)
        return own.function(node, *operands)
    understood = _keywords_of(rule.function)
    given = {key: value for key, value in node.keywords.items() if key in understood} if understood else {}
    return rule.function(*inputs, **given)


@functools.cache
def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind != "c"


@functools.cache
def _keywords_of(function: Callable[..., Lowered]) -> set[str]:
    parameters = inspect.signature(function).parameters
    return {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
