"""Weights that are mostly absent: diagonals, and blocks that each fill some columns. ONNX wants the zeros too."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Array, Value

SIDE = 4096  # a matrix that is filled up with zeros holds at most this squared
_TOTAL = 2**28  # numbers in all such matrices of a model
_NESTING = 4  # of one Concat in another


class Product(NamedTuple):
    source: Value
    weights: Value  # a matrix, or a vector that scales each column
    start: int = 0  # the first column of the sum that it adds to

    @property
    def is_dense(self) -> bool:
        return self.weights.rank == 2

    @property
    def stop(self) -> int:
        return self.start + self.weights.array.shape[-1]


class TooLargeError(Exception):
    pass


def as_matrix(weights: Value) -> Array:
    return weights.array if weights.rank == 2 else np.diag(weights.array)


def carvings(product: Product, depth: int = _NESTING) -> Iterator[tuple[Product, tuple[Product, ...]]]:
    """Each source that a dense product reads, with the products that remain. The last operand comes first."""
    yield product, ()
    parts = _parts(product) if depth else []
    for position in reversed(range(len(parts))):
        for chosen, rest in carvings(parts[position], depth - 1):
            yield chosen, (*parts[:position], *rest, *parts[position + 1 :])


def _parts(product: Product) -> list[Product]:
    """A dense product of a Concat, as one product for each operand."""
    joined, weights = product.source, product.weights
    if not product.is_dense or joined.op is not ops.Concat or joined.attrs["axis"] != 1:
        return []
    widths = [fixed(part.size(1)) for part in joined.inputs]
    if widths.count(None) > 1:
        return []
    parts, row = [], 0
    for part, width in zip(joined.inputs, widths):
        if width is None:
            width = weights.array.shape[0] - sum(filter(None, widths))
        parts.append(Product(part, build.narrow(weights, 0, row, row + width), product.start))
        row += width
    return parts


def _with_all_rows(parts: Sequence[Product]) -> list[Product]:
    """GLSTMCell cuts h to as many rows as x has. ONNX's cells refuse unequal rows, so there that cuts nothing."""
    rows = {part.source.size(0) for part in parts if part.source.op is not ops.Slice}
    found = []
    for part in parts:
        source = part.source
        if source.op is ops.Slice and source.size(0) in rows:
            whole, begin, width = source.inputs[0], source.inputs[1].const, fixed(source.size(1))
            if begin is not None and begin[0] == 0 and width and whole.rank == 2 and not fixed(whole.size(0)):
                source = build.narrow(whole, 1, int(begin[1]), int(begin[1]) + width)
        found.append(part._replace(source=source))
    return found


class _Placed(NamedTuple):
    weights: Value
    row: int
    column: int

    @property
    def end(self) -> int:
        return self.row + self.weights.array.shape[0]


class ZeroFiller:
    """Fills in the zeros, within limits, since a small file could otherwise ask for any amount of memory."""

    def __init__(self) -> None:
        self._left = _TOTAL
        self._matrices: dict[Hashable, Value] = {}

    def reserve(self, sizes: Sequence[int]) -> None:
        """Raises unless there is room for matrices with this many numbers each."""
        if max(sizes, default=0) > SIDE**2 or sum(sizes) > self._left:
            raise TooLargeError
        self._left -= sum(sizes)

    def joined(self, products: Sequence[Product], width: int) -> list[Product]:
        """Products that fill only some columns, as one that fills all for each value whose slices they read."""
        groups: dict[Value, list[_Placed]] = {}
        for product in (part for whole in products for part in _with_all_rows(_parts(whole)) or [whole]):
            source, row = product.source, 0
            if source.fill is not None and source in groups:  # slices of a uniform value are all one value
                row = groups[source][-1].end
            elif source.op is ops.Narrow and source.attrs["axis"] == 1 and fixed(source.inputs[0].size(1)):
                source, row = source.inputs[0], source.attrs["start"]
            groups.setdefault(source, []).append(_Placed(product.weights, row, product.start))
        return [self._product(source, tuple(blocks), width) for source, blocks in groups.items()]

    def _product(self, source: Value, blocks: tuple[_Placed, ...], width: int) -> Product:
        first, end = min(block.row for block in blocks), max(block.end for block in blocks)
        blocks = tuple(block._replace(row=block.row - first) for block in blocks)
        if (blocks, width) not in self._matrices:
            self.reserve([(end - first) * width])
            matrix = np.zeros((end - first, width), blocks[0].weights.dtype)
            for block in blocks:
                part = as_matrix(block.weights)
                matrix[block.row : block.end, block.column : block.column + part.shape[1]] += part
            self._matrices[blocks, width] = source.graph.const(matrix)
        if source.fill is not None and source.rank == 2:
            source = build.full(source.graph, (source.dims[0], end - first), source.fill, source.dtype)
        elif fixed(source.size(1)):
            source = build.narrow(source, 1, first, end)
        return Product(source, self._matrices[blocks, width])
