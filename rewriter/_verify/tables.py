"""Embeddings and vocabularies, compared whole. Drawn ids reach only a few of their rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rewriter._base.onnx_terms import all_nodes
from rewriter._ir import ops, walk
from rewriter._ir.program import Program
from rewriter._ir.value import Array
from rewriter._verify.candidate import Candidate
from rewriter._verify.judge import ABSOLUTE, RELATIVE, as_bytes
from rewriter._verify.structure import attributes

_LEAST_ROWS = 16  # the draws reach all rows of a smaller one


class WeightTable(NamedTuple):
    node: str  # that looks it up in the source
    rows: Array
    holds_keys: bool


def source_tables(program: Program) -> list[WeightTable]:
    """As the file holds them, before anything is folded or written."""
    values = program.values()
    lookups = [value for value in values if value.op in (ops.Gather, ops.Position)]
    users = walk.users_of(values) if lookups else {}
    starts = [value for value in values if value.op in (ops.Input, ops.Carried)] if lookups else []
    data = walk.reach(starts, lambda value: [user for user in users[value] if user.op not in (ops.Dim, ops.Shape)])
    found = {}
    for value in lookups:
        table, ids = value.inputs if value.op is ops.Gather else value.inputs[::-1]
        if table.const is not None and ids in data and table.fill is None and len(table.const) >= _LEAST_ROWS:
            found[table] = WeightTable(value.name, table.const, value.op is ops.Position)
    return list(found.values())


def rivals(model: Candidate, table: WeightTable) -> list[str]:
    """The model's stored tensors that may be this table."""
    gathered = {node.input[0] for node in all_nodes(model.nodes) if node.op_type == "Gather"}
    fitting = [name for name, info in model.stored.items() if name in gathered and info.shape == table.rows.shape]
    return [] if table.holds_keys else fitting


def wrong_rows(model: Candidate, table: WeightTable, stored: Mapping[str, Array]) -> list[int] | None:
    """In the nearest of the model's tables. None if even that differs in most rows: then it is kept in another form."""
    if table.holds_keys:
        encoders = [node for node in all_nodes(model.nodes) if node.op_type == "LabelEncoder"]
        wrong = [_wrong_keys(table.rows, attributes(node)) for node in encoders]
    else:
        wrong = [_unequal_rows(table.rows, stored[name]) for name in rivals(model, table)]
    nearest = min(wrong, key=len, default=None)
    return nearest if nearest is not None and 2 * len(nearest) <= len(table.rows) else None


def _unequal_rows(right: Array, got: Array) -> list[int]:
    if right.dtype.kind == "f" and got.dtype.kind == "f" and not np.array_equal(right, got):
        is_same = np.isclose(got, right, rtol=RELATIVE, atol=ABSOLUTE, equal_nan=True)
    elif right.dtype == object:
        is_same = np.reshape([as_bytes(a) == as_bytes(b) for a, b in zip(right.flat, got.flat)], right.shape)
    else:
        is_same = right == got
    return np.flatnonzero(~is_same.reshape(len(right), -1).all(1)).tolist()


def _wrong_keys(keys: Array, attrs: Mapping[str, Any]) -> list[int]:
    """A key that is not UTF-8 cannot be in ONNX, and no input can equal it."""
    held: Sequence[Any] = attrs.get("keys_strings") or attrs.get("keys_int64s") or ()
    places = dict(zip(held, attrs.get("values_int64s", ())))
    return [k for k, key in enumerate(keys.tolist()) if places.get(key) != k and _is_utf8(key)]


def _is_utf8(key: object) -> bool:
    return not isinstance(key, bytes) or key.decode(errors="replace").encode() == key
