"""What an unpruned graph predicts. Most tensors that nothing reads are debris there, and a prediction may be read."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence

from rewriter._front.tensorflow import kinds
from rewriter._front.tensorflow.find.training import ACTIVATIONS, Training
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.scalars import VIEWS
from rewriter._front.tensorflow.translate.guards import EXITS, MERGES
from rewriter._front.tensorflow.translate.results import result_count
from rewriter._ir.walk import reach

_CUTS = frozenset({"StridedSlice", "Slice", "Split", "SplitV", "Unpack", "Gather", "GatherV2", "GatherNd"})
_MOVES = (VIEWS - {*MERGES, "NextIteration"}) | {"Transpose"}
_JOINS = frozenset({"Pack", "ConcatV2", "Concat"})
_PLAIN = (kinds.ELEMENTWISE | kinds.REDUCTIONS | _MOVES | _CUTS | _JOINS | {"LogSoftmax"}) - ACTIVATIONS
# Between a prediction and a comparison, these belong to the loss or the metric.
_OF_A_LOSS = frozenset({
    "Log", "Log1p", "LogSoftmax", "Neg", "Minimum", "Maximum", "ClipByValue", "Round", "Cast", "Switch", "Enter",
    "Greater", "GreaterEqual", "Less", "LessEqual", "Gather", "GatherV2", "GatherNd", *_JOINS,
})  # fmt: skip
_KEEPS_ALL = kinds.ELEMENTWISE | _MOVES | _JOINS | {"Softmax", "LogSoftmax"}
_DECIDING = ("Round", "Floor", "Sign", "Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual")


class Predictions:
    def __init__(self, training: Training, unsaved: Collection[Port]) -> None:
        """`unsaved` holds the weights that the checkpoint lacks."""
        self._training, self._flow, self._guards = training, training.flow, training.guards
        self._weights = self._flow.spread({port: 1 << k for k, port in enumerate(training.weights)})
        self._unsaved = self._flow.after(unsaved)

    def weights_behind(self, port: Port) -> int:
        return self._weights[self._flow.vertex(port)]

    def among(self, sinks: Sequence[Port]) -> list[Port]:
        """The results that have passed the most weights, and the sinks that an Identity marks as wanted."""
        flow = self._flow
        sinks = [port for port in sinks if self._may_predict(port)]
        scored = self._scored() or ([] if sinks else self._read_by(self._training.scoring))
        found = list(dict.fromkeys([*sinks, *scored]))
        if self._training.is_training:
            found += self._scores(found)
        found = [port for port in found if flow.vertex(port) not in self._unsaved] or found
        sets = set(map(self.weights_behind, found))
        largest = {bits for bits in sets if not any(bits != other and bits & other == bits for other in sets)}
        deepest = [port for port in dict.fromkeys(found) if self.weights_behind(port) in largest]
        repeated = reach((source for port in deepest for source in self._kept_in(port)), self._kept_in)
        marked = [port for port in sinks if flow.op(port) == "Identity" and port in found]
        return sorted({*(port for port in deepest if flow.vertex(port) not in repeated or port in sinks), *marked})

    def _may_predict(self, port: Port) -> bool:
        vertex, training = self._flow.vertex(port), self._training
        is_computed = vertex in training.fed and vertex in training.learned and vertex not in training.scoring
        return is_computed and not self._guards.of_port(port)

    def _scored(self) -> list[Port]:
        summaries = self._flow.with_op({"HistogramSummary", "ImageSummary", "AudioSummaryV2"})
        judges = [port for port in self._training.comparisons if self._flow.op(port) != "EditDistance"]
        return self._read_by([*judges, *summaries]) if self._training.is_training else []

    def _read_by(self, judges: Iterable[Port]) -> list[Port]:
        flow, training = self._flow, self._training
        read = {port for judge in judges for port in flow.operands[judge] if flow.vertex(port) not in training.scoring}
        found = {self._extended(self._root(port)) for port in read if flow.vertex(port) in training.learned}
        return sorted(filter(self._may_predict, found))

    def _root(self, port: Port) -> Port:
        return self._roots.get(self._flow.vertex(port), port)

    @functools.cached_property
    def _roots(self) -> dict[Port, Port]:
        """The one learned tensor of which a tensor is a plain function, as a logarithm is of a probability."""
        flow, roots = self._flow, dict[Port, Port]()
        for port in flow.with_op(_PLAIN):
            learned = (operand for operand in flow.operands[port] if flow.vertex(operand) in self._training.learned)
            behind = {roots.get(flow.vertex(operand), operand) for operand in learned}
            if len(behind) == 1 and port in self._training.fed and flow.vertex(*behind) in self._training.fed:
                roots[port] = behind.pop()
        return roots

    def _extended(self, root: Port) -> Port:
        """A root with the reshaping and scaling that is all that happens to it, up to an Identity if there is one."""
        flow, path = self._flow, [root]
        while len(readers := self._readers(path[-1])) == 1 and self._continues(readers[0]):
            path.append(readers[0])
        marked = [port for port in path if flow.op(port) == "Identity"]
        return (marked or path)[-1]

    def _readers(self, port: Port) -> list[Port]:
        """Less those that only help a gradient."""
        flow, graph = self._flow, self._training.graph
        readers = [reader for reader in flow.readers[flow.vertex(port)] if port in flow.operands[reader]]
        readers = [reader for reader in readers if flow.readers[reader] or not graph.users(reader.node)] or readers
        return readers[1:] if len(readers) == 2 and self._is_leaky_relu(readers[1]) else readers

    def _is_leaky_relu(self, port: Port) -> bool:
        """As TensorFlow 1 writes it: maximum(alpha * x, x)."""
        sources = self._flow.sources(port)
        return self._flow.op(port) == "Maximum" and any(a in self._flow.sources(b) for a in sources for b in sources)

    def _continues(self, reader: Port) -> bool:
        flow = self._flow
        if self._is_leaky_relu(reader):
            return self._may_predict(reader)
        is_plain = flow.op(reader) in _PLAIN - _OF_A_LOSS and result_count(flow.graph[reader.node]) == 1
        adds_epsilon = any(flow.op(later) == "Log" for later in flow.readers[reader])
        return is_plain and not adds_epsilon and self._may_predict(reader) and reader in self._roots

    def _scores(self, found: Sequence[Port]) -> list[Port]:
        """The last softmax or sigmoid is a prediction too, and so are the scores of an argmax."""
        flow = self._flow
        last = flow.before(found) - self._training.inner
        wanted = [port for port in flow.with_op({"Softmax", "Sigmoid"}) if port in last and self._may_predict(port)]
        looping = flow.before(port for port in flow.with_op(EXITS) if port in last)
        scores = self._read_by(port for port in flow.with_op({"ArgMax"}) if port in last and self._may_predict(port))
        return [*(self._extended(port) for port in wanted if port not in looping), *scores]

    def _kept_in(self, port: Port) -> list[Port]:
        """The operands of which a tensor tells everything, so that they need not be outputs as well."""
        flow = self._flow
        return flow.sources(port) if flow.op(port) in _KEEPS_ALL and flow.op(port) not in _DECIDING else []
