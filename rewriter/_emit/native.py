"""ONNX ops as values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rewriter._ir.graph import Graph
from rewriter._ir.sizes import Size
from rewriter._ir.value import DType, Foreign, Value

RECURRENT_OPS = ("LSTM", "GRU", "RNN")


def onnx_op(graph: Graph, op: str, inputs: Sequence[Value | None], **attrs: Any) -> Value:
    return graph.op("Onnx", *(value or graph.op("Absent") for value in inputs), node=Foreign(op, attrs))


def result(whole: Value, index: int, dtype: DType | None, shape: Sequence[Size | None] | None) -> Value:
    return whole.graph.op("Output", whole, index=index, dtype=dtype, shape=None if shape is None else tuple(shape))
