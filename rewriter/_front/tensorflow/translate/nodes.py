"""One TensorFlow node as values. An op without a rule, or one that its rule turns down, stays foreign."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from rewriter._front.tensorflow.foreign import foreign_results
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.complex_numbers import is_complex, translate_complex
from rewriter._front.tensorflow.translate.refusals import refused_results
from rewriter._ir import build
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import Graph, Value

Rule = TypeVar("Rule", bound=Callable[..., Value | Sequence[Value] | None])  # None: no normal form

RULES: dict[str, Callable[..., Value | Sequence[Value] | None]] = {}
_ON_ANY_TYPE: set[str] = set()
_DTYPE = operator.attrgetter("dtype")


def translates(*names: str, any_type: bool = False) -> Callable[[Rule], Rule]:
    """Without `any_type`, the rule gets only operands of the types that ONNX computes with."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        _ON_ANY_TYPE.update(names if any_type else ())
        return rule

    return register


def translate_node(graph: Graph, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.op == "Const":
        return [graph.const(array_of(node.attrs["value"], node.name))]
    if node.op == "Placeholder":
        return [graph.input(node.name, node.attrs["dtype"], node.attrs.get("shape"))]
    if "_refusal" in node.attrs:  # another front end has found an op without a rule
        return refused_results(graph, node, inputs, NoFormError(node.attrs["_refusal"]))
    result = None
    if node.op in RULES and (node.op in _ON_ANY_TYPE or _are_plain(inputs)):
        result = RULES[node.op](node, *inputs)
    if isinstance(result, Value):
        return [result]
    if result is None and any(map(is_complex, inputs)):
        result = translate_complex(node, inputs, functools.partial(translate_node, graph))
    if result is None:
        return foreign_results(graph, node, inputs)
    return [result] if isinstance(result, Value) else result


def _are_plain(values: Sequence[Value]) -> bool:
    return all(map(_is_plain, map(_DTYPE, values)))


@functools.cache
def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind != "c"


def integers(value: Value) -> list[int] | None:
    return None if value.const is None else value.const.ravel().tolist()


def axis_of(x: Value, axis: Value | int, extra: int = 0) -> int | None:
    """A constant axis, counted from the front of `x` with `extra` more axes, or from its end if its rank is unknown."""
    number = axis if isinstance(axis, int) else axis.scalar
    return None if number is None else build.from_front(number, None if x.rank is None else x.rank + extra)
