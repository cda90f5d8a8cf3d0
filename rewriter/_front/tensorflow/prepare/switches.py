"""Training switches: the scalars that turn off a regulariser on the way to the outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from rewriter._front.tensorflow import kinds
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.prepare.regularisers import Regularisers, batch_statistics, nearby_after, sums_the_batch
from rewriter._front.tensorflow.prepare.scalars import VIEWS, Trial, is_scalar, steered_by
from rewriter._front.tensorflow.translate.guards import MERGES, SWITCHES, Guards
from rewriter._ir.value import Array
from rewriter._ir.walk import reach


class _Setting(NamedTuple):
    """What the outputs pass through when a scalar has one value."""

    nodes: set[str]
    random: set[str]
    statistics: set[str]


def inference_values(
    graph: SourceGraph, found: Regularisers, outputs: Collection[Port], state_writes: Collection[str]
) -> dict[str, Array]:
    """For each training switch, the value that turns training off."""
    scalars = [node for node in graph.with_op(*roles.PLACEHOLDERS) if is_scalar(node)]
    if not scalars:
        return {}
    search = _Search(graph, found, outputs, state_writes)
    numbers = {node.name: search.number_that_turns_off(node) for node in scalars}
    return {
        name: np.full(graph[name].attrs.get("shape") or (), number, graph[name].attrs["dtype"])
        for name, number in numbers.items()
        if number is not None
    }


class _Search:
    def __init__(
        self, graph: SourceGraph, found: Regularisers, outputs: Collection[Port], state_writes: Collection[str]
    ) -> None:
        self._graph, self._found, self._outputs, self._writes = graph, found, outputs, state_writes
        self._guards = Guards(graph)
        self._statistics = batch_statistics(graph) | {node.name for node in graph if _is_subtracted_mean(graph, node)}

    def number_that_turns_off(self, scalar: Node) -> int | None:
        if not (self._found.dropouts or self._found.noises or self._statistics) or not self._only_steers(scalar):
            return None
        settings = [self._setting(Trial(self._graph, {scalar.name: number})) for number in (0, 1)]
        for number, (off, on) in enumerate((settings, settings[::-1])):
            if off.random <= on.random and off.statistics <= on.statistics:
                uses_stored = off.statistics < on.statistics and any(map(self._is_stored, off.nodes - on.nodes))
                if off.random < on.random or uses_stored:
                    return number
        return None

    def _only_steers(self, scalar: Node) -> bool:
        """A temperature or a length may guard a regulariser too, but it has another job."""
        graph, steered = self._graph, steered_by(self._graph, scalar.name)
        if any(dropout.threshold.port(graph).node in steered for dropout in self._found.dropouts):
            return True
        if scalar.attrs["dtype"].kind == "b":
            return True
        # Noise on a final result explores or samples. It regularises only where weights come after it.
        amplitudes = {
            factor
            for noise in self._found.noises
            for factor in noise.factors
            if factor.port(graph).node in steered and self._precedes_weights(noise.node)
        }
        needed = graph.upstream(port.node for port in self._outputs)
        for name in steered & needed:
            if graph[name].op.startswith(("Less", "Greater")) and not amplitudes:
                return False
            for user in (user for user in graph.users(name) if user.name in needed and user.name not in steered):
                for position in (k for k, port in enumerate(user.inputs) if port.node == name):
                    if not _is_predicate(user, position) and (user.name, position) not in amplitudes:
                        return False
        return True

    def _precedes_weights(self, name: str) -> bool:
        return any(self._graph[later].op.startswith(kinds.WITH_WEIGHTS) for later in self._graph.downstream([name]))

    def _is_stored(self, name: str) -> bool:
        node = self._graph[name]
        if node.op == "Const":
            array = array_of(node.attrs["value"], name)
            return array.ndim > 0 and array.dtype.kind == "f"
        return node.op.startswith("Var")

    def _setting(self, trial: Trial) -> _Setting:
        graph, direct = self._graph, self._needed(self._outputs, trial)
        nodes = direct | self._needed(map(Port, self._writes), trial)
        dropouts = [each.threshold.node for each in self._found.dropouts if each.kept(graph, trial) != 1]
        noises = [
            noise.node
            for noise in self._found.noises
            if all(trial.number(factor.port(graph)) != 0 for factor in noise.factors)
        ]
        return _Setting(direct, nodes.intersection([*dropouts, *noises]), direct & self._statistics)

    def _needed(self, roots: Iterable[Port], trial: Trial) -> set[str]:
        def runs(port: Port) -> bool:
            return not any(map(trial.skips, self._guards.of_port(port)))

        def operands(port: Port) -> list[Port]:
            node = self._graph[port.node]
            if node.op in MERGES:
                return list(filter(runs, node.inputs))
            if node.op in ("Select", "SelectV2") and (holds := trial.number(node.inputs[0])) is not None:
                return [node.inputs[1 if holds else 2]]
            return self._graph.operands(port)

        return {port.node for port in reach(filter(runs, roots), operands)}


def _is_predicate(node: Node, position: int) -> bool:
    return (node.op in SWITCHES and position == 1) or (node.op in ("Select", "SelectV2") and position == 0)


def _is_subtracted_mean(graph: SourceGraph, node: Node) -> bool:
    if node.op != "Mean" or not sums_the_batch(graph, node):
        return False
    copies = nearby_after(graph, node.name, VIEWS)
    return any(user.op == "Sub" and user.inputs[1].node == name for name in copies for user in graph.users(name))
