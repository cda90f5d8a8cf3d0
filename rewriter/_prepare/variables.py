"""Variables, and the nodes that touch them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rewriter._base.errors import ConversionError
from rewriter._ir.walk import reach
from rewriter._language.library import Library
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Body, Place, Port

_PLUMBING = ("Identity", "Copies", "Last", *kinds.JOINTS)


class Access(NamedTuple):
    node: str
    position: int  # which of its inputs is the variable
    via: tuple[str, ...] = ()  # the copies of a reference that lead to it
    is_view: bool = False  # it is such a copy

    def place(self, graph: SourceGraph) -> Place:
        """Where the value is read. A node that joins two values reads each in its own body."""
        node = graph[self.node]
        if node.kind == "Choose":
            return (*node.place, Body(node.inputs[0].node, self.position - 1))
        if node.kind == "Carried":
            return (*node.place[:-1], node.place[-1]._replace(side=1)) if self.position else node.place[:-1]
        return node.place


@dataclass
class SourceVariable:
    nodes: list[Node]  # several handles may share one variable; after a broken freeze it is a Const
    writes: list[Node] = field(default_factory=list)
    reads: list[Access] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.nodes[0].name

    def is_initialised_by(self, write: str) -> bool:
        return self.nodes[0].table.initialises(write, self.name)

    def refusal(self, reason: str) -> ConversionError:
        return ConversionError(
            f"The variable '{self.name}' cannot become a state: {reason}.",
            "Export the model with plain, ordered assignments, or cut the write off with --outputs.",
        )


def may_mutate(node: Node) -> bool:
    """No pattern describes what an optimiser or a counter writes."""
    return variable_ops.is_write(node.op) or node.kind in ("Optimiser", "CountUp")


def is_stored(node: Node) -> bool:
    return node.kind == "Constant" or variable_ops.is_variable(node.op) or variable_ops.reads_whole(node.op)


def find_variables(graph: SourceGraph, library: Library) -> list[SourceVariable]:
    declaring, reads = library.variable_ops("variable"), library.variable_ops("read")
    writes = library.variable_ops("write")
    touching = [node for node in graph.where(lambda node: may_mutate(node) or node.op in writes) if node.inputs]
    mutators = {node.name for node in touching}
    touching += [node for node in graph.where(lambda node: node.op in reads) if node.inputs]

    def behind(port: Port) -> list[Port]:
        node = graph[port.node]
        if node.kind in _PLUMBING:
            return graph.passed_on(port)
        return node.inputs[:1] if node.name in mutators else []

    handles = reach((node.inputs[0] for node in touching), behind)
    frozen = {port.node for port in handles if graph[port.node].kind == "Constant"}
    grouped: dict[object, SourceVariable] = {}
    for node in graph.where(lambda node: node.op in declaring or (frozen and node.kind == "Constant")):
        if node.op in declaring or node.name in frozen:
            grouped.setdefault(node.table.identity(node), SourceVariable([])).nodes.append(node)
    for variable in grouped.values():
        for access in _accesses(variable, graph, handles, mutators):
            if access.node in mutators and access.position == 0:
                variable.writes.append(graph[access.node])
            else:
                variable.reads.append(access)
    return list(grouped.values())


def _accesses(
    variable: SourceVariable, graph: SourceGraph, handles: Collection[Port], mutators: Collection[str]
) -> Iterator[Access]:
    """An Identity of a resource is its read. An Identity of a reference still shares the variable's memory."""
    by_reference = variable_ops.is_reference(variable.nodes[0].op)
    pending: list[tuple[Port, tuple[str, ...]]] = [(Port(node.name), ()) for node in variable.nodes]
    seen = {port for port, _ in pending}
    while pending:
        port, via = pending.pop()
        for user, position in graph.readers(port):
            result = Port(user.name, position if user.kind == "Copies" else 0)
            is_handle = result in handles and (position == 0 or user.kind in _PLUMBING)
            is_view = by_reference and user.kind in ("Identity", "Copies") and not is_handle
            if not is_handle or user.name in mutators:
                yield Access(user.name, position, via, is_view)
            if (is_handle or is_view) and result not in seen:
                is_copy = is_view and not user.attrs.get("by_reference")
                pending.append((result, (*via, user.name) if is_copy else via))
                seen.add(result)
