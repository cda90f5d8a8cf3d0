"""Tensor arrays and tensor lists."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, ops
from rewriter._ir.value import INT32, INT64, DType, Value
from rewriter._lower.lists import as_tensor, full_list, item_shape, length_of, padded, stacked
from rewriter._source.graph import Node
from rewriter._source.table import Lowered


def _dtype(node: Node) -> DType:
    dtype = node.attrs["element_dtype" if "element_dtype" in node.attrs else "dtype"]
    if not isinstance(dtype, np.dtype) or dtype.kind == "c":
        raise ValueError("its items are neither real numbers nor text")
    return dtype


def _declared(node: Node, operand: Value) -> Value:
    """TensorFlow 1's attribute, as the operand that TensorFlow 2 has for it."""
    shape = node.attrs.get("element_shape")
    return operand.graph.const(-1 if shape is None else [-1 if size is None else size for size in shape], INT32)


def _empty(node: Node, size: Value, declared: Value) -> Value:
    return build.apply(ops.EmptyList, size, declared, holds=_dtype(node))


@translates("TensorArrayV3", any_type=True)
def _tensor_array(node: Node, size: Value) -> list[Value]:
    return [_empty(node, size, _declared(node, size))] * 2  # the handle, and the flow that stands for the contents


@translates("TensorListReserve", any_type=True)
def _reserve(node: Node, declared: Value, size: Value) -> Value:
    return _empty(node, size, declared)


@translates("EmptyTensorList", any_type=True)
def _no_items(node: Node, declared: Value, most: Value) -> Value:
    return _empty(node, declared.graph.const(0, INT32), declared)


@translates("TensorListFromTensor", any_type=True)
def _from_tensor(node: Node, rows: Value, declared: Value) -> Value:
    return full_list(rows)


@translates("TensorListScatterIntoExistingList", any_type=True)
def _scatter_into(node: Node, items: Value, rows: Value, indices: Value) -> Value:
    is_in_order = indices.rank == 1 and indices is build.arange(rows.graph, indices.dims[0])
    if is_in_order and items.op is ops.EmptyList:
        return full_list(padded(items.inputs[0], rows))
    return build.apply(ops.ListScatter, items, indices, full_list(rows))


@translates("TensorListScatter", "TensorListScatterV2", any_type=True)
def _scatter(node: Node, rows: Value, indices: Value, declared: Value, size: Value | None = None) -> Value:
    size = build.apply(ops.Maximum, size, 0) if size else rows.graph.const(0, INT32)
    return _scatter_into(node, _empty(node, size, declared), rows, indices)


@translates("TensorListSplit", any_type=True)
def _split(node: Node, x: Value, declared: Value, lengths: Value) -> Value:
    return build.apply(ops.SplitList, x, lengths)


@translates("TensorListSetItem", any_type=True)
def _set(node: Node, items: Value, index: Value, item: Value) -> Value:
    return build.apply(ops.ListSet, items, index, item)


@translates("TensorListPushBack", any_type=True)
def _push(node: Node, items: Value, item: Value) -> Value:
    return _set(node, items, length_of(items), item)


@translates("TensorListPopBack", any_type=True)
def _pop(node: Node, items: Value, declared: Value) -> list[Value]:
    last = length_of(items) - 1
    return [_resize(node, items, last), _get(node, items, last, declared)]


@translates("TensorListResize", any_type=True)
def _resize(node: Node, items: Value, size: Value) -> Value:
    return build.apply(ops.ListResize, items, size)


@translates("TensorListLength", "TensorArraySizeV3", any_type=True)
def _length(node: Node, *inputs: Value) -> Value:
    return length_of(inputs[-1])


@translates("TensorListGetItem", any_type=True)
def _get(node: Node, items: Value, index: Value, declared: Value | None = None) -> Value:
    earlier = items
    while earlier.op is ops.ListSet and earlier.inputs[1] is not index:
        if None in (earlier.inputs[1].scalar, index.scalar):
            break
        earlier = earlier.inputs[0]
    if earlier.op is ops.ListSet and earlier.inputs[1] is index:
        return earlier.inputs[2]
    if (rows := stacked(items)) is not None:
        return build.pick(rows, 0, index)
    return build.squeeze(_gather(node, items, build.reshape(index, (1,)), declared), 0)


@translates("TensorListGather", any_type=True)
def _gather(node: Node, items: Value, indices: Value, declared: Value | None = None) -> Value:
    if (rows := stacked(items, is_even=node.kind == "ListStack")) is not None:
        return build.gather(rows, indices)
    declared = declared or items.graph.const(-1, INT32)
    return build.apply(ops.ListGather, items, indices, declared, dtype=_dtype(node), item=item_shape(items, declared))


@translates("TensorListStack", any_type=True)
def _stack(node: Node, items: Value, declared: Value) -> Value:
    return as_tensor(items, _dtype(node), declared)


@translates("TensorListConcat", "TensorListConcatV2", any_type=True)
def _concat(node: Node, items: Value, *hints: Value) -> list[Value]:
    """The rows of all items, and how many each has."""
    rows = stacked(items)
    if rows is not None and rows.rank and rows.rank > 1:
        count, length, *rest = (build.size_value(rows.graph, size) for size in rows.dims)
        joined = build.apply(ops.Reshape, rows, build.stack([count * length, *rest]))
        return [joined, build.apply(ops.Fill, build.stack([count]), build.cast(length, INT64))]
    item = item_shape(items, None)
    lengths = build.apply(ops.ListLengths, items, dtype=INT64)
    return [build.apply(ops.ListConcat, items, lengths, dtype=_dtype(node), item=item), lengths]


# A tensor array's op takes its handle first, and last the flow that stands for its contents.
_ON_ARRAYS: dict[str, Callable[..., Lowered]] = {
    "TensorArrayScatterV3": lambda node, _, indices, rows, flow: _scatter_into(node, flow, rows, indices),
    "TensorArraySplitV3": lambda node, _, x, lengths, flow: build.apply(ops.SplitList, x, lengths),
    "TensorArrayWriteV3": lambda node, _, index, item, flow: _set(node, flow, index, item),
    "TensorArrayReadV3": lambda node, _, index, flow: _get(node, flow, index),
    "TensorArrayGatherV3": lambda node, _, indices, flow: _gather(node, flow, indices, _declared(node, flow)),
    "TensorArrayConcatV3": lambda node, _, flow: _concat(node, flow),
}
for op, function in _ON_ARRAYS.items():
    translates(op, any_type=True)(function)
