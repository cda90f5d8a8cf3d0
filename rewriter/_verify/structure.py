"""What the check needs to know of an ONNX graph, whichever converter wrote it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from rewriter._base.onnx_terms import RECURRENT_OPS, all_nodes
from rewriter._base.report import TensorInfo

_LOOPS = ("Scan", "Loop")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum")
_MEASURES = ("Shape", "Size")


class WeightedNode(NamedTuple):
    """A recurrent node, or a loop or a branch that holds a layer."""

    node: onnx.NodeProto
    weights: list[str]


class PoolNode(NamedTuple):
    operand: str
    least: list[int]  # the sizes, from the third axis on, below which its window does not fit


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def reads(node: onnx.NodeProto) -> list[str]:
    """Its operands, and all that its bodies read."""
    return list(dict.fromkeys(name for inner in all_nodes([node]) for name in inner.input if name))


def computed_from(nodes: Sequence[onnx.NodeProto], inputs: Collection[str]) -> set[str]:
    """The tensors that depend on the elements of these, and not only on their sizes."""
    found = set(inputs)
    for node in nodes:
        if node.op_type not in _MEASURES and not found.isdisjoint(reads(node)):
            found.update(name for name in node.output if name)
    return found


def weighted_nodes(nodes: Sequence[onnx.NodeProto], stored: Mapping[str, TensorInfo]) -> list[WeightedNode]:
    found = []
    for node in nodes:
        inside = list(all_nodes([node]))
        weights = []
        for inner in (inner for inner in inside if inner.op_type in RECURRENT_OPS):
            may_not_use_r = inner is not node and not any(inner.input[5:6])  # in a loop, it may take one step from zero
            weights += inner.input[1:2] if may_not_use_r else inner.input[1:3]
        if any(inner.op_type in _LOOPS for inner in inside):
            weights += [name for inner in inside if inner.op_type in _PRODUCTS for name in inner.input[:2]]
        weights = [name for name in dict.fromkeys(weights) if name in stored and "float" in str(stored[name].dtype)]
        if weights:
            found.append(WeightedNode(node, weights))
    return found


def pools(nodes: Sequence[onnx.NodeProto]) -> list[PoolNode]:
    found = []
    for node in (node for node in nodes if node.op_type in ("MaxPool", "AveragePool")):
        attrs = attributes(node)
        window = attrs["kernel_shape"]
        margins = attrs.get("pads", [0] * 2 * len(window))
        if not attrs.get("auto_pad", b"").startswith(b"SAME"):
            least = [n - margins[k] - margins[k + len(window)] for k, n in enumerate(window)]
            found.append(PoolNode(node.input[0], least))
    return found
