"""The outputs of a graph that does not name them."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._base.report import Decision
from rewriter._prepare.fetchers import find_fetchers
from rewriter._prepare.find.frozen_input import without_input
from rewriter._prepare.find.predictions import Predictions
from rewriter._prepare.find.scored import JOINS, MOVES
from rewriter._prepare.find.sinks import find_sinks, leftover_stacks
from rewriter._prepare.find.towers import of_one_tower
from rewriter._prepare.find.training import Training
from rewriter._prepare.variables import is_stored
from rewriter._source import kinds
from rewriter._source.graph import SourceGraph
from rewriter._source.model import SourceModel
from rewriter._source.places import Port

_NAMED = 4  # tensors in one sentence


def find_outputs(model: SourceModel, named: Collection[Port], decisions: list[Decision]) -> list[Port]:
    graph, fetchers = model.graph, find_fetchers(model.graph)
    saved = set(graph.saved).difference(model.inlined)
    sinks = find_sinks(graph, saved, {*fetchers, *(port.node for port in named)})
    if graph.with_kind(*kinds.TRAINING, *kinds.SAVING):  # pruning would have taken these out
        training = Training(graph, fetchers, named)
        unsaved = [port for port in training.weights if model.storage.lacks(port.node)]
        predictions = Predictions(training, unsaved)
        if found := predictions.among(sinks):
            found = of_one_tower(training, predictions, found, decisions)
            if not training.is_training:
                decisions += _inner_heads(graph, found)
                return found
            weights = predictions.weights_for_the_caller(found)
            decisions += _left_out(training, [*found, *weights])
            for port in predictions.abandoned:
                evidence = "its layer is neither read nor trained"
                decisions.append(Decision(f"'{port}' is no output", evidence, "--outputs"))
            for port in weights:
                evidence = "these weights are trained, and only the loss applies them"
                decisions.append(Decision(f"'{port}' is an output", evidence, "--outputs"))
            return [*found, *weights]
    if not sinks:
        raise without_input(graph)
    leftovers = leftover_stacks(graph, sinks)
    for port in leftovers:
        decisions.append(Decision(f"'{port}' is no output", "it is an unnamed stack of inner steps", "--outputs"))
    outputs = [port for port in sinks if port not in leftovers]
    decisions += _inner_heads(graph, outputs)
    return outputs


def _inner_heads(graph: SourceGraph, outputs: Collection[Port]) -> list[Decision]:
    """A softmax that goes into stored weights may be a prediction too. One that weighs data is attention."""
    heads = []
    for softmax in graph.with_kind("Softmax"):
        copies = graph.followed([softmax.name], lambda user: user.kind in MOVES | JOINS)
        products = [user for name in copies for user in graph.users(name) if user.kind == "MatMul"]
        operands = [graph[graph.origin(product.inputs[1]).node] for product in products]
        is_weighed = any(map(is_stored, operands))
        if is_weighed and copies.isdisjoint(port.node for port in outputs):
            heads.append(Port(softmax.name))
    if not heads:
        return []
    flag = f"--outputs {','.join(map(str, [*outputs, *heads[:_NAMED]]))}"
    return [Decision(f"The softmax {_listed(heads)} is no output", "it only feeds another layer", flag)]


def _left_out(training: Training, outputs: Collection[Port]) -> list[Decision]:
    flow = training.flow
    labels = _listed(flow.before(training.comparisons).intersection(training.labels))
    evidence = f"the rest is its loss, with {labels}" if labels else "the rest is its loss"
    decisions = [Decision("The outputs are what this training graph predicts", evidence, "--outputs")]
    trained = {port for port in flow.before(training.uses) if port.node in training.differentiated}
    if unused := _listed(trained.intersection(training.weights) - flow.before(outputs)):
        decisions.append(Decision(f"The outputs do not use the trained weights {unused}", kind="note"))
    return decisions


def _listed(ports: Collection[Port]) -> str:
    names = [f"'{port}'" for port in sorted(ports)]
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
