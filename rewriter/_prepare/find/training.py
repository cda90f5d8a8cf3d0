"""The parts of a training graph: the backward pass, the layers, the labels, and the ops that score a prediction."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from rewriter._prepare.flow import Flow
from rewriter._prepare.regularisers import batch_statistics, find_regularisers, sums_the_batch
from rewriter._prepare.scalars import leaves
from rewriter._prepare.variables import may_mutate
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port

ACTIVATIONS = frozenset({"Softmax", "Sigmoid", "Tanh", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu"})
_NOT_LINEAR = ACTIVATIONS | {"Loss", "Log", "Log1p", "Exp"}
_TAKE_A_GRADIENT = ("Identity", "Reshape", "Tile", "BroadcastTo", "Mul", "Div", "DivNoNan", "Neg", "Sum")
_DISTANCES = ("Square", "Abs", "Pow", "L2Loss")
_DIFFERENCES = ("SquaredDifference", "Equal", "NotEqual")
_GATHERS = ("Gather", "GatherNd")
_QUOTIENTS = ("Div", "DivNoNan")


def backward_pass(graph: SourceGraph) -> set[str]:
    """The gradients, the optimiser, and all that waits for them."""
    known = [node.name for node in graph.with_kind(*kinds.TRAINING)]
    if not known:
        return set()
    # Differentiation starts from a tensor of ones, and all that follows is linear in it.
    forward = graph.upstream((node.name for node in graph.with_kind(*_NOT_LINEAR)), controls=False)
    used = graph.upstream([*known, *(node.name for node in graph.where(may_mutate) if node.inputs)], controls=False)
    seeds = [name for name in used - forward if _is_one(graph, graph[name]) and _scales(graph, name)]
    return graph.downstream([*known, *seeds])


def _is_one(graph: SourceGraph, node: Node) -> bool:
    if node.kind == "Fill" and len(node.inputs) == 2:
        node = graph[node.inputs[1].node]
    is_float = node.attrs.get("dtype") in ("float16", "float32", "float64")
    return node.kind == "Constant" and is_float and node.array.shape == () and bool(node.array == 1)


def _scales(graph: SourceGraph, name: str) -> bool:
    """A gradient is the first operand of what passes it on, or an operand of a gradient op."""
    others = [user for user in graph.users(name) if user.kind not in kinds.TRAINING]
    return all(user.kind in _TAKE_A_GRADIENT and user.inputs[0].node == name for user in others)


class Training:
    """`named` holds the inputs that the user gave, which are never labels."""

    def __init__(self, graph: SourceGraph, fetchers: Collection[str], named: Collection[Port]) -> None:
        self.graph, self._named = graph, named
        self.backward = backward_pass(graph)
        self.differentiated = graph.upstream(self.backward, controls=False)
        saving = graph.downstream(node.name for node in graph.with_kind(*kinds.SAVING))
        starts = {*fetchers, *(port.node for port in named)}
        self.flow = flow = Flow(graph, starts, self.backward | saving)
        read = [port for port in flow.readers if port.node in starts or flow.kind(port) in kinds.INPUTS]
        self.inputs = [port for port in read if port in named or not self._is_setting(port)]
        self.weights = [port for port in flow.order if _holds_weights(graph[port.node]) and port not in named]
        self.fed, self.learned = flow.after(self.inputs), flow.after(self.weights)
        self.uses = [port for port in flow.order if port in self.fed and any(map(self.is_weights, flow.sources(port)))]
        products = [port for port in self.uses if flow.kind(port) in kinds.WITH_WEIGHTS]
        self.layers = [port for port in products if not self._weighs_labels(port, products)]
        self.inner = flow.before(self.layers)
        self.is_training = bool(self.backward or (self.weights and flow.with_kind({"Loss"})))

    def _weighs_labels(self, product: Port, products: Collection[Port]) -> bool:
        """As in a CRF's score of the true path: weights on data that also picks among learned scores, and no more."""
        flow = self.flow
        data = [source for source in flow.sources(product) if self.is_data(source)]
        if not data:
            return False
        after_inputs = flow.after(flow.before(data).intersection(self.inputs))
        if any(flow.kind(port) in ACTIVATIONS or port in products for port in after_inputs - {product}):
            return False
        picks = (flow.sources(port) for port in after_inputs if flow.kind(port) == "Mul")
        return any(any(map(self.is_data, pair)) and not after_inputs.issuperset(pair) for pair in picks)

    def _is_setting(self, port: Port) -> bool:
        node = self.graph[port.node]
        return node.name in self._rates or (node.kind == "InputWithDefault" and node.attrs.get("shape") == ())

    @functools.cached_property
    def _rates(self) -> set[str]:
        thresholds = (each.threshold.port(self.graph) for each in find_regularisers(self.graph).dropouts)
        return {node.name for port in thresholds for node in leaves(self.graph, port) or ()}

    def is_weights(self, port: Port) -> bool:
        return port in self.learned and port not in self.fed

    def is_data(self, port: Port) -> bool:
        """It comes from the inputs, and no weight has touched it."""
        return port in self.fed and port not in self.learned

    @functools.cached_property
    def labels(self) -> list[Port]:
        """The inputs that pass through no layer, and that training reads or a prediction is compared with."""
        flow = self.flow
        compared = flow.before(flow.with_kind({"Loss", "Sub", "EditDistance", *_DIFFERENCES}))
        scored = [port for port in self.inputs if port.node in self.differentiated or port in compared]
        unread = [port for port in flow.with_kind({"Softmax", "Sigmoid"}) if not self.graph.users(port.node)]
        predicting = flow.before([*unread, *flow.with_kind({"GreedyDecoder"})])
        predicting |= {*self.inner, *self._named, *_side_inputs(flow, self.learned, self.inner)}
        return [port for port in scored if port not in predicting]

    @functools.cached_property
    def comparisons(self) -> list[Port]:
        """The ops in which a prediction meets the truth."""
        flow, truths = self.flow, self.flow.after(self.labels)
        found = []
        for port in (port for port in flow.order if port in self.learned and port not in self.inner):
            data = [source for source in flow.sources(port) if self.is_data(source)]
            if flow.kind(port) == "Loss" or not truths.isdisjoint(data) or (data and self._is_a_distance(port)):
                found.append(port)
        return found

    def _is_a_distance(self, port: Port) -> bool:
        """An autoencoder's truth is its own input."""
        flow = self.flow
        if flow.kind(port) == "Sub":
            return any(flow.kind(reader) in _DISTANCES for reader in flow.readers[port])
        if flow.kind(port) == "Mul":
            return any(flow.kind(source) in ("Log", "LogSoftmax") for source in flow.sources(port))
        return flow.kind(port) in _DIFFERENCES

    @functools.cached_property
    def scoring(self) -> set[Port]:
        """Losses and metrics. A beam search, which ONNX lacks, serves only those in a training graph."""
        flow, graph = self.flow, self.graph
        if not self.is_training:
            return set()
        predicting = flow.before([*self.comparisons, *flow.with_kind({*ACTIVATIONS, "ArgMax"})]) | self.inner
        sums = {port for port in flow.order if port not in predicting and sums_the_batch(graph, graph[port.node])}
        statistics = batch_statistics(graph)
        totals = [port for port in sums if port in self.fed and port.node not in statistics]
        searches = flow.with_kind({"BeamSearch"})
        return flow.after([*self.labels, *self.comparisons, *totals, *searches, *self._normalisers()])

    def _normalisers(self) -> list[Port]:
        """Trained steps that follow all layers and hold none are a loss, as the forward algorithm of a CRF is."""
        flow = self.flow
        loops = {body.gate for layer in self.layers for body in flow.node(layer).place}
        found: list[Port] = []
        by_weights = defaultdict(list)
        for port in (port for port in self.uses if port not in self.inner and port.node in self.differentiated):
            if any(body.is_loop and body.gate not in loops for body in flow.node(port).place):
                found.append(port)
            weights = flow.before(filter(self.is_weights, flow.sources(port))).intersection(self.weights)
            by_weights[frozenset(weights)].append(port)
        for uses in (uses for uses in by_weights.values() if len(uses) > 1):  # the same steps, unrolled
            logarithms = flow.after(uses).intersection(flow.with_kind({"Log"}))
            found += uses if not flow.after(logarithms).isdisjoint(uses) else []
        return found


