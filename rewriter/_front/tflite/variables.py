"""The two kinds of state in a file: variable tensors of fused ops, and resource variables."""

from __future__ import annotations

from typing import Any, NamedTuple

from rewriter._front.tflite.reading import text
from rewriter._front.tflite.schema import op_name


class Resource(NamedTuple):
    options: Any  # of a VAR_HANDLE op that names it
    example: Any  # a tensor that is read from it or written to it


def resource_key(options: Any) -> str:
    return "/".join(filter(None, (text(options.container), text(options.sharedName))))


def handles(model: Any, graph: Any) -> dict[int, Any]:
    """The options of the op that makes each, by its tensor."""
    return {op.outputs[0]: op.builtinOptions for op in graph.operators if op_name(model, op) == "VAR_HANDLE"}


def resources(model: Any) -> dict[str, Resource]:
    found: dict[str, Resource] = {}
    for graph in model.subgraphs:
        made = handles(model, graph)
        for operator in graph.operators:
            if op_name(model, operator) in ("READ_VARIABLE", "ASSIGN_VARIABLE") and operator.inputs[0] in made:
                options, example = made[operator.inputs[0]], graph.tensors[(operator.inputs + operator.outputs)[1]]
                found.setdefault(resource_key(options), Resource(options, example))
    return found
