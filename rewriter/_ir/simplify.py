"""Local rewrites into normal form. Each is exact, and is applied once, when a value is made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from rewriter._ir import build, dropout, kinds
from rewriter._ir.sizes import absorbs_shape, fixed
from rewriter._ir.value import INT32, INT64, Value

Rule: TypeAlias = Callable[[Value], "Value | None"]

_RULES: dict[str, list[Rule]] = defaultdict(list)


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            _RULES[op].append(function)
        return function

    return register


def simplify(value: Value) -> Value:
    if value.const is not None:
        # Arithmetic on constants keeps its structure: a first step multiplies a constant state by weights.
        is_matrix = value.const.dtype.kind == "f" and value.const.ndim > 1
        if not is_matrix or value.op not in ("MatMul", "Mul", "Add", "AddN", "Sub", "Concat", "Narrow"):
            return value.graph.const(value.const)
        return (_changes_nothing(value) if value.op == "Narrow" else None) or value
    for function in _RULES.get(value.op, ()):
        simpler = function(value)
        if simpler is not None:
            return simpler
    return value


def _owns_a_size(value: Value) -> bool:
    return any(build.is_own_size(value, axis) for axis in range(len(value.dims)))


# Sizes


@rule("Shape")
def _shape_from_origins(value: Value) -> Value | None:
    """Reading a size must not keep a step's inner values alive."""
    shape = value.inputs[0].shape
    return None if shape is None else build.shape_value(value.graph, shape)


@rule("Dim")
def _size_from_origin(value: Value) -> Value | None:
    x, axis = value.inputs[0], value.attrs["axis"]
    return None if build.is_own_size(x, axis) else build.size_value(value.graph, x.dims[axis])


@rule("Concat", "Take", "Narrow", "Gather", "ExpandDims", "Squeeze", "Reshape", "Prod")
def _size_arithmetic(value: Value) -> Value | None:
    if value.sizes is None:
        return None
    graph, sizes = value.graph, value.sizes
    plain = build.shape_value(graph, list(sizes)) if sizes.ndim else build.size_value(graph, sizes.item())
    return build.cast(plain, value.dtype)


# Uniform tensors and dropout

rule("Floor", "GreaterEqual", "Greater", "Less", "LessEqual")(dropout.constant_mask)


@rule(*kinds.MOVEMENTS, "Sum", "Cast")
def _still_uniform(value: Value) -> Value | None:
    fill = value.inputs[0].fill
    if fill is None or value.shape is None or _owns_a_size(value) or (value.op == "Sum" and fill != 0):
        return None
    number = build.cast(value.graph.const(fill, value.inputs[0].dtype), value.dtype)
    return value.graph.op("Fill", build.shape_value(value.graph, value.shape), number)


