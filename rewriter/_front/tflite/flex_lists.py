"""The interpreter here runs no Flex ops. In its copy of a file, each tensor list is a tensor with the items in a row.

This shares nothing with the conversion's own lists. A list starts as one zero for each item, which a write broadcasts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from rewriter._front.tflite.editing import Appender
from rewriter._front.tflite.reading import text
from rewriter._front.tflite.schema import op_name, schema, type_name
from rewriter._source.reference import UnavailableError


class _ListWriter(Appender):
    def type_of(self, number: int) -> int:
        return self.graph.tensors[number].type

    def shape(self, x: int) -> int:
        return self.op("SHAPE", _int32(), x, options="Shape", outType=_int32())

    def joined(self, *vectors: int) -> int:
        return self.op("CONCATENATION", _int32(), *vectors, options="Concatenation")

    def reshaped(self, x: int, shape: int) -> int:
        return self.op("RESHAPE", self.type_of(x), x, shape)


def _int32() -> int:
    return schema().TensorType.INT32


def _reserved(w: _ListWriter, kind: int, item_shape: int, count: int) -> int:
    zero = w.op("CAST", kind, w.constant(0))
    return w.op("FILL", kind, w.reshaped(count, w.constant([1])), zero)


def _copied(w: _ListWriter, kind: int, x: int, item_shape: int) -> int:
    return w.reshaped(x, w.shape(x))


def _item(w: _ListWriter, kind: int, items: int, index: int, item_shape: int) -> int:
    return w.op("GATHER", kind, items, index, options="Gather")


def _length(w: _ListWriter, kind: int, items: int) -> int:
    return w.op("GATHER", kind, w.shape(items), w.constant(0), options="Gather")


def _with_item(w: _ListWriter, kind: int, items: int, index: int, item: int) -> int:
    item = w.op("EXPAND_DIMS", kind, item, w.constant(0))
    rank, ones = w.shape(w.shape(item)), w.constant([1] * 8)

    def in_that_rank(x: int) -> int:
        return w.reshaped(x, w.op("SLICE", _int32(), w.joined(w.shape(x), ones), w.constant([0]), rank))

    places = w.op("RANGE", _int32(), w.constant(0), _length(w, _int32(), items), w.constant(1))
    is_written = w.op("EQUAL", schema().TensorType.BOOL, places, index)
    return w.op("SELECT_V2", kind, in_that_rank(is_written), item, in_that_rank(items))


_RULES: dict[str, Callable[..., int]] = {
    "FlexTensorListReserve": _reserved,
    "FlexTensorListFromTensor": _copied,
    "FlexTensorListStack": _copied,
    "FlexTensorListGetItem": _item,
    "FlexTensorListGather": _item,
    "FlexTensorListLength": _length,
    "FlexTensorListSetItem": _with_item,
}


def replace_lists(model: Any) -> None:
    codes = [text(code.customCode) for code in model.operatorCodes]
    used = {codes[operator.opcodeIndex] for graph in model.subgraphs for operator in graph.operators}
    if others := [code for code in used if code.startswith("Flex") and code not in _RULES]:
        raise UnavailableError(f"TFLite's interpreter here cannot run {min(others)}")
    if used.isdisjoint(_RULES):
        return
    _give_lists_a_type(model, codes)
    for graph in model.subgraphs:
        operators, graph.operators, w = graph.operators, [], _ListWriter(model, graph)
        for operator in operators:
            if rule := _RULES.get(codes[operator.opcodeIndex]):
                rule(w, w.type_of(operator.outputs[0]), *operator.inputs)
                graph.operators[-1].outputs = operator.outputs
            else:
                graph.operators.append(operator)


def _give_lists_a_type(model: Any, codes: list[str]) -> None:
    """That of their items. It is handed on until every list has one."""
    groups = [group for graph in model.subgraphs for group in _of_one_type(model, graph, codes)]
    has_changed = True
    while has_changed:
        has_changed = False
        for group in groups:
            known = [tensor for tensor in group if type_name(tensor) != "VARIANT"]
            for tensor in (tensor for tensor in group if known and type_name(tensor) == "VARIANT"):
                tensor.type, tensor.shape, tensor.shapeSignature, has_changed = known[0].type, [], None, True


def _of_one_type(model: Any, graph: Any, codes: list[str]) -> Iterator[list[Any]]:
    for operator in graph.operators:
        operands, results = ([graph.tensors[k] for k in side] for side in (operator.inputs, operator.outputs))
        rule, options = _RULES.get(codes[operator.opcodeIndex]), operator.builtinOptions
        if rule in (_copied, _item, _with_item):
            yield [operands[0], results[0], *(operands[2:] if rule is _with_item else ())]
        elif op_name(model, operator) == "WHILE":
            test, body = (model.subgraphs[k] for k in (options.condSubgraphIndex, options.bodySubgraphIndex))
            ends = ((test, test.inputs), (body, body.inputs), (body, body.outputs))
            inner = [[each.tensors[k] for k in numbers] for each, numbers in ends]
            yield from map(list, zip(operands, results, *inner))
