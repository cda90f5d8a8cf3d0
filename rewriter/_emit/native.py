"""ONNX ops as values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rewriter._ir import ops
from rewriter._ir.sizes import Size
from rewriter._ir.value import DType, Graph, Value


def onnx_op(
    graph: Graph,
    op_type: str,
    inputs: Sequence[Value | None],
    results: Sequence[tuple[DType | None, tuple[Size | None, ...] | None]],
    /,
    **attrs: Any,
) -> list[Value]:
    operands = [value or graph.op(ops.Absent) for value in inputs]
    attributes = tuple((key, tuple(item) if isinstance(item, list) else item) for key, item in sorted(attrs.items()))
    whole = graph.op(ops.Onnx, *operands, op_type=op_type, attributes=attributes, results=tuple(results))
    return [graph.output(whole, index) for index in range(len(results))]
