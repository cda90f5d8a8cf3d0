"""Which tensor a name that the user gives stands for."""

from __future__ import annotations

import difflib
from collections.abc import Mapping

from rewriter._base.errors import UsageError
from rewriter._source.model import SourceModel
from rewriter._source.places import Port


def resolve_input(name: str, model: SourceModel, flag: str) -> tuple[str, Port]:
    """The name that a tensor gets in the ONNX model, and the tensor."""
    return _resolve(name, model, model.inputs, flag)


def resolve_output(name: str, model: SourceModel, flag: str) -> tuple[str, Port]:
    return _resolve(name, model, model.outputs, flag)


def _resolve(name: str, model: SourceModel, signature: Mapping[str, Port], flag: str) -> tuple[str, Port]:
    graph = model.graph
    if name in signature:
        return name, signature[name]
    port = model.find(name, signature)
    if port is None:
        close = difflib.get_close_matches(Port.parse(name).node, [*signature, *list(graph.nodes)[:20_000]], 3)
        names = " or ".join(map(repr, close))
        hint = f"Did you mean {names}?" if close else "'rewriter inspect' lists the likely ones."
        raise UsageError(f"{flag} names '{name}', which is not in the graph.", hint)
    if port.number and port.number >= graph[port.node].result_count:
        raise UsageError(f"{flag} names '{name}', but that node has no result {port.number}.", "Check the port.")
    return next((key for key, known in signature.items() if known == port), str(port)), port
