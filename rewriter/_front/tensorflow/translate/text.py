"""Lookups in tables, the case of text, and numbers as text."""

from __future__ import annotations

import numpy as np

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.nodes import translates
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import INT64, Value

TABLES = ("HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2")
_TEXT = np.dtype(object)


@translates(*TABLES)
def _table(node: Node, *contents: Value) -> Value | None:
    """`prepare/tables.py` has given it its keys and values as operands, or the reason why it could not."""
    if "unknown" in node.attrs:
        raise ValueError(node.attrs["unknown"])
    return apply(ops.Table, *contents) if contents else None


@translates("LookupTableFind", "LookupTableFindV2", any_type=True)
def _find(node: Node, table: Value, x: Value, default: Value) -> Value | None:
    if table.op is not ops.Table:
        return None
    keys, values = table.inputs
    if keys.size(0) == 0:
        return apply(ops.BroadcastTo, default, apply(ops.Shape, x))
    if x.dtype != _TEXT and np.array_equal(keys.array, np.arange(keys.array.size)):  # ids, as for class names
        count = keys.array.size
        is_known = apply(ops.LogicalAnd, apply(ops.GreaterEqual, x, 0), apply(ops.Less, x, count))
        places = apply(ops.Where, is_known, x, count)
    else:
        places = apply(ops.Position, x, keys)
    if default.shape != ():
        is_missing = apply(ops.Equal, places, keys.array.size)
        return apply(
            ops.Where, is_missing, default, build.gather(values, apply(ops.Minimum, places, keys.array.size - 1))
        )
    return build.gather(build.concat([values, build.expand_dims(default, 0)], 0), places)


@translates("LookupTableSize", "LookupTableSizeV2", any_type=True)
def _size(node: Node, table: Value) -> Value | None:
    return table.graph.const(table.inputs[0].array.size, INT64) if table.op is ops.Table else None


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
        return build.gather(x.graph.const([b"false", b"true"], _TEXT), build.cast(x, INT64))
    return x if x.dtype == _TEXT else apply(ops.Decimal, x)
