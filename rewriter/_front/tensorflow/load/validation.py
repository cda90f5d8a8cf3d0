"""What the later stages take for granted about a node, checked once."""

from __future__ import annotations

import functools

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.load.attributes import ForeignType
from rewriter._front.tensorflow.load.graph import Node, SourceGraph, malformed

_INPUTS = {
    **dict.fromkeys(("Const", "Placeholder", "PlaceholderV2"), 0),
    **dict.fromkeys(("Identity", "Enter", "Exit", "NextIteration", "LoopCond", "PlaceholderWithDefault"), 1),
    **dict.fromkeys(("RefIdentity", "RefEnter", "RefExit", "RandomUniform", "Unpack"), 1),
    **dict.fromkeys(("Switch", "RefSwitch", "MatMul", "Transpose"), 2),
    **dict.fromkeys(("RestoreV2", "RestoreSlice"), 3),
    "Restore": 2,
}
_TYPED = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_COUNTS = frozenset({"num", "num_split", "num_partitions"})


def validate(graph: SourceGraph) -> None:
    for node in graph.where(_is_checked):
        if problem := _problem(node):
            raise malformed(f"the node '{node.name}' ({node.op}) {problem}")
    for node in graph.with_op("Const"):
        if not isinstance(tensor := node.attrs["value"], np.ndarray) and (dims := tensor.tensor_shape.dim):
            limits.check_constant([dim.size for dim in dims], 1, node.name)
    for node in (node for node in graph if not _COUNTS.isdisjoint(node.attrs)):
        for count in map(node.attrs.get, _COUNTS):
            if isinstance(count, int) and count > limits.RESULTS:
                raise LoadError(
                    f"The node '{node.name}' has {count:,} results; the limit is {limits.RESULTS:,}.",
                    "Export the model with fewer steps, or with a loop.",
                )


@functools.lru_cache(1024)
def _expectations(op: str) -> tuple[int | None, bool]:
    """How many inputs it has, and whether it declares a type."""
    return _INPUTS.get(op, variable_ops.operand_count(op)), op in _TYPED or variable_ops.is_variable(op)


def _is_checked(node: Node) -> bool:
    """`_problem` sees no other ops, so an op that it names must be in `_INPUTS` or here."""
    expected, is_typed = _expectations(node.op)
    return expected is not None or is_typed or node.op.endswith("Merge")


def _problem(node: Node) -> str | None:
    expected, is_typed = _expectations(node.op)
    if expected not in (None, len(node.inputs)) or (node.op.endswith("Merge") and not node.inputs):
        return f"has {len(node.inputs)} inputs"
    if node.op == "Const" and not hasattr(node.attrs.get("value"), "dtype"):
        return "has no value"
    if is_typed and not isinstance(node.attrs.get("dtype"), np.dtype | ForeignType):
        return "has no type"
    if is_typed and not isinstance(node.attrs.get("shape"), tuple | None):
        return "has no valid shape"
    if node.op == "Unpack" and not all(isinstance(node.attrs.get(key, 0), int) for key in ("num", "axis")):
        return "has no valid count"
    return None
