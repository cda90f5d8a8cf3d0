"""An op without a definition passes through unchanged, with ONNX's own shape inference."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from rewriter._front.onnx.types import declared
from rewriter._ir import loop, ops
from rewriter._ir.ops.definition import Tensor, Writer
from rewriter._ir.ops.opaque import ForeignOp, ResultType
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Graph, Value
from rewriter._source.graph import Node

_SMALL = 1 << 10  # elements of a constant that may be a shape or an axis
_DRAWING = ("Random", "Multinomial", "Bernoulli", "Dropout")
_ON_EACH_ELEMENT = "Celu Gelu HardSwish Mish Selu Shrink Swish com.microsoft.Gelu com.microsoft.FastGelu"

# These keep the shape of their first operand. From the attributes, that operand's rank, and the other operands'
# shapes: the axes that do not treat each place alike, and on its own.
_MIXED: dict[str, Callable[[Mapping[str, Any], int, Sequence[Sequence[int]]], Collection[int]]] = {
    **dict.fromkeys(_ON_EACH_ELEMENT.split(), lambda attrs, rank, others: ()),
    **dict.fromkeys(("com.microsoft.BiasGelu", "ai.onnx.ml.Scaler"), lambda attrs, rank, others: [rank - 1]),
    "BatchNormalization": lambda attrs, rank, others: [1],
    "InstanceNormalization": lambda attrs, rank, others: range(1, rank),
    "LayerNormalization": lambda attrs, rank, others: range(attrs.get("axis", -1) % rank, rank),
    "PRelu": lambda attrs, rank, others: [rank - 1 - k for k, size in enumerate(reversed(others[0])) if size > 1],
}


@dataclass(frozen=True, eq=False)
class OnnxOp(ForeignOp):
    node: Node
    _inferred: dict[tuple[Value, ...], Sequence[ResultType]] = field(default_factory=dict)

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
        return self.name.endswith(("LSTM", "GRU", "RNN"))  # also as in com.microsoft.DynamicQuantizeLSTM

    @property
    def computation(self) -> Hashable:
        own = self.node.attrs["node"]
        attributes = tuple(each.SerializeToString() for each in own.attribute)
        return (self.name, attributes, tuple(self.node.attrs["absent"]), len(own.output)) if self.is_pure else self

    def mixed_axes(self, inputs: Sequence[Value]) -> Collection[int] | None:
        is_known = self.name in _MIXED and inputs[0].rank and len(self.node.attrs["results"]) == 1
        if not is_known or any(x.const is None for x in inputs[1:]):
            return None
        return _MIXED[self.name](self.attrs, len(inputs[0].dims), [x.array.shape for x in inputs[1:]])

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        """The sizes that the file declares may be out of date by now, but not the ranks."""
        if tuple(inputs) not in self._inferred:
            results = onnx.shape_inference.infer_shapes(self._alone(inputs)).graph.output
            found = []
            for info, (told_type, told_shape) in zip(results, self.node.attrs["results"]):
                dtype, shape = declared(info.type)
                shape = (None,) * len(told_shape) if shape is None and told_shape is not None else shape
                floats = (x.dtype for x in inputs if np.dtype(x.dtype).kind == "f")  # as a last resort
                found.append((dtype or told_type or next(floats, inputs[0].dtype if inputs else None), shape))
            self._inferred[tuple(inputs)] = found
        return self._inferred[tuple(inputs)]

    def evaluate(self, inputs: Sequence[Value]) -> None:
        return None

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        model = self._alone(inputs)
        b.require(self.node.attrs["opsets"].get("", 0))
        for info, (dtype, _) in zip(model.graph.output, self.types(inputs)):
            info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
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
                kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
                shape = None if x.shape is None else fixed_part(x.shape)
                graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        for position in self.node.attrs["absent"]:
            names.insert(position, "")
        node.input[:], node.output[:] = names, [f"result{k}" for k in range(len(node.output))]
        graph.node.append(node)
        graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in node.output)
        opsets = [onnx.helper.make_opsetid(*each) for each in ({"": 13} | self.node.attrs["opsets"]).items()]
        return onnx.helper.make_model(graph, opset_imports=opsets)


def _is_inline(x: Value) -> bool:
    return x.const is not None and x.const.size <= _SMALL and x.const.dtype != object


def passed_through(graph: Graph, node: Node, operands: Sequence[Value]) -> list[Value] | None:
    """A sequence has another form here, and a body may read tensors that have other names now."""
    own = node.attrs.get("node")
    if (
        own is None
        or "Sequence" in own.op_type.removeprefix("Reverse")
        or own.op_type.startswith(("Optional", "ZipMap"))
    ):
        return None
    if any(x.dtype is None for x in operands) or any(each.HasField("g") for each in own.attribute):
        return None
    foreign = OnnxOp(node)
    iterations = () if foreign.is_pure else loop.iterations_around(graph)
    whole = graph.op(ops.Foreign, *operands, *iterations, node=foreign, arity=len(operands))
    return [graph.output(whole, index) for index in range(len(own.output))]
