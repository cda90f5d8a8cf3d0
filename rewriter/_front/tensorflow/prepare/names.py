"""Which tensor a name that the user gives stands for."""

from __future__ import annotations

import difflib
from collections.abc import Mapping

from rewriter._base.errors import UsageError
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.translate.results import result_count


def resolve_input(name: str, model: Model, flag: str) -> tuple[str, Port]:
    """The name that a tensor gets in the ONNX model, and the tensor."""
    return _resolve(name, model, model.inputs, flag)


def resolve_output(name: str, model: Model, flag: str) -> tuple[str, Port]:
    return _resolve(name, model, model.outputs, flag)


def find_tensor(name: str, model: Model, signature: Mapping[str, Port]) -> Port | None:
    """By its name in the signature, in the graph or in tf2onnx."""
    port = Port.parse(name)
    if name in signature:
        return signature[name]
    if port in model.aliases.ends:  # before the graph's names, since a variable may be called x too
        return model.aliases.ends[port]
    if port.node in model.graph:
        return port
    if port.node in signature and not port.number:
        return signature[port.node]
    inner = Port(model.aliases.scope + port.node, port.number)
    return inner if inner.node in model.graph else None


def _resolve(name: str, model: Model, signature: Mapping[str, Port], flag: str) -> tuple[str, Port]:
    graph = model.graph
    if name in signature:
        return name, signature[name]
    port = find_tensor(name, model, signature)
    if port is None:
        close = difflib.get_close_matches(Port.parse(name).node, [*signature, *list(graph.nodes)[:20_000]], 3)
        hint = (
            f"Did you mean {' or '.join(map(repr, close))}?" if close else "'rewriter inspect' lists the likely ones."
        )
        raise UsageError(f"{flag} names '{name}', which is not in the graph.", hint)
    if port.number and port.number >= result_count(graph[port.node]):
        raise UsageError(f"{flag} names '{name}', but that node has no result {port.number}.", "Check the port.")
    return next((key for key, known in signature.items() if known == port), str(port)), port
