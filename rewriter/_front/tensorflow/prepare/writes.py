"""Which writes belong to inference. A write to a variable that the outputs read does, unless evidence says not."""

from __future__ import annotations

import enum
import functools
from collections.abc import Collection, Sequence

from rewriter._front.tensorflow import kinds, variable_ops
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.prepare.regularisers import batch_statistics
from rewriter._front.tensorflow.prepare.scalars import ARITHMETIC, VIEWS, passed_on
from rewriter._front.tensorflow.prepare.variables import Variable
from rewriter._front.tensorflow.translate.guards import MERGES, Guards
from rewriter._ir.walk import reach


class Reason(enum.StrEnum):
    """Why a write is left out."""

    RESETS = "initialises or resets"
    RESTORES = "restores"
    TRAINS = "trains"
    SEPARATE = "belongs to another call"
    UNREAD = "changes nothing that the outputs read"


class Writes:
    """`named` holds the inputs that the user or a signature gave, if any. `averaging` holds writes known to train."""

    def __init__(
        self,
        model: Model,
        variables: Sequence[Variable],
        outputs: Collection[Port],
        named: Collection[str],
        averaging: Collection[str] = (),
    ) -> None:
        self._model, self._graph, self._named = model, model.graph, named
        self._variable = {node.name: variable for variable in variables for node in variable.nodes}
        self._target = {write.name: variable for variable in variables for write in variable.writes}
        self._sources: dict[str, set[str]] = {}
        self.state: set[str] = set()
        self.apart: set[str] = set()  # the state writes that no output waits for
        self.left_out = {name: Reason.TRAINS for name in averaging if name in self._target}
        if self._target:
            self._sort(outputs)

    def _sort(self, outputs: Collection[Port]) -> None:
        graph = self._graph
        awaited = graph.upstream(port.node for port in outputs)
        self._inputs = {name for name in awaited if graph[name].op in roles.PLACEHOLDERS} | set(self._named)
        apart = [graph[name] for name in self._target if name not in awaited]
        self.left_out |= self._learning(apart)
        for evidence in (self._of_other_calls, self._restoring_copies, self._constants):
            self.left_out |= evidence([write for write in apart if write.name not in self.left_out])
        self.state = self._read_by(outputs)
        self.apart = self.state - awaited
        self.left_out |= dict.fromkeys(self._target.keys() - self.state - self.left_out.keys(), Reason.UNREAD)
        for name in graph.upstream(self.apart) & self.left_out.keys():  # TensorFlow runs whatever a write waits for
            if not self.state.isdisjoint(write.name for write in self._target[name].writes):
                self.state.add(name)
                del self.left_out[name]

    def _read_by(self, outputs: Collection[Port]) -> set[str]:
        """The writes that can change an output, in this call or in a later one."""

        def operands(port: Port) -> list[Port]:
            variable = self._variable.get(port.node)
            if variable is None:
                return self._graph.operands(port)
            writes = [write.name for write in variable.writes if write.name not in self.left_out]
            return [*map(Port, writes), *(branch.predicate for name in writes for branch in self._guards.of_node(name))]

        return {port.node for port in reach(outputs, operands)} & self._target.keys()

    @functools.cached_property
    def _guards(self) -> Guards:
        return Guards(self._graph)

    def _upstream(self, write: Node) -> set[str]:
        """The nodes whose values decide what is written."""
        graph = self._graph

        def is_zero(port: Port) -> bool:
            node = graph[graph.origin(port).node]
            return node.op == "Const" and not array_of(node.attrs["value"], node.name).any()

        def operands(port: Port) -> list[Port]:
            node = graph[port.node]
            measures = node.op in kinds.SHAPE_ONLY or variable_ops.reads_shape(node.op)
            ignores_values = measures or (node.op == "Mul" and any(map(is_zero, node.inputs)))
            return [] if ignores_values or node.op in roles.PLACEHOLDERS else graph.operands(port)

        if write.name not in self._sources:
            roots = write.inputs[1:] if variable_ops.overwrites(write.op) else write.inputs
            predicates = [branch.predicate for branch in self._guards.of_node(write.name)]
            self._sources[write.name] = {port.node for port in reach([*roots, *predicates], operands)}
        return self._sources[write.name]

    def _copied(self, write: Node) -> Node:
        """What a write stores, if it stores that unchanged."""
        port = write.inputs[-1]
        while (op := self._graph[port.node].op) not in MERGES and (op in VIEWS or variable_ops.reads_whole(op)):
            port = passed_on(self._graph, port)[0]
        return self._graph[port.node] if variable_ops.overwrites(write.op) else write

    def _learning(self, writes: Sequence[Node]) -> dict[str, Reason]:
        graph = self._graph
        labels = [n.name for n in graph.with_op("Placeholder") if n.name not in self._inputs]
        with_labels = graph.downstream(labels, controls=False)
        # A weight's gradient is a product with a transposed activation, and needs labels.
        gradients = [n.name for n in graph if roles.trains(n) or (n.name in with_labels and n.attrs.get("transpose_a"))]
        learned = graph.downstream(gradients, controls=False)
        weights = {self._target[name].name for name in learned & self._target.keys()}
        averages = [write.name for write in writes if write.name in self.moving_averages]
        training = graph.downstream([*gradients, *averages])
        restoring = graph.downstream(node.name for node in graph.where(roles.saves_or_restores))
        found = {}
        for write in writes:
            if write.name in restoring:
                found[write.name] = Reason.RESTORES
            elif write.name in training:
                found[write.name] = Reason.TRAINS
            elif self._target[write.name].name in weights or self._follows(write, weights):
                is_constant = not any(map(self._varies, self._upstream(write)))
                found[write.name] = Reason.RESETS if is_constant else Reason.TRAINS
        return found

    def _varies(self, name: str) -> bool:
        return name in self._variable or self._graph[name].op in roles.PLACEHOLDERS

    def _follows(self, write: Node, weights: Collection[str]) -> bool:
        """A running average or a copy of trained weights, as a target network is."""
        nodes = [self._graph[name] for name in self._upstream(write)] if weights else []
        plain = (*VIEWS, *ARITHMETIC, "Const")
        is_blend = all(
            node.op in plain or variable_ops.reads_whole(node.op) or node.name in self._variable for node in nodes
        )
        return is_blend and any(node.name in weights for node in nodes)

    @functools.cached_property
    def moving_averages(self) -> dict[str, set[str]]:
        """Each with its batch statistics. A running mean alone is state; it trains if a tower normalises by those."""
        graph = self._graph
        statistics = batch_statistics(graph) if self._target else set()

        def operands(port: Port) -> list[Port]:
            return passed_on(graph, port) if graph[port.node].op in VIEWS | ARITHMETIC else []

        found = {}
        for name, variable in self._target.items() if statistics else ():
            ports = reach(graph[name].inputs[1:], operands)
            averaged = {port.node for port in ports if port.number or not graph[port.node].op.startswith("Fused")}
            is_from_data = any(graph[port.node].op.startswith(("MatMul", "BatchMatMul")) for port in ports)
            if is_from_data or averaged.isdisjoint(statistics):
                continue
            if not variable_ops.overwrites(graph[name].op) or variable.name in self._upstream(graph[name]):
                found[name] = averaged & statistics
        return found

    def _of_other_calls(self, writes: Sequence[Node]) -> dict[str, Reason]:
        """Setters, and the work of other signatures. A write may also just delay an input that no output reads."""
        graph = self._graph
        elsewhere = graph.upstream(port.node for port in self._model.other_signatures)
        foreign = {
            write.name
            for write in writes
            for name in graph.upstream([write.name])
            if graph[name].op == "Placeholder" and name not in self._inputs
        }
        own = self._target.keys() - self.left_out.keys() - foreign - elsewhere
        updated = {self._target[name].name for name in own if any(map(self._varies, self._upstream(graph[name])))}
        found = {}
        for write in writes:
            is_setter = self._copied(write).op == "Placeholder" and bool(self._inputs or updated)
            is_extra = bool(self._named) or is_setter or self._target[write.name].name in updated
            if write.name in elsewhere or (write.name in foreign and is_extra):
                found[write.name] = Reason.SEPARATE
        return found

    def _restoring_copies(self, writes: Sequence[Node]) -> dict[str, Reason]:
        """Another variable is copied over one that has an update of its own."""

        def is_update(write: Node) -> bool:
            is_copy = self._copied(write).name in self._variable
            return write.name not in self.left_out and not is_copy and any(map(self._varies, self._upstream(write)))

        copies = [write for write in writes if self._copied(write).name in self._variable]
        return {write.name: Reason.RESTORES for write in copies if any(map(is_update, self._target[write.name].writes))}

    def _constants(self, writes: Sequence[Node]) -> dict[str, Reason]:
        """The writes whose value comes neither from an input nor from a state."""
        found = {
            write.name: Reason.RESETS
            for write in writes
            if any(variable_ops.asks_if_initialised(self._graph[name].op) for name in self._upstream(write))
        }

        def changes(name: str) -> bool:
            if name in self._variable:
                return any(w.name not in self.left_out and w.name not in found for w in self._variable[name].writes)
            return self._graph[name].op in roles.PLACEHOLDERS

        while settled := [w.name for w in writes if w.name not in found and not any(map(changes, self._upstream(w)))]:
            found |= dict.fromkeys(settled, Reason.RESETS)
        return found
