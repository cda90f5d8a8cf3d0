"""The same op on every step is one op on the sequence. Time is always the new first axis."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, kinds
from rewriter._ir.sizes import Size, fixed
from rewriter._ir.value import Value

_WITH_AN_AXIS = ("Take", "Narrow", "Reverse", "ExpandDims", "Squeeze", "ArgMax", "ArgMin")


def repeated(value: Value, steps: Size) -> Value:
    return build.broadcast_to(value, (steps, *value.dims))


def over_time(like: Value, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
    """`like`'s op for all steps at once. The operands that vary are sequences; the others serve every step."""
    if like.shape is None or any(operand.shape is None for operand in (*like.inputs, *operands)):
        return None
    sequences = [operand for operand, varies in zip(operands, varying) if varies]
    if all(sequence.op == "Reverse" and sequence.attrs["axis"] == 0 for sequence in sequences):
        forwards = [operand.inputs[0] if varies else operand for operand, varies in zip(operands, varying)]
        result = over_time(like, forwards, varying)
        return None if result is None else build.reverse(result, 0)
    like.graph.source_name = like.name
    steps, op, attrs = sequences[0].dims[0], like.op, like.attrs
    if op in kinds.ELEMENTWISE or op == "MatMul":
        aligned = [_with_rank(x, len(like.shape) + 1) if varies else x for x, varies in zip(operands, varying)]
        return like.graph.op(op, *aligned, **attrs)
    if op in ("Concat", "Stack"):
        parts = [x if varies else repeated(x, steps) for x, varies in zip(operands, varying)]
        return like.graph.op(op, *parts, axis=attrs["axis"] + 1)
    if op == "Gather" and not varying[0]:
        return build.move_axis(like.graph.op(op, *operands, **attrs), attrs["axis"], 0)
    return None if any(varying[1:]) else _on_first_operand(like, operands[0], operands[1:])


def _with_rank(sequence: Value, rank: int) -> Value:
    while len(sequence.dims) < rank:
        sequence = build.expand_dims(sequence, 1)
    return sequence


def _on_first_operand(like: Value, x: Value, others: Sequence[Value]) -> Value | None:
    op, attrs, steps = like.op, like.attrs, x.dims[0]
    if op in _WITH_AN_AXIS or op == "Gather" or (op == "OneHot" and attrs["axis"] >= 0):
        return like.graph.op(op, x, *others, **{**attrs, "axis": attrs["axis"] + 1})
    if op in kinds.ALONG_LAST_AXIS or op == "OneHot":
        return like.graph.op(op, x, *others, **attrs)
    if op in kinds.REDUCTIONS:
        return build.reduce(op, x, [axis + 1 for axis in attrs["axes"]], attrs["keep_dims"])
    if op == "Transpose":
        return build.transpose(x, [0, *(axis + 1 for axis in attrs["perm"])])
    if op == "Assume":
        return build.assume(x, (None, *attrs["shape"]))
    if op in ("Reshape", "Tile", "BroadcastTo"):
        first = build.shape_value(like.graph, [1 if op == "Tile" else steps])
        x = _with_rank(x, len(like.dims) + 1) if op == "BroadcastTo" else x
        return build.apply(op, x, build.concat([build.cast(first, others[0].dtype), others[0]], 0))
    if op in kinds.CONVOLUTIONS or op in kinds.POOLS:  # the steps join the batch
        merged = like.graph.op(op, build.reshape(x, (-1, *x.dims[2:])), *others, **attrs)
        return build.reshape(merged, (steps, fixed(x.dims[1]) or -1, *merged.dims[1:]))
    return None
