"""An input projection that was done for all steps at once, read back as a product of one step."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops
from rewriter._ir.ops.definition import Axis, Fate
from rewriter._ir.sizes import Size, fixed
from rewriter._ir.value import Value

_DEPTH = 12


def per_step(value: Value) -> Value | None:
    """An equal value that picks its rows first and does its arithmetic afterwards."""
    return _sink(value, (), _DEPTH) if _picks_rows(value) else None


def _picks_rows(value: Value) -> bool:
    """Whether it only moves or picks whole rows of its first operand."""
    if not (value.op.is_movement or value.op is ops.Gather) or not value.rank or not value.inputs[0].rank:
        return False
    if value.op is not ops.Gather and value.op is not ops.Reshape and len(value.inputs) > 1:
        return False  # its other operands may depend on the width
    columns = (0, value.inputs[0].rank - 1, Axis(Fate.KEPT, value.rank - 1))
    return value.op is not ops.Assume and columns in value.definition.flows()


def _sink(value: Value, picks: Sequence[Value], depth: int) -> Value | None:
    """`picks` applied to `value`, innermost last; None unless that bottoms out at products."""
    if not depth or value.const is not None:
        return None
    if _picks_rows(value):
        return _sink(value.inputs[0], (*picks, value), depth - 1)
    if value.op is ops.MatMul and value.inputs[1].const is not None and value.inputs[1].rank == 2:
        rows = value.inputs[0]
        if fixed(rows.size(-1)) is None:
            rows = build.assume(rows, (*[None] * (len(rows.dims) - 1), value.inputs[1].array.shape[0]))
        return _picked(rows, picks) @ value.inputs[1]
    along_columns = value.rank is not None and value.attrs.get("axis") == value.rank - 1
    if value.op not in (ops.Add, ops.Sub, ops.Mul) and not (value.op in (ops.Narrow, ops.Concat) and along_columns):
        return None
    operands = []
    for operand in value.inputs:
        is_vector = operand.const is not None and operand.const.shape[:-1] == (1,) * (operand.const.ndim - 1)
        if is_vector and value.op is not ops.Concat:
            operands.append(value.graph.const(operand.array.ravel()))
            continue
        same_rows = operand.shape and value.shape and operand.shape[:-1] == value.shape[:-1]
        sunk = _sink(operand, picks, depth - 1) if same_rows else None
        if sunk is None:
            return None
        operands.append(sunk)
    if value.op is ops.Narrow:
        return build.narrow(operands[0], -1, value.attrs["start"], value.attrs["stop"])
    return build.concat(operands, -1) if value.op is ops.Concat else build.apply(value.op, *operands)


def _picked(rows: Value, picks: Sequence[Value]) -> Value:
    for pick in reversed(picks):
        if pick.op is ops.Reshape:
            rows = build.reshape(rows, (*_sizes_without_self(pick), rows.dims[-1]))
        else:
            rows = rows.graph.op(pick.op, rows, *pick.inputs[1:], **pick.attrs)
    return rows


def _sizes_without_self(reshape: Value) -> list[Size]:
    """A size that only the reshape itself knows is left for the new one to work out."""
    own = [axis for axis in range(len(reshape.dims) - 1) if build.is_own_size(reshape, axis)]
    return [-1 if own == [axis] else size for axis, size in enumerate(reshape.dims[:-1])]
