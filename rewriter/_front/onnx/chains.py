"""Recurrent nodes of which one starts from another's final state."""

from __future__ import annotations

import onnx

from rewriter._base.onnx_terms import RECURRENT_OPS

_MOVES = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_INITIAL_H = 5


def chained_layers(graph: onnx.GraphProto) -> set[str]:
    """Each by the name of its first result."""
    chained: set[str] = set()
    layers_behind: dict[str, set[str]] = {}
    for node in graph.node:
        if node.op_type in RECURRENT_OPS:
            own = {next(filter(None, node.output), "")}
            if len(node.input) > _INITIAL_H and (earlier := layers_behind.get(node.input[_INITIAL_H])):
                chained |= own | earlier
            layers_behind |= {name: own for name in node.output if name}
        elif node.op_type in _MOVES:
            data = node.input if node.op_type == "Concat" else node.input[:1]
            behind = {x for name in data for x in layers_behind.get(name, ())}
            layers_behind |= dict.fromkeys(node.output, behind)
    return chained
