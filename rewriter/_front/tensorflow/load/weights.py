"""Large constants are taken out of the saved graph, so that only one copy of each stays in memory."""

from __future__ import annotations

import math
from typing import Any

from rewriter._front.tensorflow.load.attributes import array_of, is_plain
from rewriter._ir.value import Array

_LARGE = 1 << 16  # elements


def without_weights(graph_def: Any) -> tuple[Any, dict[str, Array]]:
    """A copy of the graph in which the large constants of the top level are empty, and their values."""
    weights = {}
    for node in graph_def.node:
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            if (dims := tensor.tensor_shape.dim) and math.prod(dim.size for dim in dims) >= _LARGE and is_plain(tensor):
                array = array_of(tensor, node.name)
                if all(array.strides):
                    weights[node.name] = array
                    tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    # Protobuf frees a message's memory only as a whole.
    return type(graph_def).FromString(graph_def.SerializeToString()) if weights else graph_def, weights
