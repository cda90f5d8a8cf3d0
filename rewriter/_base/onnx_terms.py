"""What readers, the emitter and the check all know of ONNX. It imports nothing of ONNX's, which is slow."""

from collections.abc import Iterable, Iterator
from typing import Any

DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
RECURRENT_OPS = tuple(DEFAULT_ACTIVATIONS)


def _bodies_of(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from (attribute.g,) if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """These NodeProtos, each followed by those in its bodies."""
    for node in nodes:
        yield node
        for body in _bodies_of(node):
            yield from all_nodes(body.node)


def graphs_in(graph: Any) -> Iterator[Any]:
    """A GraphProto, and the bodies within it."""
    yield graph
    for node in graph.node:
        for body in _bodies_of(node):
            yield from graphs_in(body)