def _holds_weights(node: Node) -> bool:
    dtype = node.attrs.get("dtype")
    return variable_ops.is_variable(node.op) and isinstance(dtype, np.dtype) and dtype.kind == "f"


def _side_inputs(flow: Flow, learned: Collection[Port], inner: Collection[Port]) -> set[Port]:
    """What goes into a prediction before that is scored, and is never the truth that it is scored against.

    An input that meets a learned tensor after the last layer is a label, or part of the prediction.
    In `cross_entropy(labels, logits + mask)` that is the mask. An action that picks one of the scores is a truth.
    """
    logits = [flow.sources(port)[0] for port in flow.with_kind({"Loss", "Softmax", "LogSoftmax"})]
    before_logits = flow.before(logits)
    predictions, truths = list(logits), []
    for port in flow.order:
        if port not in learned or port in inner:
            continue
        own = [source for source in flow.sources(port) if source in learned]
        data = [source for source in flow.sources(port) if source not in learned]
        is_an_error = flow.kind(port) == "Sub" and port not in before_logits and bool(data)
        if flow.kind(port) == "Loss":
            truths += flow.sources(port)[1:]
        elif flow.kind(port) in _DIFFERENCES or _is_an_entropy(flow, port) or is_an_error:
            predictions += own
            truths += data
        elif flow.kind(port) in _GATHERS or _picks_by_a_product(flow, port):
            predictions += own if data else []
            truths += data
    truths += flow.with_kind({"OneHot"})
    return flow.before(predictions) - flow.before(truths)


def _is_an_entropy(flow: Flow, port: Port) -> bool:
    """truth * log(p), or the product in max(x, 0) - x * truth + log1p(exp(-|x|))."""
    if flow.kind(port) != "Mul":
        return False
    if any(flow.kind(source) in ("Log", "LogSoftmax") for source in flow.sources(port)):
        return True
    sums = [total for reader in flow.readers[port] if flow.kind(reader) == "Sub" for total in flow.readers[reader]]
    return any(flow.kind(term) == "Log1p" for total in sums for term in flow.sources(total))


def _picks_by_a_product(flow: Flow, port: Port) -> bool:
    """sum(scores * one_hot). Where the sum is divided, it is a masked mean."""
    sums = flow.readers[port]
    if flow.kind(port) != "Mul" or any(flow.kind(reader) != "Sum" for reader in sums):
        return False
    return not any(flow.kind(reader) in _QUOTIENTS for total in sums for reader in flow.readers[total])
