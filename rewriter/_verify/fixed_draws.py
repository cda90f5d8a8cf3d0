"""A copy of the ONNX model whose random ops yield the same fixed numbers as those of the source's copy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from rewriter._base.onnx_terms import graphs_in
from rewriter._base.variations import fixed_draws
from rewriter._source.reference import UnavailableError
from rewriter._verify.candidate import Candidate, read_model
from rewriter._verify.structure import attributes


def with_fixed_draws(candidate: Candidate) -> Candidate:
    model = read_model(candidate.path)
    for graph in reversed(list(graphs_in(model.graph))):
        _fix(graph)
    fixed = Candidate(candidate.path, model)
    if fixed.random:
        raise UnavailableError("not all of its draws can be turned off")
    fixed.edited = model.SerializeToString()
    return fixed


def _fix(graph: onnx.GraphProto) -> None:
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type.startswith(("RandomUniform", "RandomNormal")):
            nodes += _repeated_draws(node)
        elif node.op_type == "Multinomial":
            nodes += _likeliest(node)
        else:
            nodes.append(node)
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]


def _constant(name: str, contents: Any) -> onnx.NodeProto:
    return make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.asarray(contents)))


def _repeated_draws(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    attrs, [result] = attributes(node), node.output
    if node.op_type.startswith("RandomNormal"):
        draws = fixed_draws(True) * attrs.get("scale", 1) + attrs.get("mean", 0)
    else:
        draws = fixed_draws(False) * (attrs.get("high", 1) - attrs.get("low", 0)) + attrs.get("low", 0)
    shape, count, zero, one, period, places, turns, table, flat = (f"{result} {k}" for k in range(9))
    yield make_node("Shape", node.input, [shape]) if node.input else _constant(shape, np.int64(attrs["shape"]))
    yield _constant(table, draws.astype(onnx.helper.tensor_dtype_to_np_dtype(attrs.get("dtype", 1))))
    yield from map(_constant, (zero, one, period), np.array([0, 1, len(draws)], np.int64))
    yield make_node("ReduceProd", [shape], [count], keepdims=0)
    yield make_node("Range", [zero, count, one], [places])
    yield make_node("Mod", [places, period], [turns])
    yield make_node("Gather", [table, turns], [flat])
    yield make_node("Reshape", [flat, shape], [result])


def _likeliest(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    attrs, [result] = attributes(node), node.output
    first, repeats, repeated = (f"{result} {k}" for k in range(3))
    yield make_node("ArgMax", node.input, [first], axis=1)
    yield _constant(repeats, np.array([1, attrs.get("sample_size", 1)], np.int64))
    yield make_node("Tile", [first, repeats], [repeated])
    yield make_node("Cast", [repeated], [result], to=attrs.get("dtype", onnx.TensorProto.INT32))
