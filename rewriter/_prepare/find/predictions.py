"""What an unpruned graph predicts. Most tensors that nothing reads are debris there, and a prediction may be read."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable, Sequence

from rewriter._ir.walk import reach
from rewriter._prepare.find.scored import CUTS, DECIDING, JOINS, MOVES, Scored
from rewriter._prepare.find.training import Training
from rewriter._source import kinds, variable_ops
from rewriter._source.places import Port

_SHARES = ("Softmax", "Sigmoid")
_ASKED_FOR = ("Identity", "ArgMax", "TopK", "Multinomial", "LogSoftmax", *_SHARES)
_RESTATES = MOVES | JOINS | {"LogSoftmax", *_SHARES}
_HOLDS = (kinds.ELEMENTWISE | _RESTATES) - DECIDING
_REARRANGES = MOVES | CUTS | JOINS | {*kinds.JOINTS, "Where", "Reverse", "ReverseSequence"}


class Predictions:
    def __init__(self, training: Training, unsaved: Collection[Port]) -> None:
        """`unsaved` holds the weights that the checkpoint lacks."""
        self._training, self._flow, self._scored = training, training.flow, Scored(training)
        self._weights = self._flow.spread({port: 1 << k for k, port in enumerate(training.weights)})
        self._unsaved = self._flow.after(unsaved)
        self.abandoned: list[Port] = []

    def weights_behind(self, port: Port) -> int:
        return self._weights[self._flow.vertex(port)]

    def among(self, sinks: Sequence[Port]) -> list[Port]:
        """Whatever may be a prediction: what a loss scores, the last shares, and the sinks that are no debris."""
        flow, training = self._flow, self._training
        sinks = [port for port in sinks if self._scored.may_predict(port)]
        scored = self._scored.by_the_loss() if training.is_training else []
        if not scored and not sinks:
            scored = self._scored.read_by(training.scoring)
        saved = [port for port in scored if flow.vertex(port) not in self._unsaved]
        self.abandoned = [port for port in sinks if saved and self._is_abandoned(port, saved)]
        sinks = [port for port in sinks if port not in self.abandoned]
        shares = self._shares([*sinks, *scored], scored) if training.is_training else []
        found = {*sinks, *scored, *shares}
        found = {port for port in found if flow.vertex(port) not in self._unsaved} or found
        found -= self._debris(found, set(sinks).difference(scored))
        restated = self._behind(found, _RESTATES)
        held = self._behind(found, _HOLDS)
        repeated = {port for port in found if flow.vertex(port) in (restated if port in scored else held)}
        return sorted(found - repeated.difference(sinks))

    def _is_abandoned(self, sink: Port, scored: Sequence[Port]) -> bool:
        """Whether it ends a layer that is neither read nor trained."""
        training = self._training
        if self._flow.kind(sink) in _ASKED_FOR or not training.backward:
            return False
        own = self.weights_behind(sink) & ~functools.reduce(operator.or_, map(self.weights_behind, scored))
        weights = [port for k, port in enumerate(training.weights) if own >> k & 1]
        return bool(weights) and not any(port.node in training.differentiated for port in weights)

    def _debris(self, found: Collection[Port], sinks: Collection[Port]) -> set[Port]:
        """The sinks that only rearrange what a deeper result goes on from, such as a layer's unused sequence."""
        flow = self._flow
        sets = set(map(self.weights_behind, found))
        smaller = {bits for bits in sets for other in sets if bits != other and bits & other == bits}
        passed = flow.before(port for port in found if self.weights_behind(port) not in smaller)
        dropped_out = flow.after(flow.with_kind({"RandomUniform"}))

        def rearranges(port: Port) -> bool:
            op = flow.kind(port)
            is_masked = not dropped_out.isdisjoint([port, *flow.readers[port]])
            is_dropout = is_masked and op in ("Mul", "Div")
            return op in _REARRANGES or op in kinds.LISTS or is_dropout

        def parts(port: Port) -> list[Port]:
            if port in passed or not rearranges(port):
                return []
            return [source for source in flow.sources(port) if source in self._training.learned]

        def computes(port: Port) -> bool:
            return port not in passed and not rearranges(port) and flow.kind(port) != "Last"

        shallow = [sink for sink in sinks if self.weights_behind(sink) in smaller and flow.kind(sink) != "Identity"]
        return {sink for sink in shallow if not any(map(computes, reach([flow.vertex(sink)], parts)))}

    def _shares(self, found: Sequence[Port], scored: Sequence[Port]) -> list[Port]:
        """A last softmax or sigmoid is a prediction too, as are those of scored logits and the scores of an argmax."""
        flow, training = self._flow, self._training
        last = flow.before(found) - training.inner
        looping = flow.before(port for port in flow.with_kind({"Last"}) if port in last)
        roots = set(map(self._scored.root, scored))
        wanted = []
        for port in filter(self._scored.may_predict, flow.with_kind(_SHARES)):
            is_inside = port in training.inner or port in looping
            is_last = not is_inside and (port in last or flow.kind(port) == "Softmax")
            is_of_logits = self._scored.root(flow.operands[port][0]) in roots
            if (is_last or is_of_logits) and not self._only_helps_a_gradient(port):
                wanted.append(self._scored.extended(port))
        choices = [port for port in flow.with_kind({"ArgMax"}) if port in last and self._scored.may_predict(port)]
        return [*wanted, *self._scored.read_by(choices)]

    def _only_helps_a_gradient(self, port: Port) -> bool:
        return bool(self._training.graph.users(port.node)) and not self._flow.readers[port]

    def _behind(self, ports: Iterable[Port], through: Collection[str]) -> set[Port]:
        """The operands of which these tensors tell enough, so that they need not be outputs as well."""
        flow = self._flow

        def operands(port: Port) -> list[Port]:
            is_scaled = flow.kind(port) in ("Mul", "Div") and any(flow.kind(r) in _SHARES for r in flow.readers[port])
            return flow.sources(port) if flow.kind(port) in through or is_scaled else []

        return reach((source for port in ports for source in operands(port)), operands)

    def weights_for_the_caller(self, outputs: Collection[Port]) -> list[Port]:
        """Trained weights that only the loss applies, and as no layer: a CRF's transitions, which a decoder needs."""
        flow, training = self._flow, self._training

        def applied_by(uses: Iterable[Port]) -> set[Port]:
            return flow.before(port for use in uses for port in flow.sources(use) if training.is_weights(port))

        of_the_loss = applied_by(training.scoring.intersection(training.uses))
        of_the_loss -= applied_by(training.layers) | flow.before(outputs) | self._unsaved
        trained = [port for port in training.weights if port in of_the_loss and port.node in training.differentiated]
        return [read for port in trained for read in self._reads(port)[:1]]

    def _reads(self, weights: Port) -> list[Port]:
        flow = self._flow
        reads = [port for port in flow.readers[weights] if not self._flow.node(port).place]
        if variable_ops.is_reference(flow.node(weights).op):
            return [port for port in reads if flow.kind(port) == "Identity"]
        return [port for port in reads if variable_ops.reads_whole(flow.node(port).op)]
