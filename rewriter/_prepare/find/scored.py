"""From a tensor that a loss or a metric reads, to the prediction in it."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from rewriter._ir.walk import reach
from rewriter._prepare.find.training import ACTIVATIONS, Training
from rewriter._source import kinds
from rewriter._source.places import Port

CUTS = frozenset({"StridedSlice", "Slice", "Split", "SplitBySizes", "Unstack", "Gather", "GatherNd"})
MOVES = kinds.VIEWS.difference(kinds.JOINTS) | {"Transpose"}
JOINS = frozenset({"Stack", "Concat"})
DECIDING = frozenset({"Round", "Floor", "Sign", "Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual"})
_PLAIN = (kinds.ELEMENTWISE | kinds.REDUCTIONS | MOVES | CUTS | JOINS | {"LogSoftmax"}) - ACTIVATIONS
_CLIPS = frozenset({"Minimum", "Maximum", "Clip"})
_OF_A_LOSS = DECIDING | JOINS | {"Log", "Log1p", "LogSoftmax", "Neg", "Cast", "Gather", "GatherNd"}
# Before a logarithm or in a divisor, these belong to the loss too: log(1 - p + epsilon), 2 * spread ** 2.
_OF_A_LIKELIHOOD = _CLIPS | {"Add", "Sub", "Mul", "Square", "Sqrt", "Pow"}
_DIFFERENCES = ("Sub", "SquaredDifference")
_MOST_PARTS = 4  # a tensor that is split into more is split into steps


class Scored:
    """Where a prediction ends and its loss begins is often open, as with a clip. Then both tensors are given."""

    def __init__(self, training: Training) -> None:
        self._training, self._flow = training, training.flow

    def may_predict(self, port: Port) -> bool:
        vertex, training = self._flow.vertex(port), self._training
        is_computed = vertex in training.fed and vertex in training.learned and vertex not in training.scoring
        return is_computed and not self._flow.node(port).place and self._flow.kind(port) not in kinds.CHORES

    def by_the_loss(self) -> list[Port]:
        flow, training = self._flow, self._training
        judges = [port for port in training.comparisons if flow.kind(port) != "EditDistance"]
        summaries = flow.with_kind({"TensorSummary"})
        found = self.read_by([*judges, *summaries])
        for judge in flow.after(judges):
            op = flow.kind(judge)
            for position, port in enumerate(flow.operands[judge]):
                if flow.vertex(port) in training.scoring or flow.vertex(port) not in training.learned:
                    continue
                if judge not in judges or op not in ("Loss", *_DIFFERENCES):
                    found += self._heads_in(port)
                if self.may_predict(port) and (judge in judges or (op == "Div" and position == 1)):
                    found.append(self._as_compared(port, judge not in judges, may_be_a_logarithm=op in _DIFFERENCES))
                    found += self._before_a_logarithm(found[-1])
        return sorted(set(filter(self.may_predict, found)))

    def _before_a_logarithm(self, port: Port) -> list[Port]:
        """Where the loss compares logarithms, either they or their operand is the prediction."""
        if self._flow.kind(port) not in ("Log", "Log1p"):
            return []
        return [self._as_compared(self._flow.operands[port][0], False, may_be_a_logarithm=False)]

    def _heads_in(self, port: Port) -> list[Port]:
        """A likelihood may combine its parameters, such as a mean and a dispersion, before a label meets them."""
        flow, training = self._flow, self._training

        def parts(root: Port) -> list[Port]:
            learned = [x for x in flow.operands[flow.vertex(root)] if flow.vertex(x) in training.learned]
            is_arithmetic = flow.kind(root) in _PLAIN & kinds.ELEMENTWISE and all(map(self.may_predict, learned))
            return [*map(self.root, learned)] if is_arithmetic else []

        return [self.extended(root) for root in reach([self.root(port)], parts) if not parts(root)]

    def read_by(self, judges: Iterable[Port]) -> list[Port]:
        """Each as early as it is whole."""
        flow, training = self._flow, self._training
        read = {port for judge in judges for port in flow.operands[judge] if flow.vertex(port) not in training.scoring}
        found = {self.extended(self.root(port)) for port in read if flow.vertex(port) in training.learned}
        return sorted(filter(self.may_predict, found))

    def _as_compared(self, port: Port, is_in_a_likelihood: bool, may_be_a_logarithm: bool) -> Port:
        """The latest tensor before this one that the loss has not yet touched for certain."""
        flow, root = self._flow, self.root(port)
        while port != root:
            op = flow.kind(port)
            if may_be_a_logarithm and op in ("Log", "Log1p", "LogSoftmax", "Neg"):
                return port
            is_in_a_likelihood |= op == "Log"
            if is_in_a_likelihood and flow.kind(root) in ("Softmax", "Sigmoid") and not self._adds_data(port, root):
                break
            is_reused = len(self._readers(port)) > 1
            is_taken_off = op in _OF_A_LOSS or op in MOVES - {"Identity"} or self._is_a_step(port)
            if not is_taken_off and not (is_in_a_likelihood and op in _OF_A_LIKELIHOOD and not is_reused):
                return self.extended(root) if port in self._path_from(root) else port
            port = next(x for x in flow.operands[flow.vertex(port)] if flow.vertex(x) in self._training.learned)
        return self.extended(root)

    def _is_a_step(self, port: Port) -> bool:
        return self._flow.graph[port.node].result_count > _MOST_PARTS

    def _adds_data(self, port: Port, root: Port) -> bool:
        """Whether an input, such as a mask, joins in between the two."""
        flow = self._flow
        between = flow.before([port]) & flow.after([root]) - {flow.vertex(root)}
        return any(self._training.is_data(source) for each in between for source in flow.sources(each))

    def root(self, port: Port) -> Port:
        return self._roots.get(self._flow.vertex(port), port)

    @functools.cached_property
    def _roots(self) -> dict[Port, Port]:
        """The one learned tensor of which a tensor is a plain function, as a logarithm is of a probability."""
        flow, roots = self._flow, dict[Port, Port]()
        for port in flow.with_kind(_PLAIN):
            learned = (operand for operand in flow.operands[port] if flow.vertex(operand) in self._training.learned)
            behind = {roots.get(flow.vertex(operand), operand) for operand in learned}
            if len(behind) == 1 and port in self._training.fed and flow.vertex(*behind) in self._training.fed:
                roots[port] = behind.pop()
        return roots

    def extended(self, root: Port) -> Port:
        """A root with the reshaping and scaling that is all that happens to it, up to an Identity if there is one."""
        path = self._path_from(root)
        marked = [port for port in path if self._flow.kind(port) == "Identity"]
        return (marked or path)[-1]

    def _path_from(self, root: Port) -> list[Port]:
        path = [root]
        while len(readers := self._readers(path[-1])) == 1 and self._continues(readers[0]):
            path.append(readers[0])
        return path

    def _readers(self, port: Port) -> list[Port]:
        """Less those that only help a gradient."""
        flow, graph = self._flow, self._training.graph
        readers = [reader for reader in flow.readers[flow.vertex(port)] if port in flow.operands[reader]]
        readers = [reader for reader in readers if flow.readers[reader] or not graph.users(reader.node)] or readers
        return readers[1:] if len(readers) == 2 and self._is_leaky_relu(readers[1]) else readers

    def _is_leaky_relu(self, port: Port) -> bool:
        """As it is often written: maximum(alpha * x, x)."""
        sources = self._flow.sources(port)
        return self._flow.kind(port) == "Maximum" and any(a in self._flow.sources(b) for a in sources for b in sources)

    def _continues(self, reader: Port) -> bool:
        flow = self._flow
        if self._is_leaky_relu(reader):
            return self.may_predict(reader)
        is_plain = flow.kind(reader) in _PLAIN - _OF_A_LOSS - _CLIPS and flow.graph[reader.node].result_count == 1
        is_sum = flow.kind(reader) in ("Add", "Sub")
        adds_epsilon = is_sum and {flow.kind(later) for later in self._readers(reader)} == {"Log"}
        return is_plain and not adds_epsilon and self.may_predict(reader) and reader in self._roots