@rule("Cast")
def _cast(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op == "Fill":
        return value.graph.op("Fill", x.inputs[0], build.cast(x.inputs[1], value.dtype))
    if x.op == "Cast" and (x.inputs[0].dtype, x.dtype) == (INT32, INT64):
        return build.cast(x.inputs[0], value.dtype)
    return x if x.dtype == value.dtype else None


@rule("Mul", "Div")
def _times_one(value: Value) -> Value | None:
    left, right = value.inputs
    if right.fill == 1 and absorbs_shape(left.shape, right.shape):
        return left
    if value.op == "Mul" and left.fill == 1 and absorbs_shape(right.shape, left.shape):
        return right
    return None


@rule("Add", "Sub")
def _plus_zero(value: Value) -> Value | None:
    """A matrix of zeros stays, since it may be a first step's product with its state."""
    left, right = value.inputs
    for kept, zero in ((left, right), (right, left))[: 1 + (value.op == "Add")]:
        if zero.fill == 0 and zero.rank in (0, 1) and absorbs_shape(kept.shape, zero.shape):
            return kept
    undoes = value.op == "Add" and value.dtype == INT32 and left.op == "Sub" and left.inputs[1] is right
    return left.inputs[0] if undoes and right.shape == () else None


# Conditions


@rule("Greater", "GreaterEqual", "LessEqual")
def _as_less(value: Value) -> Value | None:
    left, right = value.inputs
    if value.op == "Greater":
        return build.apply("Less", right, left)
    if left.dtype is None or left.dtype.kind not in "iu":  # with NaN, a >= b is not the opposite of a < b
        return None
    operands = (left, right) if value.op == "GreaterEqual" else (right, left)
    return build.apply("LogicalNot", build.apply("Less", *operands))


@rule("LogicalNot")
def _double_negation(value: Value) -> Value | None:
    return value.inputs[0].inputs[0] if value.inputs[0].op == "LogicalNot" else None


@rule("ExpandDims")
def _negation_last(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op != "LogicalNot":
        return None
    return build.apply("LogicalNot", value.graph.op(value.op, x.inputs[0], **value.attrs))


@rule("Where", "Choose")
def _decided(value: Value) -> Value | None:
    condition, yes, no = value.inputs
    if condition.op == "LogicalNot":
        return value.graph.op(value.op, condition.inputs[0], no, yes)
    if condition.fill is None and yes is not no:
        return None
    chosen = yes if condition.fill else no
    fits = value.op == "Choose" or all(absorbs_shape(chosen.shape, other.shape) for other in value.inputs)
    return chosen if fits else None


@rule("Where")
def _leave_it_to_broadcasting(value: Value) -> Value | None:
    for position, operand in enumerate(value.inputs):
        if operand.fill is not None and operand.shape != ():
            smaller = value.graph.const(operand.fill, operand.dtype)
        elif operand.op in ("Tile", "BroadcastTo") and operand.rank == operand.inputs[0].rank is not None:
            smaller = operand.inputs[0]
            if any(a not in (1, b) for a, b in zip(smaller.dims, operand.dims)):
                continue
        else:
            continue
        others = value.inputs[:position] + value.inputs[position + 1 :]
        if any(absorbs_shape(other.shape, operand.shape) for other in others):
            return value.graph.op("Where", *others[:position], smaller, *others[position:])
    return None


@rule("Where")
def _packed_states_apart(value: Value) -> Value | None:
    condition, *sides = value.inputs
    joined = next((side for side in sides if side.op == "Concat" and side.attrs["axis"] == 1), None)
    if joined is None or value.rank != 2 or condition.rank != 2 or condition.size(1) != 1:
        return None
    spans = build.spans(joined)
    if not spans or not all(side.shape == () or side.size(1) == value.size(1) for side in sides):
        return None
    parts = [[build.narrow(side, 1, *span) if side.shape else side for side in sides] for span in spans]
    return build.concat([build.apply("Where", condition, *pair) for pair in parts], 1)


@rule("Choose")
def _shortcut_of_a_mask(value: Value) -> Value | None:
    """`if t < min(lengths): a else: where(t < lengths, a, b)` is the `where` alone; likewise for max."""
    condition, yes, no = value.inputs
    if condition.op != "Less" or condition.inputs[1].op not in ("Min", "Max"):
        return None
    step, extreme = condition.inputs
    shortcut, general, side = (yes, no, 1) if extreme.op == "Min" else (no, yes, 2)
    if general.op == "Concat" and general.attrs["axis"] == 1 and (spans := build.spans(general)):
        pairs = [[build.narrow(branch, 1, *span) for branch in (yes, no)] for span in spans]
        parts = (
            [build.apply("Choose", condition, *pair) for pair in pairs] if shortcut.size(1) == general.size(1) else []
        )
        return general if tuple(parts) == general.inputs else None
    if general.op != "Where" or extreme.inputs[0].rank != 1 or step.shape != ():
        return None
    mask = build.expand_dims(build.apply("Less", step, extreme.inputs[0]), 1)
    return general if general.inputs[0] is mask and general.inputs[side].equals(shortcut) else None


# Layout


@rule("Assume", "Narrow", "Reshape", "Tile", "BroadcastTo")
def _changes_nothing(value: Value) -> Value | None:
    x = value.inputs[0]
    whole = value.op == "Narrow" and (value.attrs["start"], value.attrs["stop"]) == (0, None)
    return x if whole or (x.shape is not None and x.shape == value.shape) else None


@rule("Concat", "AddN", "Stack")
def _single_part(value: Value) -> Value | None:
    if len(value.inputs) > 1 or value.sizes is not None:
        return None
    return build.expand_dims(value.inputs[0], value.attrs["axis"]) if value.op == "Stack" else value.inputs[0]


@rule("Transpose")
def _transpose(value: Value) -> Value | None:
    x, perm = value.inputs[0], value.attrs["perm"]
    if perm == tuple(range(len(perm))):
        return build.with_rank(x, len(perm))
    if x.op == "Transpose":
        return build.transpose(x.inputs[0], [x.attrs["perm"][axis] for axis in perm])
    if x.op == "ExpandDims" and x.shape is not None:
        new = x.attrs["axis"]
        rest = [axis - (axis > new) for axis in perm if axis != new]
        return build.expand_dims(build.transpose(x.inputs[0], rest), perm.index(new))
    if x.op in ("Concat", "Add", "Mul") and all(part.op == "Transpose" and part.rank == x.rank for part in x.inputs):
        axes = {key: perm.index(axis) for key, axis in x.attrs.items()}  # as between two bidirectional layers
        return value.graph.op(x.op, *(build.transpose(part, perm) for part in x.inputs), **axes)
    if x.op == "Stack" and x.shape is not None:
        new = x.attrs["axis"]
        rest = [axis for axis in perm if axis != new]
        return build.stack(x.inputs, perm.index(new)) if rest == sorted(rest) else None
    if x.op in ("Reverse", "ReverseSequence") and x.shape is not None:
        # Reversals float outwards, where they cancel or become a direction.
        axes = {key: perm.index(axis) for key, axis in x.attrs.items()}
        return value.graph.op(x.op, build.transpose(x.inputs[0], perm), *x.inputs[1:], **axes)
    return None


@rule(*kinds.ELEMENTWISE, "MatMul")
def _reversal_last(value: Value) -> Value | None:
    for flipped in value.inputs:
        if flipped.op in ("Reverse", "ReverseSequence"):
            break
    else:
        return None
    if value.shape is None or flipped.shape is None or flipped.shape[:-1] != value.shape[:-1]:
        return None
    axes = [axis - len(flipped.shape) for axis in flipped.attrs.values()]
    alike = [
        (x.op, x.attrs, x.inputs[1:], x.rank) == (flipped.op, flipped.attrs, flipped.inputs[1:], value.rank)
        for x in value.inputs
    ]
    if value.op == "MatMul":
        commutes = alike == [True, False] and value.inputs[1].rank == 2
    else:
        commutes = all(same or all(x.size(axis) in (None, 1) for axis in axes) for x, same in zip(value.inputs, alike))
    if not commutes or -1 in axes:
        return None
    inner = value.graph.op(
        value.op, *(x.inputs[0] if same else x for x, same in zip(value.inputs, alike)), **value.attrs
    )
    return value.graph.op(flipped.op, inner, *flipped.inputs[1:], **flipped.attrs)


@rule("Reverse", "ReverseSequence")
def _reversed_twice(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op == value.op and x.attrs == value.attrs and x.inputs[1:] == value.inputs[1:]:
        return x.inputs[0]
    if value.op == "Reverse" and x.op == "Stack" and x.attrs == value.attrs:
        return build.stack(x.inputs[::-1], x.attrs["axis"])
    return None


@rule("Reshape")
def _reshape(value: Value) -> Value | None:
    x, before, after = value.inputs[0], value.inputs[0].shape, value.shape
    if x.op in ("Reshape", "ExpandDims", "Squeeze"):
        return value.graph.op("Reshape", x.inputs[0], value.inputs[1])
    if before is None or after is None:
        return None
    for axis in range(len(before)):
        if before[axis] == 1 and before[:axis] + before[axis + 1 :] == after:
            return build.squeeze(x, axis)
    for axis in range(len(after)):
        if after[axis] == 1 and after[:axis] + after[axis + 1 :] == before:
            return build.expand_dims(x, axis)
    if x.op == "MatMul" and x.inputs[0].op == "Reshape" and x.inputs[1].rank == 2 and len(after) > 1:
        rows = x.inputs[0].inputs[0]  # a dense layer on a sequence, flattened for the product
        if rows.shape == (*after[:-1], x.inputs[0].size(-1)) and after[-1] == before[-1]:
            return build.apply("MatMul", rows, x.inputs[1])
    return None


@rule("Gather")
def _last_index(value: Value) -> Value | None:
    table, index = value.inputs
    length = table.size(value.attrs["axis"])
    is_last = index.op == "Sub" and index.inputs[1].scalar == 1 and index.shape == ()
    if not is_last or length is None or index.inputs[0] is not build.size_value(value.graph, length):
        return None
    return build.take(table, value.attrs["axis"], -1)


@rule("Gather")
def _every_index_in_order(value: Value) -> Value | None:
    table, indices = value.inputs
    length = table.size(value.attrs["axis"])
    if length is None or indices.shape != (length,):
        return None
    forwards, last = build.arange(value.graph, length), build.apply("Sub", build.size_value(value.graph, length), 1)
    if indices is forwards:
        return table
    return build.reverse(table, value.attrs["axis"]) if indices is build.apply("Sub", last, forwards) else None


@rule("ExpandDims")
def _axis_put_back(value: Value) -> Value | None:
    x = value.inputs[0]
    if x.op != "Squeeze" or x.shape is None:
        return None
    return build.move_axis(x.inputs[0], x.attrs["axis"], value.attrs["axis"])


@rule("Squeeze")
def _squeeze(value: Value) -> Value | None:
    x = value.inputs[0]
    return build.take(x, value.attrs["axis"], 0) if x.size(value.attrs["axis"]) == 1 and _opens(x) else None


def _opens(x: Value) -> bool:
    return x.op in ("Narrow", "ExpandDims", "Transpose", "Stack", "Reverse")


@rule("Take")
def _take(value: Value) -> Value | None:
    x, axis, index = value.inputs[0], value.attrs["axis"], value.attrs["index"]
    if x.shape is None:
        return None
    along = x.attrs.get("axis") == axis
    if x.op == "Stack" and along:
        return build.with_rank(x.inputs[index], len(x.shape) - 1)
    if x.op == "ExpandDims" and along:
        return x.inputs[0]
    if x.op in ("ExpandDims", "Stack") and len(x.inputs) <= 2:  # such as h and c, stacked
        new = x.attrs["axis"]
        return build.stack([build.take(part, axis - (axis > new), index) for part in x.inputs], new - (new > axis))
    if x.op == "Narrow" and along and fixed(x.shape[axis]) is not None:
        return build.take(x.inputs[0], axis, x.attrs["start"] + index)
    if x.op == "Reverse":
        flipped = x.attrs["axis"]
        if along:
            return build.take(x.inputs[0], axis, -1 - index)
        return build.reverse(build.take(x.inputs[0], axis, index), flipped - (flipped > axis))
    if x.op == "Transpose":
        perm = x.attrs["perm"]
        rest = [other - (other > perm[axis]) for other in perm if other != perm[axis]]
        return build.transpose(build.take(x.inputs[0], perm[axis], index), rest)
    if x.op == "Concat" and along and (part := _within_part(x, index, index + 1)):
        return build.take(part[0], axis, part[1])
    return build.squeeze(x, axis) if x.shape[axis] == 1 and not _opens(x) else None


@rule("Narrow")
def _narrow(value: Value) -> Value | None:
    x, axis, start, stop = value.inputs[0], value.attrs["axis"], value.attrs["start"], value.attrs["stop"]
    if x.attrs.get("axis") != axis or fixed(x.size(axis)) is None or start >= stop:
        return None
    if x.op == "Narrow":
        return build.narrow(x.inputs[0], axis, x.attrs["start"] + start, x.attrs["start"] + stop)
    if x.op == "Stack":
        return build.stack(x.inputs[start:stop], axis)
    if x.op == "Concat" and (part := _within_part(x, start, stop)):
        return build.narrow(part[0], axis, part[1], part[1] + stop - start)
    return None


def _within_part(joined: Value, start: int, stop: int) -> tuple[Value, int] | None:
    """The one operand of a Concat that holds [start, stop), and where the range starts in it."""
    spans = zip(joined.inputs, build.spans(joined))
    return next(((part, start - first) for part, (first, last) in spans if first <= start and stop <= last), None)
