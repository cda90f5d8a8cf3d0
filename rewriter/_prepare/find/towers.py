"""A tower is one use of a model's weights. Of several, as for training and for inference, one is converted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import networkx as nx

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._ir.walk import reach
from rewriter._prepare.find.predictions import Predictions
from rewriter._prepare.find.training import Training
from rewriter._source import kinds
from rewriter._source.places import Port


def of_one_tower(
    training: Training, predictions: Predictions, found: Sequence[Port], decisions: list[Decision]
) -> list[Port]:
    towers, shared = _towers(training, predictions, found)
    every = towers
    for evidence, trait in _TRAITS.items():
        traits = [trait(training, tower) for tower in towers] if len(towers) > 1 else []
        if worse := [tower for tower, own in zip(towers, traits) if any(other < own for other in traits)]:
            towers = [tower for tower in towers if tower not in worse]
            rival = f"it uses the same weights as the outputs, but {evidence}"
            decisions.append(Decision(f"'{worse[0][0]}' is no output", rival, "--outputs"))
    if len(towers) > 1:
        raise UsageError(
            f"The graph uses its weights in {len(every)} separate parts, and does not show which one is for inference.",
            "Choose one.",
            [{"outputs": [*map(str, tower)]} for tower in towers],
        )
    if not towers:
        return list(found)
    inside = training.flow.before(towers[0])
    return sorted([*towers[0], *(port for port in shared if not inside.isdisjoint(_last_layers(training, port)))])


def _towers(training: Training, predictions: Predictions, found: Sequence[Port]) -> tuple[list[list[Port]], list[Port]]:
    """The results that have a rival, by tower, and the others. Rivals apply one inner layer by different nodes."""
    flow = training.flow
    feeding = flow.before(source for layer in training.layers for source in flow.sources(layer))
    inner = [layer for layer in training.layers if layer in feeding]
    nodes_of: dict[int, int] = defaultdict(int)  # by their weights
    for position, layer in enumerate(inner):
        weights = next(filter(training.is_weights, flow.sources(layer)))
        nodes_of[predictions.weights_behind(weights)] |= 1 << position
    behind = flow.spread({layer: 1 << position for position, layer in enumerate(inner)})
    groups: dict[int, list[Port]] = defaultdict(list)
    for port in found:
        groups[behind[flow.vertex(port)]].append(port)

    def are_rivals(first: int, second: int) -> bool:
        return any(first & nodes and second & nodes and not first & second & nodes for nodes in nodes_of.values())

    contested = [first for first in groups if any(are_rivals(first, second) for second in groups)]
    allies: nx.Graph[int] = nx.Graph((a, b) for a in contested for b in contested if a & b and not are_rivals(a, b))
    towers = [sorted(port for key in part for port in groups[key]) for part in nx.connected_components(allies)]
    return sorted(towers), [port for key, ports in groups.items() if key not in contested for port in ports]


def _last_layers(training: Training, port: Port) -> set[Port]:
    layers, flow = set(training.layers), training.flow
    return reach([flow.vertex(port)], lambda vertex: [] if vertex in layers else flow.sources(vertex)) & layers


def _truths_read(training: Training, tower: Sequence[Port]) -> set[object]:
    flow = training.flow
    truths = flow.before(port for each in training.comparisons for port in flow.sources(each) if training.is_data(port))
    return {*truths.intersection(training.inputs, flow.before(tower))}


def _is_trained(training: Training, tower: Sequence[Port]) -> set[object]:
    """A layer's gradient reads the layer's operand."""
    layers = (layer for port in tower for layer in _last_layers(training, port))
    operands = [port for layer in layers for port in training.flow.sources(layer) if not training.is_weights(port)]
    return {True for port in operands if port.node in training.differentiated}


def _draws(training: Training, tower: Sequence[Port]) -> set[object]:
    return {True for port in training.flow.before(tower) if training.flow.kind(port) == "RandomUniform"}


def _fetches(training: Training, tower: Sequence[Port]) -> set[object]:
    read = training.flow.before(tower).intersection(training.inputs)
    return {True for port in read if training.flow.kind(port) not in kinds.INPUTS}


# What speaks against a tower, if another has less of it. The strongest evidence comes first.
_TRAITS: dict[str, Callable[[Training, Sequence[Port]], set[object]]] = {
    "is fed the answers": _truths_read,
    "is the one that is trained": _is_trained,
    "has dropout": _draws,
    "is fed from a queue or an iterator": _fetches,
}
