"""A node that cannot be lowered stays in the program, so that one refusal can name every such node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewriter._ir import ops
from rewriter._ir.ops.definition import NoFormError, Tensor, Writer
from rewriter._ir.ops.opaque import ForeignOp, ResultType
from rewriter._ir.value import Graph, Value
from rewriter._source.graph import Node


@dataclass(frozen=True, eq=False)
class _Refused(ForeignOp):
    label: str
    error: NoFormError
    results: Sequence[ResultType]

    @property
    def name(self) -> str:
        return self.label

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        return self.results

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        raise self.error


def refused_results(graph: Graph, node: Node, inputs: Sequence[Value], error: NoFormError) -> list[Value]:
    types = node.table.result_types(node)
    dtypes = [dtype if isinstance(dtype, np.dtype) else None for dtype in types]
    shapes = node.table.result_shapes(node)
    results = list(zip(dtypes, shapes if len(shapes) == len(dtypes) else [None] * len(dtypes)))
    whole = graph.op(ops.Foreign, *inputs, node=_Refused(node.label, error, results), arity=len(inputs))
    return [graph.output(whole, index) for index in range(len(results))]
