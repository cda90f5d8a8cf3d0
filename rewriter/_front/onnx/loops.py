"""The ops that `graphs.py` adds around a loop."""

from __future__ import annotations

from rewriter._front.onnx.layout import Attrs, small
from rewriter._front.onnx.table import operator
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.loop import UNBOUNDED
from rewriter._ir.value import INT32, Value


@operator("scalar")
def _scalar(attrs: Attrs, x: Value) -> Value:
    return x if x.shape == () else build.reshape(x, ())


@operator("count")
def _count(attrs: Attrs, x: Value) -> Value:
    x = _scalar(attrs, x)
    is_small = x.const is not None or x.sizes is not None or (x.op is ops.Cast and x.inputs[0].dtype == INT32)
    return small(x if is_small else apply(ops.Minimum, apply(ops.Maximum, x, 0), UNBOUNDED))


@operator("length")
def _length(attrs: Attrs, x: Value) -> Value:
    return build.length(x, 0)


@operator("steps first")
def _steps_first(attrs: Attrs, x: Value) -> Value:
    x = build.move_axis(x, build.from_front(attrs["axes"], x.rank), 0) if attrs["axes"] else x
    return build.reverse(x, 0) if attrs["directions"] else x


@operator("steps back")
def _steps_back(attrs: Attrs, x: Value) -> Value:
    x = build.reverse(x, 0) if attrs["directions"] else x
    return build.move_axis(x, 0, build.from_front(attrs["axes"], x.rank)) if attrs["axes"] else x
