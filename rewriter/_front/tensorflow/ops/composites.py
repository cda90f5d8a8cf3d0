"""Ops that are a short formula of defined ones, and that tf2onnx gets wrong on some inputs."""

from __future__ import annotations

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, ops
from rewriter._ir.value import Value
from rewriter._source.graph import Node


@translates("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(node: Node, logits: Value, labels: Value) -> list[Value]:
    """The loss, and its gradient."""
    logs, probabilities = (build.apply(op, build.with_rank(logits, 2)) for op in (ops.LogSoftmax, ops.Softmax))
    loss = -build.reduce(ops.Sum, labels * logs, [1])
    return [loss, probabilities - labels]


@translates("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(node: Node, logits: Value, labels: Value) -> list[Value]:
    logits, const = build.with_rank(logits, 2), logits.graph.const
    classes = build.size_value(logits.graph, logits.dims[1])
    on, off = const(1, logits.dtype), const(0, logits.dtype)
    rows = build.apply(ops.OneHot, build.with_rank(labels, 1), classes, on, off, axis=-1, dtype=logits.dtype)
    return _cross_entropy(node, logits, rows)
