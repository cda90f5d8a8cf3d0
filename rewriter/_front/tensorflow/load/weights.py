"""Large constants are taken out of the saved graph, so that only one copy of each stays in memory."""

from __future__ import annotations

import math
from typing import Any

from rewriter._front.tensorflow.load.attributes import array_of, is_plain
from rewriter._ir.value import Array

_LARGE = 1 << 16  # elements
_WORTH_A_COPY = 1 << 22  # bytes


def without_weights(graph_def: Any) -> tuple[Any, dict[str, Array]]:
    """The graph with the large constants of its top level emptied, and their values."""
    weights = {}
    for node in graph_def.node:
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            if (dims := tensor.tensor_shape.dim) and math.prod(dim.size for dim in dims) >= _LARGE and is_plain(tensor):
                array = array_of(tensor, node.name)
                if all(array.strides):
                    weights[node.name] = array
                    tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    if sum(array.nbytes for array in weights.values()) >= _WORTH_A_COPY:
        graph_def = type(graph_def).FromString(graph_def.SerializeToString())  # protobuf frees only a whole message
    return graph_def, weights
