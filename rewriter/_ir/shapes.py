"""What the definitions of ops share when they infer a shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from rewriter._ir.sizes import Free, Shape, Size, absorbs, fixed
from rewriter._ir.value import Value

# None stands for an unknown size, and a set for the broadcast of its members. Both become new symbols.
Sketch: TypeAlias = "Sequence[Size | frozenset[Free] | None] | None"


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
    return [widest(sizes) for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in known))]


def widest(sizes: Sequence[Size]) -> Size | frozenset[Free]:
    for size in sizes:
        if all(absorbs(size, other) for other in sizes):
            return size
    return frozenset().union(*(size.covers for size in sizes if isinstance(size, Free)))


def agreed(sizes: Sequence[Size]) -> Size:
    """Of sizes that the op requires to be equal, the most telling."""
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


def sizes_in(shape: Value) -> list[Size | None] | None:
    """The shape that a vector of sizes describes."""
    if shape.const is not None:
        return shape.const.ravel().tolist()
    if shape.sizes is not None:
        return list(shape.sizes) if isinstance(shape.sizes, tuple) else [shape.sizes]
    return shape.definition.elements()


def size_in(number: Value) -> Size | None:
    """The size that a scalar holds."""
    return (sizes_in(number) or [None])[0]


def is_everywhere(numbers: Value, size: Size | None) -> bool:
    """Whether each of them is this size."""
    is_filled = numbers.op.name == "Fill" and numbers.const is None
    return size is not None and size == (size_in(numbers.inputs[1]) if is_filled else numbers.fill)


def unknown_elements(vector: Value) -> list[Size | None] | None:
    length = 1 if vector.shape == () else fixed(vector.size(0))
    return None if length is None or length > 64 else [None] * length
