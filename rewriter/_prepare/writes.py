"""Which writes belong to inference. A write to a variable that the outputs read does, unless evidence says not."""

from __future__ import annotations

import enum
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from rewriter._base.report import Decision
from rewriter._ir.walk import reach
from rewriter._prepare.latches import latching_writes
from rewriter._prepare.regularisers import batch_statistics
from rewriter._prepare.scalars import Trial
from rewriter._prepare.variables import SourceVariable, is_stored
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node
from rewriter._source.model import SourceModel
from rewriter._source.places import Port

_PLAIN_VIEWS = kinds.VIEWS.difference(kinds.JOINTS)
_MOVES = kinds.VIEWS | {"Concat", "Stack"}


class Reason(enum.StrEnum):
    """Why a write is left out."""

    RESETS = "initialises or resets"
    RESTORES = "restores"
    TRAINS = "trains"
    SEPARATE = "belongs to another call"
    UNREAD = "changes nothing that the outputs read"


def decisions_on(left_out: Mapping[str, Reason]) -> list[Decision]:
    decisions = []
    for reason in Reason:
        if names := tuple(sorted(name for name in left_out if left_out[name] is reason)):
            what = f"{len(names):,} writes, each of which {reason}" if names[1:] else f"1 write, which {reason}"
            decisions.append(Decision(what, kind="left out", nodes=names))
    return decisions


