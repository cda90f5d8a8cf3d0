"""An op without a definition passes through unchanged, with ONNX's own shape inference."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._front.onnx.fates import fates_of
from rewriter._front.onnx.types import declared
from rewriter._ir import loop, ops
from rewriter._ir.ops.definition import Axis, Tensor, Writer
from rewriter._ir.ops.opaque import ForeignOp, ResultType
from rewriter._ir.value import DType, Graph, Value
from rewriter._source.graph import Node

_SMALL = 1 << 10  # elements of a constant that may be a shape or an axis
_DRAWING = ("Random", "Multinomial", "Bernoulli", "Dropout")


@dataclass(frozen=True, eq=False)
class PassedOp(ForeignOp):
    node: Node
    _inferred: dict[tuple[Value, ...], Sequence[Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.node.op

    @property
    def attrs(self) -> Mapping[str, Any]:
        return {each.name: self.node.attrs[each.name] for each in self.node.attrs["node"].attribute}

    @property
    def is_pure(self) -> bool:
        return not self.name.startswith(_DRAWING)

    @property
    def is_a_layer(self) -> bool:
        return self.name.endswith(RECURRENT_OPS)  # also as in com.microsoft.DynamicQuantizeLSTM

    @property
    def computation(self) -> Hashable:
        own = self.node.attrs["node"]
        attributes = tuple(each.SerializeToString() for each in own.attribute)
        return (self.name, attributes, tuple(self.node.absent), len(own.output)) if self.is_pure else self

    def fates(self, inputs: Sequence[Value]) -> list[Axis] | None:
        names_its_axes = self.name == "Pad" and len(self.node.attrs["node"].input) > 3
        if not inputs or not inputs[0].rank or names_its_axes or any(x.const is None for x in inputs[1:]):
            return None
        return fates_of(self.name, self.attrs, len(inputs[0].dims), [x.array for x in inputs[1:]])

    def inferred(self, inputs: Sequence[Value]) -> Sequence[Any]:
        """ONNX's type for each result."""
        if tuple(inputs) not in self._inferred:
            results = onnx.shape_inference.infer_shapes(self._alone(inputs)).graph.output
            self._inferred[tuple(inputs)] = [info.type for info in results]
        return self._inferred[tuple(inputs)]

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        """The sizes that the file declares may be out of date by now, but not the ranks."""
        found: list[ResultType] = []
        for kind, (told_type, told_shape) in zip(self.inferred(inputs), self.node.results):
            dtype, shape = declared(kind)
            if shape is None and told_shape is not None:
                shape = (None,) * len(told_shape)
            is_a_tensor = kind.WhichOneof("value") in (None, "tensor_type")
            found.append((dtype or told_type or _likeliest_type(inputs), shape) if is_a_tensor else (None, None))
        return found

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        model = self._alone(inputs)
        b.require(self.node.attrs["opsets"].get("", 0))
        for info, kind, (dtype, _) in zip(model.graph.output, self.inferred(inputs), self.types(inputs)):
            if dtype is None:
                info.type.CopyFrom(kind)
            else:
                info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        fed = {f"input{k}": b.of(x) for k, x in enumerate(inputs) if not _is_inline(x)}
        return b.inline(model.SerializeToString(), fed)

    def _alone(self, inputs: Sequence[Value]) -> Any:
        """A model of this one node."""
        node, graph = onnx.helper.make_node("", [], []), onnx.helper.make_graph([], "alone", [], [])
        node.CopyFrom(self.node.attrs["node"])
        names = [f"input{k}" for k in range(len(inputs))]
        for name, x in zip(names, inputs):
            if _is_inline(x):
                graph.initializer.append(onnx.numpy_helper.from_array(x.array, name))
            else:
                graph.input.append(onnx.helper.make_value_info(name, _type_of(x)))
        for position in self.node.absent:
            names.insert(position, "")
        node.input[:], node.output[:] = names, [f"result{k}" for k in range(len(node.output))]
        graph.node.append(node)
        graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in node.output)
        opsets = [onnx.helper.make_opsetid(*each) for each in ({"": 13} | self.node.attrs["opsets"]).items()]
        return onnx.helper.make_model(graph, opset_imports=opsets)


def _is_inline(x: Value) -> bool:
    return x.const is not None and x.const.size <= _SMALL and x.const.dtype != object


def _likeliest_type(inputs: Sequence[Value]) -> DType | None:
    """Of a result for which neither ONNX nor the file tells one."""
    for x in inputs:
        if x.holds("f"):
            return x.dtype
    return inputs[0].dtype if inputs else None


def _type_of(x: Value) -> Any:
    """None for one of our own lists."""
    if x.dtype is not None:
        return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.fixed_shape)
    maker = x.definition
    if isinstance(maker, ops.Foreign) and isinstance(maker.node, PassedOp):
        return maker.node.inferred(maker.inputs[: maker.arity])[maker.result]
    return None


def passed_through(graph: Graph, node: Node, operands: Sequence[Value]) -> list[Value] | None:
    """A list of ours has another form, and a body may read tensors that have other names now."""
    own = node.attrs.get("node")
    if own is None or None in map(_type_of, operands) or any(each.HasField("g") for each in own.attribute):
        return None
    foreign = PassedOp(node)
    iterations = () if foreign.is_pure else loop.iterations_around(graph)
    whole = graph.op(ops.Foreign, *operands, *iterations, node=foreign, arity=len(operands))
    return [graph.output(whole, index) for index in range(len(own.output))]
