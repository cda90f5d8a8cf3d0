"""A node that cannot be lowered stays in the program, so that one refusal can name every such node."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewriter._ir import ops
from rewriter._ir.ops.definition import NoFormError, Tensor, Writer
from rewriter._ir.ops.opaque import ResultType
from rewriter._ir.value import Graph, Value
from rewriter._source.graph import Node


@dataclass(frozen=True, eq=False)
class _Refused:
    name: str
    attrs: Mapping[str, Any]
    error: NoFormError
    results: Sequence[ResultType]
    is_pure = is_a_layer = False

    @property
    def computation(self) -> Hashable:
        return self

    def mixed_axes(self, inputs: Sequence[Value]) -> None:
        return None

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        return self.results

    def evaluate(self, inputs: Sequence[Value]) -> None:
        return None

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        raise self.error


def refused_results(graph: Graph, node: Node, inputs: Sequence[Value], error: NoFormError) -> list[Value]:
    types = node.table.result_types(node)
    dtypes = [dtype if isinstance(dtype, np.dtype) else None for dtype in types]
    shapes = node.table.result_shapes(node)
    results = list(zip(dtypes, shapes if len(shapes) == len(dtypes) else [None] * len(dtypes)))
    whole = graph.op(ops.Foreign, *inputs, node=_Refused(node.label, node.attrs, error, results), arity=len(inputs))
    return [graph.output(whole, index) for index in range(len(results))]
