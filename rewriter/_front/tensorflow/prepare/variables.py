"""Variables, and the nodes that touch them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rewriter._base.errors import ConversionError
from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.translate.guards import ENTERS, EXITS, MERGES, SWITCHES
from rewriter._ir.walk import reach
from rewriter._language.library import Library

_PLUMBING = (*ENTERS, *EXITS, *SWITCHES, *MERGES, "NextIteration")


class Access(NamedTuple):
    node: str
    position: int  # which of its inputs is the variable
    via: tuple[str, ...] = ()  # the copies of a reference that lead to it
    is_view: bool = False  # it is such a copy


@dataclass
class Variable:
    nodes: list[Node]  # several handles may share one variable; after a broken freeze it is a Const
    writes: list[Node] = field(default_factory=list)
    reads: list[Access] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.nodes[0].name

    def refusal(self, reason: str) -> ConversionError:
        return ConversionError(
            f"The variable '{self.name}' cannot become a state: {reason}.",
            "Export the model with plain, ordered assignments, or cut the write off with --outputs.",
        )


def find_variables(graph: SourceGraph, library: Library) -> list[Variable]:
    kinds, reads = library.variable_ops("variable"), library.variable_ops("read")
    writes = library.variable_ops("write")
    touching = [node for node in graph.where(lambda node: roles.may_mutate(node) or node.op in writes) if node.inputs]
    mutators = {node.name for node in touching}
    touching += [node for node in graph.with_op(*reads) if node.inputs]

    def behind(port: Port) -> list[Port]:
        node = graph[port.node]
        if node.op == "IdentityN":
            return node.inputs[port.number : port.number + 1]
        is_copy = node.op in ("Identity", "RefIdentity", *_PLUMBING) or node.name in mutators
        return (node.inputs if node.op in MERGES else node.inputs[:1]) if is_copy else []

    handles = reach((node.inputs[0] for node in touching), behind)
    frozen = {port.node for port in handles if graph[port.node].op == "Const"}
    grouped: dict[object, Variable] = {}
    for node in graph.with_op(*kinds, *(graph[name].op for name in frozen)):
        if node.op in kinds or node.name in frozen:
            shared = node.attrs.get("shared_name", b"")
            is_private = not shared or shared.startswith(b"cd2c89b7-88b7")  # TensorFlow's "anonymous"
            key = node.name if is_private else (node.attrs.get("container", b""), shared)
            grouped.setdefault(key, Variable([])).nodes.append(node)
    for variable in grouped.values():
        for access in _accesses(variable, graph, handles, mutators):
            if access.node in mutators and access.position == 0:
                variable.writes.append(graph[access.node])
            else:
                variable.reads.append(access)
    return list(grouped.values())


def _accesses(
    variable: Variable, graph: SourceGraph, handles: Collection[Port], mutators: Collection[str]
) -> Iterator[Access]:
    """An Identity of a resource is its read. An Identity of a reference still shares the variable's memory."""
    by_reference = variable_ops.is_reference(variable.nodes[0].op)
    pending: list[tuple[Port, tuple[str, ...]]] = [(Port(node.name), ()) for node in variable.nodes]
    seen = {port for port, _ in pending}
    while pending:
        port, via = pending.pop()
        for user in graph.users(port.node):
            for position in (position for position, source in enumerate(user.inputs) if source == port):
                numbers = [position] if user.op == "IdentityN" else [0, 1] if user.op in SWITCHES else [0]
                results = [Port(user.name, number) for number in numbers]
                passes_on = position == 0 or user.op in ("IdentityN", *MERGES)
                is_handle = passes_on and any(result in handles for result in results)
                is_view = by_reference and position == 0 and _shares_memory(user) and not is_handle
                if not is_handle or user.name in mutators:
                    yield Access(user.name, position, via, is_view)
                if is_handle or is_view:
                    is_copy = is_view and not user.op.startswith("Ref")
                    pending += [(r, (*via, user.name) if is_copy else via) for r in results if r not in seen]
                    seen.update(results)


def _shares_memory(node: Node) -> bool:
    return node.op in ("Identity", *SWITCHES) or (node.op in ENTERS and bool(node.attrs.get("is_constant")))
