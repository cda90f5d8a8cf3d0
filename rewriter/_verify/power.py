"""The check's own power: each layer gets a fault, which must show on some input that was compared."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence

from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._base.workers.worker import WorkerError
from rewriter._verify.candidate import Candidate, Session
from rewriter._verify.draws import Feed
from rewriter._verify.judge import Finding, Observation, findings
from rewriter._verify.structure import WeightedNode, computed_from


def needs(model: Candidate) -> list[str]:
    """The tensors that the session must yield."""
    return [name for layer in model.layers for name in (*layer.weights, *_own(layer), *_sequence(layer))]


def _own(layer: WeightedNode) -> list[str]:
    return [name for name in layer.node.output if name]


def _sequence(layer: WeightedNode) -> list[str]:
    return layer.node.input[:1] if layer.node.op_type in RECURRENT_OPS else []


class Power:
    """A layer is proved once each of its weights has changed its own results, and one has changed a compared one."""

    def __init__(self, model: Candidate, session: Session, exposed: Collection[str]) -> None:
        """`exposed` holds the state inputs that are constants in the source."""
        self._model, self._session, self._varying = model, session, model.inputs.keys() - exposed
        self._silent = {k: set(layer.weights) for k, layer in enumerate(model.layers)}
        self._hidden = set(self._silent)
        self.telling: list[Feed] = []  # on each, a fault has reached a result that was compared

    def unproved(self) -> list[WeightedNode]:
        return [layer for k, layer in enumerate(self._model.layers) if self._silent[k] or k in self._hidden]

    def try_on(self, feeds: Sequence[Feed], compared: Mapping[str, Finding]) -> None:
        """`compared` holds the tensors that agreed with the source's, by their names in the model."""
        for feed in feeds:
            if not self.unproved():
                return
            with contextlib.suppress(WorkerError):  # a fault may well make an index wrong
                self._try(feed, compared)

    def _try(self, feed: Feed, compared: Mapping[str, Finding]) -> None:
        unproved = self.unproved()
        inner = [name for layer in unproved for name in (*_own(layer), *_sequence(layer))]
        right = self._session.call(feed, [*compared, *inner])
        for k, layer in enumerate(self._model.layers):
            if layer in unproved and _sequence(layer) and len(right[layer.node.input[0]]) == 1:
                self._silent[k] -= self._unused_in_one_step(layer)
            for weights in layer.weights:
                if weights not in self._silent[k] and k not in self._hidden:
                    continue
                wrong = self._session.call(feed, [*compared, *_own(layer)], faulty=weights)
                found = findings(Observation(name, wrong[name], right[name]) for name in wrong)
                if any(found[name].fails for name in _own(layer)):
                    self._silent[k].discard(weights)
                for name, finding in compared.items():
                    found[name].drift = finding.drift
                    if found[name].fails and k in self._hidden:
                        self._hidden.discard(k)
                        self.telling.append(feed)

    def _unused_in_one_step(self, layer: WeightedNode) -> set[str]:
        """From a constant state, the recurrent weights are no more than a bias, and from zero nothing."""
        data = computed_from(self._model.nodes, self._varying)
        return set(layer.node.input[2:3]) if data.isdisjoint(layer.node.input[5:6]) else set()
