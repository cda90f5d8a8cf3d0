"""Ops that only move elements: they merge, cancel, or pass each other."""

from __future__ import annotations

from rewriter._ir import build, ops
from rewriter._ir.shapes import is_everywhere, size_in
from rewriter._ir.simplify.registry import rule
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT32, Value


@rule(ops.Assume, ops.Narrow, ops.Reshape, ops.Tile, ops.BroadcastTo)
def changes_nothing(value: Value) -> Value | None:
    x = value.inputs[0]
    whole = value.op is ops.Narrow and (value.attrs["start"], value.attrs["stop"]) == (0, None)
    return x if whole or (x.shape is not None and x.shape == value.shape) else None


@rule(*ops.PADDINGS)
def _no_margins(value: Value) -> Value | None:
    return value.inputs[0] if value.inputs[1].fill == 0 else None


@rule(ops.Pad)
def _padded_twice(value: Value) -> Value | None:
    x, margins = value.inputs
    if x.op is not ops.Pad or margins.const is None or x.inputs[1].const is None:
        return None
    return build.apply(ops.Pad, x.inputs[0], value.graph.const(margins.const + x.inputs[1].const, margins.dtype))


@rule(ops.Concat, ops.AddN, ops.Stack)
def _single_part(value: Value) -> Value | None:
    if len(value.inputs) > 1 or value.sizes is not None:
        return None
    return build.expand_dims(value.inputs[0], value.attrs["axis"]) if value.op is ops.Stack else value.inputs[0]


@rule(ops.Transpose)
def _transpose(value: Value) -> Value | None:
    x, perm = value.inputs[0], value.attrs["perm"]
    if perm == tuple(range(len(perm))):
        return build.with_rank(x, len(perm))
    if x.op is ops.Transpose:
        return build.transpose(x.inputs[0], [x.attrs["perm"][axis] for axis in perm])
    if x.op is ops.ExpandDims and x.shape is not None:
        new = x.attrs["axis"]
        rest = [axis - (axis > new) for axis in perm if axis != new]
        return build.expand_dims(build.transpose(x.inputs[0], rest), perm.index(new))
    if x.op in (ops.Concat, ops.Add, ops.Mul) and all(y.op is ops.Transpose and y.rank == x.rank for y in x.inputs):
        axes = {key: perm.index(axis) for key, axis in x.attrs.items()}  # as between two bidirectional layers
        return value.graph.op(x.op, *(build.transpose(part, perm) for part in x.inputs), **axes)
    if x.op is ops.Stack and x.shape is not None:
        new = x.attrs["axis"]
        rest = [axis for axis in perm if axis != new]
        return build.stack(x.inputs, perm.index(new)) if rest == sorted(rest) else None
    if x.op in (ops.Reverse, ops.ReverseSequence) and x.shape is not None:
        # Reversals float outwards, where they cancel or become a direction.
        axes = {key: perm.index(axis) for key, axis in x.attrs.items()}
        return value.graph.op(x.op, build.transpose(x.inputs[0], perm), *x.inputs[1:], **axes)
    return None


@rule(*ops.ELEMENTWISE, ops.MatMul)
def _reversal_last(value: Value) -> Value | None:
    for flipped in value.inputs:
        if flipped.op in (ops.Reverse, ops.ReverseSequence):
            break
    else:
        return None
    if value.shape is None or flipped.shape is None or flipped.shape[:-1] != value.shape[:-1]:
        return None
    axes = [axis - len(flipped.shape) for axis in flipped.attrs.values()]
    reversal = flipped.op, flipped.attrs, flipped.inputs[1:], value.rank
    alike = [(x.op, x.attrs, x.inputs[1:], x.rank) == reversal for x in value.inputs]
    if value.op is ops.MatMul:
        commutes = alike == [True, False] and value.inputs[1].rank == 2
    else:
        commutes = all(same or all(x.size(axis) in (None, 1) for axis in axes) for x, same in zip(value.inputs, alike))
    if not commutes or -1 in axes:
        return None
    inner = value.definition.remade(*(x.inputs[0] if same else x for x, same in zip(value.inputs, alike)))
    return value.graph.op(flipped.op, inner, *flipped.inputs[1:], **flipped.attrs)


