"""For --dynamic-time: a fixed size that the graph reads stays a Measure, since it may be about to change.

Where such a number is only part of a shape or a slice, it is the constant that it always was.
"""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._ir import build, ops
from rewriter._ir.sizes import fixed, fixed_part
from rewriter._ir.value import INT32, Graph, Value
from rewriter._lower.nodes import lower_node
from rewriter._source import kinds
from rewriter._source.graph import Node

# The operands that are data, by op. All those of an elementwise op are.
_DATA = {
    **dict.fromkeys(("StridedSlice", "Slice", "Unstack", "ExpandDims", "Squeeze", "Reshape", *kinds.REDUCTIONS), (0,)),
    **dict.fromkeys(("Tile", "BroadcastTo", "Transpose"), (0,)),
    **dict.fromkeys(("Gather", "GatherNd", "ReverseSequence", "MatMul", "BatchMatMul"), (0, 1)),
    "Fill": (1,),
}
_ALL_DATA = kinds.ELEMENTWISE | {"Stack", "Concat", "Range"}
_SLICES = ("StridedSlice", "Slice")


class Measures:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._settled: dict[Value, Value] = {}  # the constant or the sizes that a measured value stands for

    def settled(self, value: Value) -> Value:
        return self._settled.get(value, value)

    def lower(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        plain = lower_node(self._graph, node, [*map(self.settled, inputs)])
        if node.kind in _SLICES and plain[0] is inputs[0] and plain[0].const is None and inputs[2].const is not None:
            return [self._graph.op(ops.Cap, inputs[0], stops=node.table.slice_stops(inputs))]
        if node.kind in _SLICES and _starts_at_the_last_step(plain[0], inputs[0], inputs[1]):
            return [self._graph.op(ops.From, inputs[0], axis=plain[0].attrs["axis"], start=plain[0].attrs["start"])]
        if node.kind in _SLICES and plain[0].op is ops.Narrow and self._counts_back(node, inputs):
            self._graph.counted_back.add(node.name)
        measured = self._measured(node, inputs, plain[0])
        if measured is None:
            return plain
        results = []
        for value, settled in zip(measured, plain):
            if settled.shape is not None and value.shape != settled.shape:
                value = build.assume(value, fixed_part(settled.shape))
            is_known = settled.const is not None or settled.sizes is not None
            if is_known and value is not settled and not value.is_constant:
                self._settled[value] = settled
            results.append(value)
        return results

    def _counts_back(self, node: Node, inputs: Sequence[Value]) -> bool:
        return any(x.const is None for x in inputs[1:]) or min(node.table.slice_stops(inputs), default=0) < 0

    def _measured(self, node: Node, inputs: Sequence[Value], plain: Value) -> Sequence[Value] | None:
        if node.kind in ("Shape", "Size") and all(x.rank for x in inputs):
            shapes = [build.stack([self._size(x, axis) for axis in range(len(x.dims))]) for x in inputs]
            shapes = [build.reduce(ops.Prod, shape, [0]) for shape in shapes] if node.kind == "Size" else shapes
            return [build.cast(shape, plain.dtype) for shape in shapes]
        if node.kind in _SLICES and _may_be_a_shape(inputs[0]):
            sizes = tuple(inputs[0].array.tolist())
            parts = [self._graph.op(ops.Measure, sizes=sizes, axis=k, dtype=INT32) for k in range(len(sizes))]
            return lower_node(self._graph, node, [build.stack(parts), *map(self.settled, inputs[1:])])
        counts_steps = plain.loops and plain.shape == () and plain.dtype is not None and plain.dtype.kind != "f"
        repeats = node.kind in ("Tile", "BroadcastTo") and (plain.rank or 0) > 2
        positions = range(len(inputs)) if node.kind in _ALL_DATA or repeats else _DATA.get(node.kind, ())
        if counts_steps or not any(inputs[k] in self._settled for k in positions):
            return None
        return lower_node(self._graph, node, [x if k in positions else self.settled(x) for k, x in enumerate(inputs)])

    def _size(self, x: Value, axis: int) -> Value:
        if fixed(x.dims[axis]) is None or x.const is not None:
            return build.size_value(self._graph, x.dims[axis])
        return self._graph.op(ops.Measure, x, axis=axis, dtype=INT32)


def _starts_at_the_last_step(cut: Value, x: Value, begin: Value) -> bool:
    """x[:, 7:] of 8 steps may mean the last one, or all after a warm-up. x[:, -1:] leaves no doubt."""
    if cut.op is not ops.Narrow or cut.inputs[0] is not x or cut.loops or begin.const is None or (x.rank or 0) < 3:
        return False
    axis, start = cut.attrs["axis"], cut.attrs["start"]
    return axis + 1 < len(x.dims) and 0 < start in begin.const.tolist() and start + 1 == x.dims[axis]


def _may_be_a_shape(value: Value) -> bool:
    """The shape of a tensor whose sizes are all fixed may be written as a plain constant."""
    return value.const is not None and value.dtype == INT32 and value.rank == 1 and 1 < value.const.size <= 5
