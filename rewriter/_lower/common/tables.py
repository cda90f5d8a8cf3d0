"""Lookups in tables."""

from __future__ import annotations

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import INT64, TEXT, Value
from rewriter._lower.common.registry import common


@common("Table")
def _table(*contents: Value, unknown: str = "") -> Value | None:
    """`_prepare/tables.py` has given it its keys and values as operands, or the reason why it could not."""
    if unknown:
        raise ValueError(unknown)
    return apply(ops.Table, *contents) if contents else None


@common("Lookup", any_type=True)
def _find(table: Value, x: Value, default: Value) -> Value | None:
    if table.op is not ops.Table:
        return None
    keys, values = table.inputs
    if keys.size(0) == 0:
        return apply(ops.BroadcastTo, default, apply(ops.Shape, x))
    if x.dtype != TEXT and np.array_equal(keys.array, np.arange(keys.array.size)):  # ids, as for class names
        count = keys.array.size
        is_known = apply(ops.LogicalAnd, apply(ops.GreaterEqual, x, 0), apply(ops.Less, x, count))
        places = apply(ops.Where, is_known, x, count)
    else:
        places = apply(ops.Position, x, keys)
    if default.shape != ():
        is_missing = apply(ops.Equal, places, keys.array.size)
        found = build.gather(values, apply(ops.Minimum, places, keys.array.size - 1))
        return apply(ops.Where, is_missing, default, found)
    return build.gather(build.concat([values, build.expand_dims(default, 0)], 0), places)


@common("TableSize", any_type=True)
def _size(table: Value) -> Value | None:
    return table.graph.const(table.inputs[0].array.size, INT64) if table.op is ops.Table else None
