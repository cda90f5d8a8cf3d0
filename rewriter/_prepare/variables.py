"""Variables, the nodes that touch them, and which writes belong to inference."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rewriter._language.library import Library
from rewriter._load.graph import Node, Port, SourceGraph, reach
from rewriter._prepare import roles
from rewriter._translate.guards import ENTERS, EXITS, MERGES, SWITCHES

_SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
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


def find_variables(graph: SourceGraph, library: Library) -> list[Variable]:
    kinds, reads = library.variable_ops("variable"), library.variable_ops("read")
    writes = library.variable_ops("write")
    touching = [node for node in graph if node.inputs and (roles.mutates(node) or node.op in writes)]
    mutators = {node.name for node in touching}
    touching += [node for node in graph if node.inputs and node.op in reads]

    def behind(port: Port) -> list[Port]:
        node = graph[port.node]
        if node.op == "IdentityN":
            return node.inputs[port.number : port.number + 1]
        is_copy = node.op in ("Identity", "RefIdentity", *_PLUMBING) or node.name in mutators
        return (node.inputs if node.op in MERGES else node.inputs[:1]) if is_copy else []

    handles = reach((node.inputs[0] for node in touching), behind)
    frozen = {port.node for port in handles if graph[port.node].op == "Const"}
    grouped: dict[object, Variable] = {}
    for node in graph:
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
    by_reference = variable.nodes[0].op in ("VariableV2", "Variable")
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
                is_view = by_reference and user.op == "Identity" and not is_handle
                if not is_handle or user.name in mutators:
                    yield Access(user.name, position, via, is_view)
                if is_handle or is_view:
                    pending += [(r, (*via, user.name) if is_view else via) for r in results if r not in seen]
                    seen.update(results)


def writes_apart(
    graph: SourceGraph, variables: Collection[Variable], outputs: Collection[Port], named: Collection[str]
) -> set[str]:
    """The writes that no output waits for, but that are state all the same.

    `named` holds the inputs that the user or a signature gave, if any.
    """
    if not any(variable.writes for variable in variables):
        return set()
    needed = graph.upstream(port.node for port in outputs)
    placeholders = {node.name for node in graph if node.op in roles.PLACEHOLDERS}
    used = (placeholders & needed) | set(named)
    others = {name for name in placeholders - used if graph[name].op != "PlaceholderWithDefault"}

    def by_value(name: str) -> list[str]:
        return [user.name for user in graph.users(name) if user.op not in _SHAPE_ONLY]

    from_inputs, from_others = reach(used, by_value), graph.downstream(others)
    # A weight's gradient is a product with a transposed activation, and needs labels.
    gradients = [n.name for n in graph if n.name in from_others and n.attrs.get("transpose_a")]
    averages = [w.name for v in variables for w in v.writes if w.name not in needed and _averages_batches(w, graph)]
    training = graph.downstream(
        [*gradients, *averages, *(node.name for node in graph if roles.is_training_or_saving(node))]
    )
    apart = set()
    for variable in variables:
        is_read = any(read.node in needed for read in variable.reads)
        for write in variable.writes:
            if write.name in needed or write.name in training:
                continue
            if write.name not in from_others:
                is_state = write.name in from_inputs
            else:  # it needs a placeholder that no output needs: a setter, a metric, or a delayed input
                is_setter = graph.origin(write.inputs[-1]).node in others and bool(used)
                is_state = is_read and not named and not is_setter and (write.name in from_inputs or not used)
            if is_state:
                apart.add(write.name)
    return apart


def _averages_batches(write: Node, graph: SourceGraph) -> bool:
    """Batch normalisation's update in a training tower: variable -= (variable - batch statistic) * decay."""

    def source(port: Port, *through: str) -> Node:
        while (node := graph[graph.origin(port).node]).op in ("Squeeze", "Reshape", "Cast", *through) and node.inputs:
            port = node.inputs[0]
        return node

    scaled = source(write.inputs[-1])
    if not write.op.startswith("AssignSub") or scaled.op != "Mul":
        return False
    gaps = [node for node in map(source, scaled.inputs) if node.op == "Sub" and node.inputs]
    statistics = [source(gap.inputs[-1], "Mul", "Maximum", "Sub") for gap in gaps]  # a variance may be corrected
    return any(node.op.startswith(("Mean", "FusedBatchNorm")) for node in statistics)
