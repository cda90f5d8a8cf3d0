"""Names follow from structure, so that equal inputs give equal bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from rewriter._base.names import claimed
from rewriter._base.onnx_terms import RECURRENT_OPS

_WEIGHT_NAMES = {1: "W", 2: "R", 3: "B", 7: "P"}


def name_everything(graph: ir.Graph, given: Mapping[ir.Value, str]) -> None:
    names, taken, counts = dict(given), set(given.values()), Counter[str]()

    def choose(tensor: ir.Value | None, wish: str) -> None:
        if tensor is not None and tensor not in names and tensor.name != "":
            names[tensor] = claimed(wish, taken)

    for node in graph.all_nodes():
        counts[node.op_type] += 1
        node.name = f"{node.op_type}_{counts[node.op_type]}"
        roles = _WEIGHT_NAMES if node.op_type in RECURRENT_OPS else {}
        for position, tensor in enumerate(node.inputs):
            choose(tensor, f"{node.name}.{roles.get(position, f'in{position}')}")
        for position, tensor in enumerate(node.outputs):
            choose(tensor, f"{node.name}.out{position}")
        for attribute in (each for each in node.attributes.values() if each.type is ir.AttributeType.GRAPH):
            attribute.as_graph().name = attribute.name
            for position, tensor in enumerate(attribute.as_graph().inputs):
                choose(tensor, f"{node.name}.{attribute.name}.in{position}")
    weights = [tensor for tensor in names if tensor.is_initializer()]
    graph.initializers.clear()  # so that no new name meets an old one
    for tensor, name in names.items():
        tensor.name = name
    for tensor in weights:
        graph.register_initializer(tensor)


def keep_axis_names(graph: ir.Graph, wanted: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The inputs' free axes get the source's names, where no two then share one. Returns ours, by each new name."""
    renamed: dict[str, str] = {}
    for x in graph.inputs:
        for size, name in zip(x.shape or (), wanted.get(x.name or "", ())):
            if isinstance(size, ir.SymbolicDim) and size.value and name and name not in renamed.values():
                renamed.setdefault(size.value, name)
    ours = {str(size) for x in (*graph.inputs, *graph.outputs) for size in x.shape or ()}
    while clashing := [old for old, new in renamed.items() if new in ours and new not in renamed]:
        del renamed[clashing[0]]
    for x in (*graph.inputs, *graph.outputs):
        if x.shape and renamed:
            x.shape = ir.Shape([renamed.get(str(size), size) for size in x.shape])
    return {new: old for old, new in renamed.items() if new != old}