class Writes:
    """`named` holds the inputs that the user or a signature gave, if any.
    Once the switches are pinned, `averages` holds the moving averages that were found before.
    """

    def __init__(
        self,
        model: SourceModel,
        variables: Sequence[SourceVariable],
        outputs: Collection[Port],
        named: Collection[str],
        averages: Mapping[str, set[str]] | None = None,
    ) -> None:
        self._model, self._graph, self._named = model, model.graph, named
        self._variable = {node.name: variable for variable in variables for node in variable.nodes}
        self._target = {write.name: variable for variable in variables for write in variable.writes}
        self.state: set[str] = set()
        self.apart: set[str] = set()  # the state writes that no output waits for
        self.latches: set[str] = set()
        self.left_out: dict[str, Reason] = {}
        self._outputs, self._averages = outputs, averages
        if self._target:
            self._sort()

    def _sort(self) -> None:
        graph = self._graph
        awaited = graph.upstream(port.node for port in self._outputs)
        self._inputs = {name for name in awaited if graph[name].kind in kinds.INPUTS} | set(self._named)
        for name, statistics in (self._averages or {}).items():
            if name in self._target and not any(node in graph for node in statistics):
                self.left_out[name] = Reason.TRAINS
        apart = [graph[name] for name in self._target if name not in awaited]
        if apart:  # each kind of evidence takes passes over the graph
            self.left_out |= self._learning(apart)
            apart = self._without_closing_writes(apart)
            for evidence in (self._of_other_calls, self._restoring_copies, self._constants):
                self.left_out |= evidence([write for write in apart if write.name not in self.left_out])
        self.state = self._read_by(self._outputs)
        self.apart = self.state - awaited
        self.left_out |= dict.fromkeys(self._target.keys() - self.state - self.left_out.keys(), Reason.UNREAD)
        states = {self._target[name].name for name in self.state}
        for name in graph.upstream(self.apart) & self.left_out.keys():  # whatever a write waits for runs too
            if self._target[name].name in states:
                self.state.add(name)
                del self.left_out[name]

    def _without_closing_writes(self, writes: Sequence[Node]) -> list[Node]:
        """A write that waits for an output ends the call, whatever it stores. No setter or reset would wait."""
        graph = self._graph
        closing = graph.downstream(port.node for port in self._outputs if port.node not in self._inputs)
        closing -= graph.upstream(port.node for port in self._model.other_signatures)
        return [write for write in writes if write.name not in closing]

    def _training_averages(self) -> Collection[str]:
        """One whose batch statistics the outputs still read is the model's own."""
        if self._averages is None:
            return self.moving_averages
        read = Trial(self._graph, {}).needed_for(self._outputs) if self._averages else set()
        return [name for name, statistics in self._averages.items() if read.isdisjoint(statistics)]

    def _read_by(self, outputs: Collection[Port]) -> set[str]:
        """The writes that can change an output, in this call or in a later one."""

        def operands(port: Port) -> list[Port]:
            variable = self._variable.get(port.node)
            if variable is None:
                return self._graph.operands(port)
            writes = [write.name for write in variable.writes if write.name not in self.left_out]
            return [*map(Port, writes), *(gate for name in writes for gate in self._graph[name].gates)]

        return {port.node for port in reach(outputs, operands)} & self._target.keys()

    def _decided_by(self, test: Callable[[str], object]) -> set[str]:
        """The writes whose value depends on that of a node that passes the test."""
        readers, writes = self._flow
        reached = reach([port for port in readers if test(port.node)], readers.__getitem__)
        return {name for port in reached for name in writes.get(port, ())}

    @functools.cached_property
    def _flow(self) -> tuple[dict[Port, list[Port]], dict[Port, list[str]]]:
        """For each tensor that decides what is written: the next such tensors, and the writes that take it."""
        writes = defaultdict(list)
        for write in map(self._graph.__getitem__, self._target):
            operands = write.inputs[1:] if variable_ops.overwrites(write.op) else write.inputs
            for port in (*operands, *write.gates):
                writes[port].append(write.name)
        readers: dict[Port, list[Port]] = {port: [] for port in reach(writes, self._deciding)}
        for port in readers:
            for operand in self._deciding(port):
                readers[operand].append(port)
        return readers, writes

    def _deciding(self, port: Port) -> list[Port]:
        """The operands whose values decide this one."""
        node = self._graph[port.node]
        measures = node.kind in kinds.SHAPE_ONLY or variable_ops.reads_shape(node.op)
        ignores_values = measures or (node.kind == "Mul" and any(map(self._is_zero, node.inputs)))
        return [] if ignores_values or node.kind in kinds.INPUTS else self._graph.operands(port)

    def _is_zero(self, port: Port) -> bool:
        node = self._graph[self._graph.origin(port).node]
        return node.kind == "Constant" and not node.array.any()

    def _copied(self, write: Node) -> Node:
        """What a write stores, if it stores that unchanged."""
        port = write.inputs[-1]
        while (node := self._graph[port.node]).kind in _PLAIN_VIEWS or variable_ops.reads_whole(node.op):
            port = self._graph.passed_on(port)[0]
        return self._graph[port.node] if variable_ops.overwrites(write.op) else write

    def _learning(self, writes: Sequence[Node]) -> dict[str, Reason]:
        graph = self._graph
        labels = [n.name for n in graph.with_kind("Input") if n.name not in self._inputs]
        with_labels = graph.downstream(labels, controls=False)
        gradients = [n.name for n in graph.with_kind(*kinds.TRAINING)]
        # A weight's gradient is a product with a transposed activation, and needs labels.
        gradients += [name for name in with_labels if graph[name].attrs.get("transpose_a")]
        learned = graph.downstream(gradients, controls=False)
        weights = {self._target[name].name for name in learned & self._target.keys()}
        averages = {write.name for write in writes}.intersection(self._training_averages())
        training = graph.downstream([*gradients, *averages])
        restoring = graph.downstream(node.name for node in graph.with_kind(*kinds.SAVING))
        following = self._following(weights)
        found = {}
        for write in writes:
            if write.name in restoring:
                found[write.name] = Reason.RESTORES
            elif write.name in training:
                found[write.name] = Reason.TRAINS
            elif self._target[write.name].name in weights or write.name in following:
                found[write.name] = Reason.TRAINS if write.name in self._varying else Reason.RESETS
        return found

    @functools.cached_property
    def _varying(self) -> set[str]:
        """The writes whose value comes from an input or a variable."""
        return self._decided_by(lambda name: name in self._variable or self._graph[name].kind in kinds.INPUTS)

    def _following(self, weights: Collection[str]) -> set[str]:
        """The running averages and the copies of trained weights, as a target network has them."""

        def computes(name: str) -> bool:
            node = self._graph[name]
            return node.kind not in kinds.VIEWS and node.kind not in kinds.ELEMENTWISE and not is_stored(node)

        return self._decided_by(weights.__contains__) - self._decided_by(computes) if weights else set()

    @functools.cached_property
    def moving_averages(self) -> dict[str, set[str]]:
        """Each with its batch statistics. A running mean alone is state; it trains if a tower normalises by those."""
        graph = self._graph
        statistics = batch_statistics(graph) if self._target else set()

        def operands(port: Port) -> list[Port]:
            return graph.passed_on(port) if graph[port.node].kind in kinds.VIEWS | kinds.ELEMENTWISE else []

        found = {}
        for name, variable in self._target.items() if statistics else ():
            ports = reach(graph[name].inputs[1:], operands)
            averaged = {port.node for port in ports if port.number or graph[port.node].kind != "BatchNorm"}
            is_from_data = any(graph[port.node].kind in ("MatMul", "BatchMatMul") for port in ports)
            if is_from_data or averaged.isdisjoint(statistics):
                continue
            if not variable_ops.overwrites(graph[name].op) or name in self._decided_by(variable.name.__eq__):
                found[name] = averaged & statistics
        return found

    def _of_other_calls(self, writes: Sequence[Node]) -> dict[str, Reason]:
        """Setters, and the work of other signatures. A write may also just delay an input that no output reads."""
        graph = self._graph
        elsewhere = graph.upstream(port.node for port in self._model.other_signatures)
        other_inputs = [node.name for node in graph.with_kind("Input") if node.name not in self._inputs]
        foreign = graph.downstream(other_inputs).intersection(write.name for write in writes)
        own = self._target.keys() - self.left_out.keys() - foreign - elsewhere
        updated = {self._target[name].name for name in own & self._varying}
        found = {}
        for write in writes:
            variable = self._target[write.name]
            is_setter = self._copied(write).kind == "Input" and bool(self._inputs or updated)
            is_extra = variable.name in updated or (is_setter and not self._is_data_of_a_layer(variable))
            if write.name in elsewhere or (write.name in foreign and is_extra):
                found[write.name] = Reason.SEPARATE
        return found

    def _is_data_of_a_layer(self, variable: SourceVariable) -> bool:
        """As the previous action is. Any other variable that only a placeholder sets is a weight or a setting."""
        graph = self._graph

        is_a_bias = len(variable.nodes[0].attrs.get("shape") or ()) < 2
        through = _MOVES if is_a_bias else _MOVES | {"Add", "StridedSlice", "Unstack", "Transpose"}
        handles = [node.name for node in variable.nodes]
        copies = graph.followed(handles, lambda user: user.kind in through or variable_ops.reads_whole(user.op))
        products = [user for name in copies for user in graph.users(name) if user.kind == "MatMul"]
        others = graph.upstream(user.inputs[1].node for user in products if user.inputs[0].node in copies)
        return bool(others) and self._inputs.isdisjoint(others)

    def _restoring_copies(self, writes: Sequence[Node]) -> dict[str, Reason]:
        """Another variable is copied over one that has an update of its own."""

        def is_update(write: Node) -> bool:
            is_copy = self._copied(write).name in self._variable
            return write.name not in self.left_out and not is_copy and write.name in self._varying

        copies = [write for write in writes if self._copied(write).name in self._variable]
        targets = {self._target[write.name].name: self._target[write.name] for write in copies}
        updated = {name for name, variable in targets.items() if any(map(is_update, variable.writes))}
        return {write.name: Reason.RESTORES for write in copies if self._target[write.name].name in updated}

    def _constants(self, writes: Sequence[Node]) -> dict[str, Reason]:
        """The writes whose value comes neither from an input nor from a state."""
        graph, names = self._graph, {write.name for write in writes}
        constant = names & self._decided_by(lambda name: variable_ops.asks_if_initialised(graph[name].op))
        self.latches = self._latches(writes)
        names -= self.latches
        while True:  # a variable that gets only constants is a constant itself, so this goes on from there
            changing = {node.name for node in graph.with_kind(*kinds.INPUTS)}
            variables = {v.name: v for n, v in self._target.items() if n not in self.left_out and n not in constant}
            changing.update(node.name for variable in variables.values() for node in variable.nodes)
            settled = names - constant - self._decided_by(changing.__contains__)
            if not settled:
                return {write.name: Reason.RESETS for write in writes if write.name in constant}
            constant |= settled

    def _latches(self, writes: Sequence[Node]) -> set[str]:
        """A constant is state where it is the only change to its variable, and the model has updates to run."""
        later = [write for write in writes if not self._target[write.name].is_initialised_by(write.name)]
        updates = self._varying - self.left_out.keys() if later else set()
        variables = {self._target[write.name].name: self._target[write.name] for write in later}
        found: set[str] = set()
        for variable in variables.values() if updates else ():
            if updates.isdisjoint(write.name for write in variable.writes):
                found.update(latching_writes(self._model, variable, updates))
        return found
