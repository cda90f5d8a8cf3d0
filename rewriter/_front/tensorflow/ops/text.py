"""Hashes, the case of text, and numbers as text."""

from __future__ import annotations

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import INT64, TEXT, Value
from rewriter._source.graph import Node


@translates("StringToHashBucketFast", "StringToHashBucketStrong", "StringToHashBucket")
def _hash(node: Node, x: Value) -> Value:
    if node.attrs["num_buckets"] != 1:
        raise ValueError("ONNX cannot hash text as TensorFlow does")
    return apply(ops.Fill, apply(ops.Shape, x), x.graph.const(0, INT64))


@translates("StringLower", "StringUpper", any_type=True)
def _case(node: Node, x: Value) -> Value:
    if node.attrs.get("encoding"):
        raise ValueError("ONNX changes the case of letters beyond ASCII by a locale, and not as TensorFlow does")
    return apply(ops.AsciiCase, x, is_upper=node.op == "StringUpper")


@translates("AsString")
def _as_string(node: Node, x: Value) -> Value | None:
    assert x.dtype is not None
    if node.attrs.get("width", -1) != -1 or x.dtype.kind not in "biuO":
        return None
    if x.dtype.kind == "b":
        return build.gather(x.graph.const([b"false", b"true"], TEXT), build.cast(x, INT64))
    return x if x.dtype == TEXT else apply(ops.Decimal, x)
