"""A variable that inference writes becomes an input and an output; any other becomes a constant."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._front.tensorflow.load.graph import Node, Port, SourceGraph
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.prepare.stored_values import StoredValues
from rewriter._front.tensorflow.prepare.variables import Access, Variable
from rewriter._front.tensorflow.prepare.writes import Writes
from rewriter._front.tensorflow.translate.guards import Guards
from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._language.declarations import VariableOp
from rewriter._language.expressions import Expr, Number, Op
from rewriter._language.library import Library


@dataclass(eq=False)
class LiftedState:
    placeholder: str  # it has the variable's name
    final: Port
    initial: Array | None
    writes: list[str]


@dataclass
class Lifted:
    states: list[LiftedState] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def lift_state(
    model: Model, variables: Sequence[Variable], outputs: Collection[Port], writes: Writes, library: Library
) -> Lifted:
    lifted, graph = Lifted(), model.graph
    if not variables:
        return lifted
    live = {port.node for port in reach([*outputs, *map(Port, writes.state)], graph.operands)}
    stored = StoredValues(model, writes.left_out, lifted.notes)
    order, guards = _Order(graph, writes.state, writes.apart), Guards(graph)
    replacements: list[Node | _Rewiring] = []  # nothing changes until every question about the old graph is answered
    for variable in (v for v in variables if any(node.name in live for node in v.nodes)):
        own = order.sorted(variable, [write for write in variable.writes if write.name in writes.state])
        for write in own:
            _check_expressible(write, variable, guards, library)
        value = stored.of(variable, is_state=bool(own))
        slot = _slot(variable, value, is_state=bool(own))
        replacements += [slot, *(Node(node.name, "Identity", [Port(slot.name)]) for node in variable.nodes[1:])]
        seen = {read: order.seen_by(read, variable, own, outputs) for read in variable.reads if read.node in live}
        seen |= {Access(w.name, 0): before.name for before, w in itertools.pairwise(own)}
        replacements += [_Rewiring(access, write) for access, write in seen.items() if write]
        if own:
            lifted.states.append(LiftedState(slot.name, Port(own[-1].name), value, [write.name for write in own]))
    _apply(graph, replacements)
    meanings = library.variable_ops("read") | library.variable_ops("write")
    for node in [node for node in graph if node.name in live and node.op in meanings]:
        _spell_out(graph, node, meanings[node.op])
    return lifted


class _Rewiring(NamedTuple):
    access: Access
    write: str


def _apply(graph: SourceGraph, changes: Iterable[Node | _Rewiring]) -> None:
    for change in changes:
        if isinstance(change, _Rewiring):
            graph.rewire(change.access.node, change.access.position, Port(change.write))
        else:
            graph.put(change)


def _slot(variable: Variable, value: Array | None, is_state: bool) -> Node:
    if not is_state:
        return Node(variable.name, "Const", attrs={"value": value})
    declared = variable.nodes[0].attrs
    dtype, shape = declared.get("dtype"), declared.get("shape") if value is None else value.shape
    if (
        value is not None
        and declared.get("shape")
        and len(declared["shape"]) == value.ndim
        and None in declared["shape"]
    ):
        raise _refusal(variable, "its shape may change from call to call")
    return Node(variable.name, "Placeholder", attrs={"dtype": dtype, "shape": shape})


def _check_expressible(write: Node, variable: Variable, guards: Guards, library: Library) -> None:
    if write.op not in library.variable_ops("write"):
        raise _refusal(variable, f"'{write.name}' writes it with {write.op}, which no pattern describes")
    if guards.of_node(write.name):
        raise _refusal(variable, f"'{write.name}' writes it under a condition or inside a loop")


def _refusal(variable: Variable, reason: str) -> ConversionError:
    return ConversionError(
        f"The variable '{variable.name}' cannot become a state: {reason}.",
        "Export the model with one plain, ordered assignment, or cut the write off with --outputs.",
    )


class _Order:
    """Which writes each node waits for, and which wait for it, as bit sets from one pass each way."""

    def __init__(self, graph: SourceGraph, writes: Collection[str], apart: Collection[str]) -> None:
        self._bit = {name: 1 << position for position, name in enumerate(sorted(writes))}
        self._apart = apart
        names = graph.order() if writes else []
        self._after = self._spread(names, graph.dag.pred)
        self._before = self._spread(names[::-1], graph.dag.succ)

    def _spread(self, names: Iterable[str], neighbours: Mapping[str, Iterable[str]]) -> dict[str, int]:
        bits: dict[str, int] = {}
        for name in names:
            bits[name] = 0
            for other in neighbours[name]:
                bits[name] |= bits[other] | self._bit.get(other, 0)
        return bits

    def _follows(self, name: str, write: Node) -> bool:
        return bool(self._after[name] & self._bit[write.name])

    def _precedes(self, name: str, write: Node) -> bool:
        return name == write.name or bool(self._before[name] & self._bit[write.name])

    def sorted(self, variable: Variable, writes: Sequence[Node]) -> list[Node]:
        ordered = sorted(writes, key=lambda write: sum(self._follows(write.name, other) for other in writes))
        for first, second in itertools.pairwise(ordered):
            if not self._follows(second.name, first):
                raise _refusal(variable, f"the graph leaves the order of '{first.name}' and '{second.name}' open")
        return ordered

    def seen_by(
        self, read: Access, variable: Variable, writes: Sequence[Node], outputs: Collection[Port]
    ) -> str | None:
        """The last write before a read. A write that stands apart runs after the outputs."""
        earlier = [write for write in writes if self._follows(read.node, write)]
        is_view = read.is_view and Port(read.node) not in outputs  # its own readers are what counts
        for write in writes[len(earlier) :]:
            is_first = any(self._precedes(name, write) for name in (read.node, *read.via))
            if not (is_first or is_view or write.name in self._apart):
                raise _refusal(
                    variable, f"the graph leaves open whether '{read.node}' reads it before '{write.name}' writes it"
                )
        return earlier[-1].name if earlier else None


def _spell_out(graph: SourceGraph, node: Node, meaning: VariableOp) -> None:
    """Replace a read or a write by the plain ops that its pattern gives."""
    if node.attrs.get("batch_dims") or len(node.inputs) != len(meaning.parameters):
        return
    given: dict[Expr, Port] = dict(zip(meaning.parameters, node.inputs))

    def place(expr: Expr | None) -> Port:
        if isinstance(expr, Op):
            inputs = [place(operand) for operand in expr.inputs]
            return graph.put(Node(graph.fresh_name(f"{node.name}/{expr.op}"), expr.op, inputs, attrs=expr.attrs))
        if isinstance(expr, Number):
            number = np.array(expr.value, "int32" if isinstance(expr.value, int) else "float32")
            return graph.put(Node(graph.fresh_name(f"{node.name}/Const"), "Const", attrs={"value": number}))
        assert expr is not None
        return given[expr]

    graph.put(Node(node.name, "Identity", [place(meaning.result)], node.controls))
