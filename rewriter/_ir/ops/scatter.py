"""The op that replaces elements by their position."""

from __future__ import annotations

import numpy as np

from rewriter._ir.ops.definition import NoFormError, Op, Tensor, Writer
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT64, Array

_COMBINATIONS = {"add": (np.add, 16), "mul": (np.multiply, 16), "min": (np.minimum, 18), "max": (np.maximum, 18)}


class Scatter(Op):
    """Of a table, coordinates as GatherNd takes them, and the values that go there."""

    operand_counts = (3,)
    combine: str | None  # with what is there already; None replaces it
    infer_shape = Op.same_shape

    def evaluate(self, table: Array, coordinates: Array, values: Array) -> Array:
        result, places = table.copy(), tuple(np.moveaxis(coordinates, -1, 0))
        if self.combine is None:
            result[places] = values
        else:
            _COMBINATIONS[self.combine][0].at(result, places, values)
        return result

    def onnx(self, b: Writer, table: Tensor, coordinates: Tensor, values: Tensor) -> Tensor:
        coordinates = b.cast(coordinates, INT64)
        if self.combine is None:
            return b.op("ScatterND", table, coordinates, values)
        # onnxruntime spreads a ScatterND over threads, which race where a coordinate repeats.
        b.require(_COMBINATIONS[self.combine][1])
        depth = fixed(self.inputs[1].size(-1))
        if depth is None:
            raise NoFormError("takes coordinates of unknown length")
        shape = b.op("Shape", table)
        leading = b.op("Slice", shape, b.ints(0), b.ints(depth))
        count = b.op("ReduceProd", leading, keepdims=0)
        numbered = b.op("Reshape", b.op("Range", 0, count, 1), leading)
        rows = b.op("Reshape", b.op("GatherND", numbered, coordinates), b.ints(-1, 1))
        flat = b.op("Flatten", table, axis=depth)
        size = b.op("Shape", b.op("Gather", flat, b.op("Reshape", rows, b.ints(-1))))
        updates = b.op("Reshape", values, size)
        changed = b.op("ScatterElements", flat, b.op("Expand", rows, size), updates, reduction=self.combine)
        return b.op("Reshape", changed, shape)
