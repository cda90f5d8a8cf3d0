"""Training switches: the scalars that turn off a regulariser on the way to the outputs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._prepare.regularisers import Noise, Regularisers, batch_statistics, nearby_after
from rewriter._prepare.scalars import Trial, is_scalar, steered_by
from rewriter._prepare.writes import Writes
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port


class _Setting(NamedTuple):
    """What the outputs pass through when a scalar has one value."""

    nodes: set[str]
    dropouts: set[str]
    noises: set[Noise]
    statistics: set[str]

    def is_within(self, other: _Setting) -> bool:
        return self.dropouts <= other.dropouts and self.noises <= other.noises and self.statistics <= other.statistics


def inference_values(
    graph: SourceGraph, found: Regularisers, outputs: Collection[Port], writes: Writes
) -> dict[str, Array]:
    """For each training switch, the value that turns training off."""
    scalars = [node for node in graph.with_kind(*kinds.INPUTS) if is_scalar(node)]
    if not scalars:
        return {}
    search = _SwitchSearch(graph, found, outputs, writes)
    values = {}
    for node in scalars:
        if (number := search.number_that_turns_off(node)) is not None:
            values[node.name] = np.full(node.attrs.get("shape") or (), number, node.attrs["dtype"])
    return values


class _SwitchSearch:
    def __init__(self, graph: SourceGraph, found: Regularisers, outputs: Collection[Port], writes: Writes) -> None:
        self._graph, self._found, self._outputs, self._writes = graph, found, outputs, writes
        self._statistics = batch_statistics(graph)

    def number_that_turns_off(self, scalar: Node) -> int | None:
        if not (self._found.dropouts or self._found.noises or self._statistics) or not self._only_steers(scalar):
            return None
        settings = [self._setting(Trial(self._graph, {scalar.name: number})) for number in (0, 1)]
        for number, (off, on) in enumerate((settings, settings[::-1])):
            if not off.is_within(on):
                continue
            if off.dropouts < on.dropouts or self._is_batch_normalisation(off, on):
                return number
            # Noise may be there to sample, so the graph itself must say that it is off unless asked for.
            noises = on.noises - off.noises
            if noises and self._default(scalar) == number and all(map(self._regularises, noises)):
                return number
        return None

    def _only_steers(self, scalar: Node) -> bool:
        """A temperature or a length may guard a regulariser too, but it has another job."""
        graph, steered = self._graph, steered_by(self._graph, scalar.name)
        if any(dropout.threshold.port(graph).node in steered for dropout in self._found.dropouts):
            return True
        if scalar.attrs["dtype"].kind == "b":
            return True
        needed = graph.upstream(port.node for port in self._outputs)
        for name in steered & needed:
            if graph[name].kind.startswith(("Less", "Greater")):
                return False
            for user in (user for user in graph.users(name) if user.name in needed and user.name not in steered):
                for position in (k for k, port in enumerate(user.inputs) if port.node == name):
                    if user.kind not in ("Condition", "Where") or position != 0:  # it is no predicate
                        return False
        return True

    def _default(self, scalar: Node) -> Any:
        return Trial(self._graph, {}).number(scalar.inputs[0]) if scalar.inputs else None

    def _regularises(self, noise: Noise) -> bool:
        later = map(self._graph.__getitem__, self._graph.downstream([noise.node]))
        return not noise.is_scaled_by_data and any(node.kind in kinds.WITH_WEIGHTS for node in later)

    def _is_batch_normalisation(self, off: _Setting, on: _Setting) -> bool:
        """A flag may also choose between an utterance's own statistics and stored ones. Neither of those trains.

        So it takes more: the fused op, a moving average of the statistics, or a learned scale or offset after them.
        """
        graph, statistics = self._graph, on.statistics - off.statistics
        if not statistics or not any(map(self._is_stored, off.nodes - on.nodes)):
            return False
        if any(graph[name].kind == "BatchNorm" for name in statistics):
            return True
        if not all(map(statistics.isdisjoint, self._writes.moving_averages.values())):
            return True

        def operands(name: str) -> list[str]:
            is_plain = graph[name].kind in kinds.VIEWS | kinds.ELEMENTWISE or variable_ops.reads_whole(graph[name].op)
            return [port.node for port in graph.passed_on(Port(name)) if port.node in on.nodes] if is_plain else []

        after = [later for name in statistics for later in nearby_after(graph, name, kinds.VIEWS | kinds.ELEMENTWISE)]
        return any(map(self._is_stored, reach(on.nodes.intersection(after), operands)))

    def _is_stored(self, name: str) -> bool:
        node = self._graph[name]
        if node.kind == "Constant":
            array = node.array
            return array.ndim > 0 and array.dtype.kind == "f"
        return variable_ops.is_variable(node.op)

    def _setting(self, trial: Trial) -> _Setting:
        graph, direct = self._graph, trial.needed_for(self._outputs)
        nodes = direct | trial.needed_for(map(Port, self._writes.state))
        dropouts = [each.threshold.node for each in self._found.dropouts if each.kept(graph, trial) != 1]
        dropouts += [noise.node for noise in self._found.noises if noise.is_a_mask]
        noises = {noise for noise in self._found.noises if noise.node in nodes}
        noises = {noise for noise in noises if all(trial.number(x.port(graph)) != 0 for x in noise.factors)}
        return _Setting(direct, nodes.intersection(dropouts), noises, direct & self._statistics)
