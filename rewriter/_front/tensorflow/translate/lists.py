"""Tensor arrays and tensor lists. Those that only feed or collect a loop's steps leave no trace.

A list is an EmptyList(size), a FullList(rows), or a ListSet(list, index, item) on one of these.
"""

from __future__ import annotations

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.nodes import translates
from rewriter._ir import build, ops
from rewriter._ir.loop import Loop
from rewriter._ir.shapes import described
from rewriter._ir.value import Value


def full_list(rows: Value) -> Value:
    return build.apply(ops.FullList, rows)


def padded(size: Value, rows: Value) -> Value:
    """`rows`, and zeros for the items up to `size` that were never written."""
    if size.scalar == 0:  # a list that grows
        return rows
    if rows.shape is None or described(size) == [rows.shape[0]] or size is _iterations(rows):
        return rows
    present = build.size_value(size.graph, rows.shape[0])
    missing = build.apply(ops.Maximum, build.apply(ops.Sub, size, present), 0)
    others = [build.size_value(size.graph, other) for other in rows.shape[1:]]
    zeros = build.apply(ops.Fill, build.stack([missing, *others]), size.graph.const(0, rows.dtype))
    return build.concat([rows, zeros], 0)


def _iterations(rows: Value) -> Value | None:
    whole = rows.inputs[0] if rows.op is ops.Output else rows
    return Loop.of(whole).count if whole.op is ops.Loop and Loop.of(whole).condition.fill else None


def written_so_far(items: Value) -> tuple[Value, list[Value]] | None:
    """The size and the items of a list that was filled from index 0 on, outside any loop."""
    written: dict[int, Value] = {}
    while items.op is ops.ListSet and items.inputs[1].scalar is not None:
        written.setdefault(items.inputs[1].scalar, items.inputs[2])
        items = items.inputs[0]
    if items.op is not ops.EmptyList or sorted(written) != list(range(len(written))):
        return None
    return items.inputs[0], [written[index] for index in sorted(written)]


def _stacked(items: Value) -> Value | None:
    if (filled := written_so_far(items)) and filled[1]:
        return padded(filled[0], build.stack(filled[1]))
    return items.inputs[0] if items.op is ops.FullList else None


@translates("TensorArrayV3", any_type=True)
def _tensor_array(node: Node, size: Value) -> list[Value]:
    return [size.graph.op(ops.EmptyList, size)] * 2  # the handle, and the flow that stands for the contents


@translates("TensorListReserve", any_type=True)
def _reserve(node: Node, element_shape: Value, size: Value) -> Value:
    return size.graph.op(ops.EmptyList, size)


@translates("TensorListFromTensor", any_type=True)
def _from_tensor(node: Node, rows: Value, element_shape: Value) -> Value:
    return full_list(rows)


@translates("TensorArrayScatterV3", any_type=True)
def _scatter(node: Node, handle: Value, indices: Value, rows: Value, flow: Value) -> Value | None:
    in_order = indices.rank == 1 and indices is build.arange(rows.graph, indices.dims[0])
    return full_list(padded(flow.inputs[0], rows)) if in_order and flow.op is ops.EmptyList else None


@translates("TensorListGetItem", any_type=True)
def _get(node: Node, items: Value, index: Value, element_shape: Value | None = None) -> Value | None:
    rows = _stacked(items)
    return None if rows is None else build.pick(rows, 0, index)


@translates("TensorArrayReadV3", any_type=True)
def _read(node: Node, handle: Value, index: Value, flow: Value) -> Value | None:
    return _get(node, flow, index)


@translates("TensorListSetItem", any_type=True)
def _set(node: Node, items: Value, index: Value, item: Value) -> Value:
    return build.apply(ops.ListSet, items, index, item)


@translates("TensorArrayWriteV3", any_type=True)
def _write(node: Node, handle: Value, index: Value, item: Value, flow: Value) -> Value:
    return _set(node, flow, index, item)


@translates("TensorListLength", "TensorArraySizeV3", any_type=True)
def _length(node: Node, *inputs: Value) -> Value | None:
    rows = _stacked(inputs[-1])
    return None if rows is None else build.take(build.apply(ops.Shape, rows), 0, 0)


@translates("TensorListStack", any_type=True)
def _stack(node: Node, items: Value, element_shape: Value) -> Value | None:
    return _stacked(items)


@translates("TensorArrayGatherV3", any_type=True)
def _gather(node: Node, handle: Value, indices: Value, flow: Value) -> Value | None:
    rows = _stacked(flow)
    return None if rows is None else build.gather(rows, indices)
