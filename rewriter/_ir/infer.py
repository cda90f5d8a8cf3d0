"""Types and shapes for the ops that surround cells. Of any other op nothing is claimed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from rewriter._ir import kinds
from rewriter._ir.sizes import Free, Shape, Size, Symbol, absorbs, divide, fixed, product
from rewriter._ir.value import BOOL, INT32, DType, Value

# None stands for an unknown size, and a set for the broadcast of its members. Both become new symbols.
Sketch: TypeAlias = "Sequence[Size | frozenset[Free] | None] | None"
Rule: TypeAlias = Callable[[Value], Sketch]

_RULES: dict[str, Rule] = {}
_TYPED_BY_SECOND_INPUT = frozenset({"Where", "Choose", "Fill"})


def shape_of(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def knows(op: str) -> bool:
    return op in _RULES


def annotate(value: Value) -> None:
    value.dtype = _dtype(value)
    sketch = _RULES[value.op](value) if value.op in _RULES else None
    if sketch is not None:
        sizes = [
            size if isinstance(size, (int, Free)) else Free(1, (Symbol(value, axis, size or frozenset()),))
            for axis, size in enumerate(sketch)
        ]
        value.shape = tuple(sizes)


def _dtype(value: Value) -> DType | None:
    if "dtype" in value.attrs:
        return value.attrs["dtype"]
    if value.op in kinds.PREDICATES:
        return BOOL
    if value.op in ("Dim", "Shape"):
        return INT32
    if value.op in _TYPED_BY_SECOND_INPUT:
        return value.inputs[1].dtype
    return value.inputs[0].dtype if value.inputs and value.op in _RULES else None


def broadcast(shapes: Sequence[Shape | None]) -> Sketch:
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    longest = max(known, key=len)
    rank = len(longest)
    if all(shape == longest[rank - len(shape) :] for shape in known):
        return longest
    return [_widest(sizes) for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in known))]


def _widest(sizes: Sequence[Size]) -> Size | frozenset[Free]:
    for size in sizes:
        if all(absorbs(size, other) for other in sizes):
            return size
    return frozenset().union(*(size.covers for size in sizes if isinstance(size, Free)))


def _agreed(sizes: Sequence[Size]) -> Size:
    """Of sizes that the op requires to be equal, the most telling."""
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


def described(shape: Value) -> list[Size | None] | None:
    """The shape that a vector of sizes describes."""
    if shape.const is not None:
        return shape.const.ravel().tolist()
    if shape.sizes is not None:
        return list(shape.sizes.ravel())
    if shape.op == "Stack" and shape.rank == 1:
        return [(described(part) or [None])[0] for part in shape.inputs]
    length = fixed(shape.size(0))
    return None if length is None else [None] * length


def _edited(edit: Callable[[Value, list[Size | None]], object]) -> Rule:
    """A rule that changes its first input's shape in place."""

    def rule(value: Value) -> Sketch:
        if value.inputs[0].shape is None:
            return None
        shape: list[Size | None] = list(value.inputs[0].shape)
        edit(value, shape)
        return shape

    return rule


@shape_of(*kinds.ELEMENTWISE)
def _elementwise(value: Value) -> Sketch:
    return broadcast([operand.shape for operand in value.inputs])


@shape_of("Cap", "Reverse", "ReverseSequence", "Cumsum", "LRN", *kinds.ALONG_LAST_AXIS)
def _unchanged(value: Value) -> Sketch:
    return value.inputs[0].shape


@shape_of("Input")
def _declared(value: Value) -> Sketch:
    return value.attrs["shape"]


@shape_of("Output")
def _output(value: Value) -> Sketch:
    source = value.inputs[0]
    if "results" in source.attrs:
        return source.attrs["results"].shape(source, value.attrs["index"])
    return value.attrs.get("shape")


@shape_of("Assume")
def _assume(value: Value) -> Sketch:
    claimed, known = value.attrs["shape"], value.inputs[0].shape
    return claimed if known is None else [old if new is None else new for old, new in zip(known, claimed)]


@shape_of("Carried")
def _carried(value: Value) -> Sketch:
    initial, changing = value.inputs[0].shape, value.attrs["changing"]
    if initial is None or changing is None:
        return None
    return [None if axis in changing else size for axis, size in enumerate(initial)]


@shape_of("Dim", "Iteration", "Measure")
def _scalar(value: Value) -> Sketch:
    return ()


@shape_of("Shape")
def _shape(value: Value) -> Sketch:
    return (value.inputs[0].rank,)


@shape_of("Fill", "RandomUniform", "RandomStandardNormal")
def _filled(value: Value) -> Sketch:
    return described(value.inputs[0])


@shape_of("BroadcastTo")
def _broadcast_to(value: Value) -> Sketch:
    return described(value.inputs[1])


