"""Ops that are a short formula of defined ones, and that tf2onnx gets wrong on some inputs."""

from __future__ import annotations

import numpy as np

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.nodes import translates
from rewriter._ir import build, ops
from rewriter._ir.value import Value


@translates("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(node: Node, logits: Value, labels: Value) -> list[Value]:
    """The loss, and its gradient."""
    logs, probabilities = (build.apply(op, build.with_rank(logits, 2)) for op in (ops.LogSoftmax, ops.Softmax))
    loss = build.apply(ops.Neg, build.reduce(ops.Sum, build.apply(ops.Mul, labels, logs), [1]))
    return [loss, build.apply(ops.Sub, probabilities, labels)]


@translates("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(node: Node, logits: Value, labels: Value) -> list[Value]:
    logits, const = build.with_rank(logits, 2), logits.graph.const
    classes = build.size_value(logits.graph, logits.dims[1])
    on, off = const(1, logits.dtype), const(0, logits.dtype)
    rows = build.apply(ops.OneHot, build.with_rank(labels, 1), classes, on, off, axis=-1, dtype=logits.dtype)
    return _cross_entropy(node, logits, rows)


@translates("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantise(node: Node, x: Value, *bounds: Value) -> Value | None:
    """Rounding to a grid, which is moved so that zero lies on it."""
    if any(bound.const is None for bound in bounds):
        return None
    given = [bound.array for bound in bounds] or [node.attrs.get("min", -6), node.attrs.get("max", 6)]
    low, high = (np.asarray(bound, np.float32) for bound in given)
    if not (low < high).all():
        return None
    first, last = np.float32(bool(node.attrs.get("narrow_range"))), np.float32(2 ** node.attrs.get("num_bits", 8) - 1)
    step, steps_in_one = (high - low) / (last - first), (last - first) / (high - low)
    zero = np.floor(np.clip(first - low / step, first, last) + np.float32(0.5))
    start, end = (x.graph.const((code - zero) * step) for code in (first, last))
    clipped = build.apply(ops.Minimum, build.apply(ops.Maximum, x, start), end)
    codes = build.apply(ops.Mul, build.apply(ops.Sub, clipped, start), x.graph.const(steps_in_one))
    rounded = build.apply(ops.Floor, build.apply(ops.Add, codes, 0.5))
    return build.apply(ops.Add, build.apply(ops.Mul, rounded, x.graph.const(step)), start)
