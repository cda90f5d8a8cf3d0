"""What the later stages take for granted about a node, checked once."""

from __future__ import annotations

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import ForeignType, Node, SourceGraph, malformed

_OPERANDS = {
    **dict.fromkeys(("Constant", "Input"), 0),
    **dict.fromkeys(("Identity", "InputWithDefault", "Unstack", *kinds.GATES), 1),
    **dict.fromkeys(("MatMul", "BatchMatMul", "Transpose", "Carried", "Last"), 2),
    **dict.fromkeys(("Choose", "Where"), 3),
}


def validate(graph: SourceGraph) -> None:
    for node in graph.where(lambda node: _operand_count(node) is not None or _is_typed(node)):
        if problem := _problem(node):
            raise malformed(f"the node '{node.name}' ({node.label}) {problem}")
    for node in graph.with_kind("Unstack", "Split", "SplitBySizes", "DynamicPartition"):
        keywords = node.keywords
        if not all(isinstance(keywords.get(key, 0), int) for key in ("count", "axis")):
            raise malformed(f"the node '{node.name}' ({node.label}) has no valid count")
        if keywords.get("count", 0) > limits.RESULTS:
            raise LoadError(
                f"The node '{node.name}' has {keywords['count']:,} results; the limit is {limits.RESULTS:,}.",
                "Export the model with fewer steps, or with a loop.",
            )


def _operand_count(node: Node) -> int | None:
    return _OPERANDS[node.kind] if node.kind in _OPERANDS else variable_ops.operand_count(node.op)


def _is_typed(node: Node) -> bool:
    return node.kind in kinds.INPUTS or variable_ops.is_variable(node.op)


def _problem(node: Node) -> str | None:
    has_its_own_rule = node.op in node.table.rules and node.kind in ("BatchMatMul", "Transpose")
    if _operand_count(node) not in (None, len(node.inputs)) and not has_its_own_rule:
        return f"has {len(node.inputs)} inputs"
    if node.kind == "Constant":
        return "has no value" if node.attrs.get("value") is None else None
    if _is_typed(node) and not isinstance(node.attrs.get("dtype"), np.dtype | ForeignType):
        return "has no type"
    if _is_typed(node) and not isinstance(node.attrs.get("shape"), tuple | None):
        return "has no valid shape"
    return None
