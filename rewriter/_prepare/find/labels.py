"""An input that meets a learned tensor after the last layer: a label, or part of the prediction as a mask is."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._prepare.flow import Flow
from rewriter._source.places import Port

_DIFFERENCES = ("SquaredDifference", "Equal", "NotEqual")
_GATHERS = ("Gather", "GatherNd")
_QUOTIENTS = ("Div", "DivNoNan")


def side_inputs(flow: Flow, learned: Collection[Port], inner: Collection[Port]) -> set[Port]:
    """What goes into a prediction before that is scored, and is never the truth that it is scored against.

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