@shape_of("Range")
def _range(value: Value) -> Sketch:
    start, limit, delta = value.inputs
    if any(operand.shape for operand in value.inputs):
        return (None,)
    if None not in (start.scalar, limit.scalar, delta.scalar) and delta.scalar:
        return (max(0, -int((start.scalar - limit.scalar) // delta.scalar)),)
    return (described(limit) or [None]) if start.scalar == 0 and delta.scalar == 1 else (None,)


@shape_of("Choose")
def _choose(value: Value) -> Sketch:
    first, second = (branch.shape for branch in value.inputs[1:])
    if first is None or second is None or len(first) != len(second):
        return None
    return [a if a == b else None for a, b in zip(first, second)]


@shape_of("MatMul")
def _matmul(value: Value) -> Sketch:
    left, right = (operand.shape for operand in value.inputs)
    if left is None or right is None:
        return None
    return (*(broadcast([left[:-2], right[:-2]]) or ()), left[-2], right[-1])


@shape_of("Reshape")
def _reshape(value: Value) -> Sketch:
    before, after = value.inputs[0].shape, described(value.inputs[1])
    if after is None:
        return None
    open_axes = [axis for axis, size in enumerate(after) if size is None or size == -1]
    rest = product(size for size in after if size is not None and size != -1)
    for axis in open_axes:
        after[axis] = divide(product(before), rest) if before is not None and len(open_axes) == 1 else None
    return after


@shape_of("Transpose")
def _transpose(value: Value) -> Sketch:
    return [value.inputs[0].size(axis) for axis in value.attrs["perm"]]


@shape_of("Stack")
def _stack(value: Value) -> Sketch:
    shapes = [part.shape for part in value.inputs if part.shape is not None]
    if not shapes:
        return None
    shape = [_agreed(sizes) for sizes in zip(*shapes)]
    shape.insert(value.attrs["axis"] % (len(shape) + 1), len(value.inputs))
    return shape


@shape_of("Concat")
def _concat(value: Value) -> Sketch:
    shapes = [part.shape for part in value.inputs if part.shape is not None]
    if not shapes:
        return None
    shape: list[Size | None] = [_agreed(sizes) for sizes in zip(*shapes)]
    lengths = [part.size(value.attrs["axis"]) for part in value.inputs]
    if all(isinstance(length, int) for length in lengths):
        shape[value.attrs["axis"]] = sum(lengths)  # type: ignore[arg-type]
    else:
        same = lengths[0] if len(set(lengths)) == 1 else None
        shape[value.attrs["axis"]] = None if same is None else same * len(lengths)
    return shape


@shape_of("Gather")
def _gather(value: Value) -> Sketch:
    table, indices = (operand.shape for operand in value.inputs)
    if table is None or indices is None:
        return None
    axis = value.attrs["axis"]
    return table[:axis] + indices + table[axis + 1 :]


@shape_of("Take")
@_edited
def _take(value: Value, shape: list[Size | None]) -> None:
    del shape[value.attrs["axis"]]


@shape_of("Narrow")
@_edited
def _narrow(value: Value, shape: list[Size | None]) -> None:
    axis, start, stop = (value.attrs[key] for key in ("axis", "start", "stop"))
    whole = fixed(shape[axis])
    shape[axis] = None if whole is None else len(range(whole)[start:stop])


@shape_of("ExpandDims")
@_edited
def _expand_dims(value: Value, shape: list[Size | None]) -> None:
    shape.insert(value.attrs["axis"], 1)


@shape_of("Squeeze", "ArgMax", "ArgMin")
@_edited
def _squeeze(value: Value, shape: list[Size | None]) -> None:
    del shape[value.attrs["axis"]]


@shape_of(*kinds.REDUCTIONS)
@_edited
def _reduce(value: Value, shape: list[Size | None]) -> None:
    for axis in sorted(value.attrs["axes"], reverse=True):
        shape[axis : axis + 1] = [1] * value.attrs["keep_dims"]


@shape_of("OneHot")
@_edited
def _one_hot(value: Value, shape: list[Size | None]) -> None:
    depth = value.inputs[1].scalar
    shape.insert(value.attrs["axis"] % (len(shape) + 1), None if depth is None else int(depth))


@shape_of("Tile")
@_edited
def _tile(value: Value, shape: list[Size | None]) -> None:
    counts = described(value.inputs[1]) or [None] * len(shape)
    shape[:] = [None if size is None or n is None else size * n for size, n in zip(shape, counts)]


@shape_of("Pad", "PadV2", "MirrorPad")
@_edited
def _pad(value: Value, shape: list[Size | None]) -> None:
    margins = value.inputs[1].const
    for axis, size in enumerate(shape):
        extra = None if margins is None else int(margins[axis].sum())
        if extra != 0:
            shape[axis] = size + extra if isinstance(size, int) and extra is not None else None


@shape_of("Slice", "SpaceToBatchND", "BatchToSpaceND")
@_edited
def _same_rank(value: Value, shape: list[Size | None]) -> None:
    shape[:] = [None] * len(shape)


@shape_of(*kinds.CONVOLUTIONS, *kinds.POOLS)
@_edited
def _window(value: Value, shape: list[Size | None]) -> None:
    attrs = value.attrs
    channels = 1 if attrs.get("data_format", b"").startswith(b"NC") else len(shape) - 1
    spatial = [axis for axis in range(1, len(shape)) if axis != channels]
    if value.op in kinds.POOLS:
        window = [attrs["ksize"][axis] for axis in spatial]
    else:
        kernel = value.inputs[1].shape or (None,) * len(shape)
        window = [fixed(size) for size in kernel[:-2]]
        outputs = [fixed(size) for size in kernel[-2 if value.op == "DepthwiseConv2dNative" else -1 :]]
        shape[channels] = None if None in outputs else product(outputs)  # type: ignore[arg-type]
    for axis, extent in zip(spatial, window):
        size, stride = shape[axis], attrs["strides"][axis]
        lost = 0 if attrs["padding"] == b"SAME" else None
        if attrs["padding"] == b"VALID" and extent is not None:
            lost = (extent - 1) * attrs.get("dilations", (1,) * len(shape))[axis]
        if (lost, stride) != (0, 1):
            shape[axis] = -((lost - size) // stride) if isinstance(size, int) and lost is not None else None
