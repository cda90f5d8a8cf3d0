"""The file, run by onnxruntime with its optimiser off. It belongs in a worker, since a damaged file can abort it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rewriter._base.external_data import tensors_in
from rewriter._base.onnx_terms import RECURRENT_OPS, graphs_in
from rewriter._base.variations import UNIT, jittered
from rewriter._base.workers.onnxruntime_calls import import_onnxruntime, run_within, session_options
from rewriter._front.onnx.reading import with_its_weights
from rewriter._ir.value import Arrays, DType
from rewriter._source.reference import Reference, Request, UnavailableError

_INEXACT = {  # and the op that adds a rounding error. That of a tanh is absolute.
    **dict.fromkeys(("Exp", "Log", "Sigmoid", "Softmax"), "Mul"),
    **dict.fromkeys(("Tanh", *RECURRENT_OPS), "Add"),
}
_NARROW = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


class OnnxReference(Reference):
    name = "onnxruntime on the source"

    def __init__(self, path: Path, names: Mapping[str, str], request: Request) -> None:
        """`names` holds the file's name for each of our tensors."""
        fed, fetched, variation, _ = request
        if variation.fixes_draws:
            raise UnavailableError("the draws of an ONNX file cannot be fixed")
        model = with_its_weights(path)
        own = {name for node in model.graph.node for name in node.output} | {info.name for info in model.graph.input}
        self._names = {tensor: name for tensor, name in names.items() if name in own or tensor in fed}
        self._fetchable = [tensor for tensor in fetched if tensor in self._names]
        self._is_narrow = any(tensor.data_type in _NARROW for tensor in tensors_in(model))
        for tensor in tensors_in(model) if variation.jitters_weights else ():
            if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
                moved = jittered(onnx.numpy_helper.to_array(tensor), np.random.default_rng(0))
                tensor.CopyFrom(onnx.numpy_helper.from_array(moved, tensor.name))
        for graph in reversed(list(graphs_in(model.graph))) if variation.rounding else ():
            _round_otherwise(graph, variation.rounding)
        _cut(model.graph, {names[tensor]: dtype for tensor, dtype in fed.items()}, [names[t] for t in self._fetchable])
        runtime, options = import_onnxruntime(), session_options()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def call(self, tensors: Sequence[str], inputs: Arrays, seconds: float, update: bool = True) -> Arrays:
        feed = {self._names[tensor]: np.asarray(x) for tensor, x in inputs.items()}
        names = [self._names[tensor] for tensor in tensors]
        return dict(zip(tensors, run_within(seconds, self._session, names, feed)))

    def is_narrow(self, tensor: str) -> bool:
        return self._is_narrow


def _round_otherwise(graph: Any, units: float) -> None:
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output if node.op_type in _INEXACT else ()):
            if name:
                op, exact, error = _INEXACT[node.op_type], f"{name} as it was", f"{name} error"
                number = onnx.numpy_helper.from_array(np.array((op == "Mul") + units * UNIT, np.float32))
                node.output[place] = exact
                nodes.append(onnx.helper.make_node("Constant", [], [error], value=number))
                nodes.append(onnx.helper.make_node(op, [exact, error], [name]))
    copies = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(copies.node)


def _cut(graph: Any, fed: Mapping[str, DType], fetched: Sequence[str]) -> None:
    """Its inputs take any shape, since the flags may have changed those."""
    needed, kept = set(fetched) - set(fed), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            bodies = [inner for each in node.attribute if each.HasField("g") for inner in graphs_in(each.g)]
            needed.update(name for each in (node, *(n for body in bodies for n in body.node)) for name in each.input)
            needed.update(info.name for body in bodies for info in body.output)
            needed -= {*fed, ""}
            node.output[:] = [f"{name} as computed" if name in fed else name for name in node.output]
            kept.append(node)
    stored = [tensor for tensor in graph.initializer if tensor.name in needed]
    others = [info for info in graph.input if info.name in needed]
    types = {name: onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for name, dtype in fed.items()}
    given = [onnx.helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
    results = [onnx.helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(fetched)]
    graph.CopyFrom(onnx.helper.make_graph(kept[::-1], "cut", [*given, *others], results, stored))