@rule(ops.Reverse, ops.ReverseSequence)
def _reversed_twice(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op == value.op and x.attrs == value.attrs and x.inputs[1:] == value.inputs[1:]:
        return x.inputs[0]
    if value.op is ops.Reverse and x.op is ops.Stack and x.attrs == value.attrs:
        return build.stack(x.inputs[::-1], x.attrs["axis"])
    return None


@rule(ops.ReverseSequence)
def _every_row_is_full(value: Value) -> Value | None:
    x, lengths = value.inputs
    return build.reverse(x, value.attrs["seq_dim"]) if is_everywhere(lengths, x.size(value.attrs["seq_dim"])) else None


@rule(ops.Reshape)
def _reshape(value: Value) -> Value | None:
    x, before, after = value.inputs[0], value.inputs[0].shape, value.shape
    if x.op in (ops.Reshape, ops.ExpandDims, ops.Squeeze):
        return value.graph.op(ops.Reshape, x.inputs[0], value.inputs[1])
    if before is None or after is None:
        return None
    for axis in range(len(before)):
        if before[axis] == 1 and before[:axis] + before[axis + 1 :] == after:
            return build.squeeze(x, axis)
    for axis in range(len(after)):
        if after[axis] == 1 and after[:axis] + after[axis + 1 :] == before:
            return build.expand_dims(x, axis)
    if x.op is ops.MatMul and x.inputs[0].op is ops.Reshape and x.inputs[1].rank == 2 and len(after) > 1:
        rows = x.inputs[0].inputs[0]  # a dense layer on a sequence, flattened for the product
        if rows.shape == (*after[:-1], x.inputs[0].size(-1)) and after[-1] == before[-1]:
            return rows @ x.inputs[1]
    return None


@rule(ops.Gather)
def _last_index(value: Value) -> Value | None:
    table, index = value.inputs
    length = table.size(value.attrs["axis"])
    is_last = index.op is ops.Sub and index.inputs[1].scalar == 1 and index.shape == ()
    if not is_last or length is None or index.inputs[0] is not build.size_value(value.graph, length):
        return None
    return build.take(table, value.attrs["axis"], -1)


@rule(ops.Gather)
def _every_index_in_order(value: Value) -> Value | None:
    table, indices = value.inputs
    length = table.size(value.attrs["axis"])
    if length is None or indices.shape != (length,):
        return None
    forwards, last = build.arange(value.graph, length), build.size_value(value.graph, length) - 1
    if indices is forwards:
        return table
    return build.reverse(table, value.attrs["axis"]) if indices is last - forwards else None


@rule(ops.ExpandDims)
def _axis_put_back(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op is not ops.Squeeze or x.shape is None:
        return None
    return build.move_axis(x.inputs[0], x.attrs["axis"], value.attrs["axis"])


@rule(ops.Squeeze)
def _squeeze(value: Value) -> Value | None:
    x = value.inputs[0]
    return build.take(x, value.attrs["axis"], 0) if x.size(value.attrs["axis"]) == 1 and _opens(x) else None


@rule(ops.SqueezeAll)
def _squeeze_all(value: Value) -> Value | None:
    shape = value.inputs[0].shape
    return None if shape is None or None in map(fixed, shape) else ops.SqueezeAll(value, value).usual()


def _opens(x: Value) -> bool:
    return x.op in (ops.Narrow, ops.ExpandDims, ops.Transpose, ops.Stack, ops.Reverse)


@rule(ops.Take)
def _take(value: Value) -> Value | None:
    x, axis, index = value.inputs[0], value.attrs["axis"], value.attrs["index"]
    if x.shape is None:
        return None
    if index < 0 and fixed(x.size(axis)):  # the size was fixed after the op was made
        return build.take(x, axis, index)
    along = x.attrs.get("axis") == axis
    if x.op is ops.Stack and along:
        return build.with_rank(x.inputs[index], len(x.shape) - 1)
    if x.op is ops.ExpandDims and along:
        return x.inputs[0]
    if x.op in (ops.ExpandDims, ops.Stack) and len(x.inputs) <= 2:  # such as h and c, stacked
        new = x.attrs["axis"]
        return build.stack([build.take(part, axis - (axis > new), index) for part in x.inputs], new - (new > axis))
    if x.op is ops.Narrow and along and fixed(x.shape[axis]) is not None:
        return build.take(x.inputs[0], axis, x.attrs["start"] + index)
    if x.op is ops.Reverse:
        flipped = x.attrs["axis"]
        if along:
            return build.take(x.inputs[0], axis, -1 - index)
        return build.reverse(build.take(x.inputs[0], axis, index), flipped - (flipped > axis))
    if x.op is ops.Transpose:
        perm = x.attrs["perm"]
        rest = [other - (other > perm[axis]) for other in perm if other != perm[axis]]
        return build.transpose(build.take(x.inputs[0], perm[axis], index), rest)
    if x.op is ops.Concat and along and (part := _within_part(x, index, index + 1)):
        return build.take(part[0], axis, part[1])
    return build.squeeze(x, axis) if x.shape[axis] == 1 and not _opens(x) else None


@rule(ops.Span)
def _constant_span(value: Value) -> Value | None:
    x, axis = value.inputs[0], value.attrs["axis"]
    start, stop, step = (operand.scalar for operand in value.inputs[1:])
    if (start, step) == (0, 1) and x.size(axis) is not None and size_in(value.inputs[2]) == x.size(axis):
        return x
    if None in (start, stop, step):
        return None
    if step == 1:
        return build.narrow(x, axis, start, None if stop >= 2**31 - 1 else stop)
    length = fixed(x.size(axis))
    if step == -1 and start == -1 and stop < -(length or 2**31 - 2):
        return build.reverse(x, axis)
    if length is not None and length <= 1 << 20:
        return build.gather(x, value.graph.const(range(length)[start:stop:step], INT32), axis)
    return None


@rule(ops.Narrow)
def _narrow(value: Value) -> Value | None:
    x, axis, start, stop = value.inputs[0], value.attrs["axis"], value.attrs["start"], value.attrs["stop"]
    if fixed(x.size(axis)) is not None and (stop is None or min(start, stop) < 0 or stop > x.dims[axis]):
        return build.narrow(x, axis, start, stop)  # the size was fixed after the op was made
    if x.attrs.get("axis") != axis or fixed(x.size(axis)) is None or start >= stop:
        return None
    if x.op is ops.Narrow:
        return build.narrow(x.inputs[0], axis, x.attrs["start"] + start, x.attrs["start"] + stop)
    if x.op is ops.Stack:
        return build.stack(x.inputs[start:stop], axis)
    if x.op is ops.Concat and (part := _within_part(x, start, stop)):
        return build.narrow(part[0], axis, part[1], part[1] + stop - start)
    return None


def _within_part(joined: Value, start: int, stop: int) -> tuple[Value, int] | None:
    """The one operand of a Concat that holds [start, stop), and where the range starts in it."""
    spans = zip(joined.inputs, build.spans(joined))
    return next(((part, start - first) for part, (first, last) in spans if first <= start and stop <= last), None)
