"""The source graph: a model's nodes with their names, their order, and the loops and branches that they lie in.

All nodes are in one networkx graph. Each knows its place, and reads tensors from outside its body directly.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import networkx as nx

from rewriter._base.errors import LoadError
from rewriter._base.names import unused
from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._source import kinds
from rewriter._source.places import Place, Port
from rewriter._source.table import STRUCTURE, Declared, OpTable

_PLAIN_COPIES = frozenset({"Identity", "Copies", *kinds.GATES})


@dataclass(frozen=True)
class ForeignType:
    """A type that numpy lacks, such as a resource handle or a tensor list."""

    number: int
    kind = "V"  # as numpy calls a type that is no number


@dataclass(slots=True)
class Node:
    name: str
    kind: str  # see kinds.py
    inputs: list[Port] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)  # it waits for these, if they run
    attrs: dict[str, Any] = field(default_factory=dict)
    place: Place = ()
    op: str = ""  # as the file calls it
    table: OpTable = STRUCTURE
    absent: Sequence[int] = ()  # the positions of optional operands that are left out
    results: Sequence[Declared] = ((None, None),)  # as far as the file tells them

    @property
    def sources(self) -> list[str]:
        """All that it waits for. That includes the gate of its body."""
        names = [port.node for port in self.inputs] + self.controls
        for body in reversed(self.place):
            if not body.is_a_test:
                return [*names, body.gate]
        return names

    @property
    def gates(self) -> list[Port]:
        """The conditions that decide whether it runs, and how often."""
        return [Port(body.gate) for body in self.place]

    @property
    def array(self) -> Array:
        """The contents of a constant. A reader may leave a function that decodes them."""
        value = self.attrs["value"]
        return value() if callable(value) else value

    @property
    def keywords(self) -> dict[str, Any]:
        """Its attributes, by the names that the common rules have for them."""
        names = self.table.keywords
        return {names.get(key, key): value for key, value in self.attrs.items()}

    @property
    def result_count(self) -> int:
        return len(self.inputs) if self.kind == "Copies" else self.table.result_count(self)

    @property
    def label(self) -> str:
        """What a message should call its op."""
        return self.op or self.kind


@dataclass
class SourceLoop:
    carried: list[Node] = field(default_factory=list)
    lasts: list[Node] = field(default_factory=list)
    captured: list[Port] = field(default_factory=list)  # what its nodes read from outside


def _thin_dag() -> nx.DiGraph[str]:
    """Its nodes and edges have no attributes, so they share one empty dict. One each would cost time and memory."""
    dag: Any = nx.DiGraph()
    dag.node_attr_dict_factory = dag.edge_attr_dict_factory = itertools.repeat({}).__next__
    return dag


class SourceGraph:
    """The edge from a loop variable's next value is left out of `dag`, so that it has an order."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes: dict[str, Node] = {}
        for node in nodes:
            if self.nodes.setdefault(node.name, node) is not node:
                raise malformed(f"two nodes are named '{node.name}'")
        self.saved: Collection[str] = frozenset(self.nodes)  # the names that the file has
        self._examples = {(node.kind, node.op): node for node in self}  # of every op that it has ever had
        self._carried_by: dict[str, list[str]] = defaultdict(list)  # the edges that are left out
        self._order: Sequence[str] | None = None
        self.dag = _thin_dag()
        self.dag.add_nodes_from(self.nodes)
        earlier: set[str] = set()
        edges, is_in_order = [], True
        for name, node in self.nodes.items():
            sources = node.sources
            if not earlier.issuperset(sources) or node.kind == "Carried":
                sources = self._before(node)
                is_in_order &= earlier.issuperset(sources)
            for source in sources:
                edges.append((source, name))
            earlier.add(name)
        self.dag.add_edges_from(edges)
        if not is_in_order:
            self.order()  # refuses cycles

    def _before(self, node: Node) -> list[str]:
        """Its predecessors in `dag`."""
        before = node.sources
        for source in before:
            if source not in self.nodes:
                raise malformed(f"the node '{node.name}' reads '{source}', which does not exist")
        if node.kind == "Carried":
            self._carried_by[before.pop(1)].append(node.name)
        return before

    def __getitem__(self, name: str) -> Node:
        return self.nodes[name]

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def __len__(self) -> int:
        return len(self.nodes)

    def with_kind(self, *wanted: str) -> list[Node]:
        present = {kind for kind, _ in self._examples if kind in wanted}
        return [node for node in self.nodes.values() if node.kind in present] if present else []

    def where(self, test: Callable[[Node], object]) -> list[Node]:
        """The nodes that pass a test of their kind or their op, which is put once for each."""
        passing = {key for key, node in self._examples.items() if test(node)}
        return [node for node in self.nodes.values() if (node.kind, node.op) in passing] if passing else []

    def tables(self) -> set[OpTable]:
        return {node.table for node in self._examples.values()}

    def loops(self) -> dict[str, SourceLoop]:
        """By their gates."""
        found: dict[str, SourceLoop] = defaultdict(SourceLoop)
        for node in self if self._carried_by else ():
            if node.kind == "Carried":
                found[node.place[-1].gate].carried.append(node)
            elif node.kind == "Last":
                found[node.inputs[1].node].lasts.append(node)
            for gate in (body.gate for body in node.place if body.is_loop):
                found[gate].captured += [port for port in node.inputs if Port(gate) not in self[port.node].gates]
        return found

    def add(self, beside: Node, kind: str, /, *inputs: Port, **attrs: Any) -> Port:
        """A new node, which lies where another does and is named after that one."""
        return self.put(Node(self.fresh_name(f"{beside.name}/{kind}"), kind, list(inputs), [], attrs, beside.place))

    def add_op(self, beside: Node, op: str, /, *inputs: Port, **attrs: Any) -> Port:
        """Likewise, for an op of that node's format."""
        name, table = self.fresh_name(f"{beside.name}/{op}"), beside.table
        return self.put(Node(name, table.kind(op), list(inputs), [], attrs, beside.place, op, table))

    def forward(self, node: Node, source: Port) -> None:
        """Make a node a copy of a tensor. It keeps its name, its place and its order."""
        self.put(Node(node.name, "Identity", [source], node.controls, place=node.place))

    def put(self, node: Node) -> Port:
        """Add a node, or replace the one of its name."""
        self._order = None
        if node.name in self.nodes:
            # `in_edges` would tie the graph into a cycle of references, which is slow to free.
            self.dag.remove_edges_from([(source, node.name) for source in self.dag.predecessors(node.name)])
        self.nodes[node.name] = self._examples[node.kind, node.op] = node
        self.dag.add_node(node.name)
        self.dag.add_edges_from((source, node.name) for source in self._before(node))
        return Port(node.name)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._order = None
            del self.nodes[name]
            self.dag.remove_node(name)

    def fresh_name(self, wish: str) -> str:
        return unused(wish, self.nodes)

    def saved_name(self, name: str) -> str:
        """For messages. A node that was added is named after the one that it serves."""
        owner = name
        while owner and owner not in self.saved:
            owner = owner.rpartition("/")[0]
        return owner or name

    def users(self, name: str) -> list[Node]:
        """The nodes that read a result of this one. Control edges do not count."""
        after = map(self.nodes.__getitem__, self._after(name))
        return [node for node in after if not (node.controls or node.place) or any(x.node == name for x in node.inputs)]

    def readers(self, port: Port) -> list[tuple[Node, int]]:
        """Each node that reads this tensor, with the position at which it does."""
        return [(user, k) for user in self.users(port.node) for k, source in enumerate(user.inputs) if source == port]

    def followed(self, names: Iterable[str], through: Callable[[Node], object]) -> set[str]:
        """These nodes, and their users for as far as each passes a test."""
        return reach(names, lambda name: [user.name for user in self.users(name) if through(user)])

    def _after(self, name: str) -> list[str]:
        after = list(self.dag.successors(name))
        for carried in self._carried_by.get(name, ()):
            if carried in self.nodes and carried not in after and name in self[carried].sources:
                after.append(carried)
        return after

    def upstream(self, names: Iterable[str], *, controls: bool = True) -> set[str]:
        """These nodes and all that they wait for, around loops too."""
        nodes = self.nodes
        if controls:
            return reach(names, lambda name: nodes[name].sources)
        return reach(names, lambda name: [port.node for port in nodes[name].inputs])

    def operands(self, port: Port) -> list[Port]:
        """What one result is computed from. The results of an inlined call are told apart."""
        node = self[port.node]
        return node.inputs[port.number : port.number + 1] if node.kind == "Copies" else node.inputs

    def passed_on(self, port: Port) -> list[Port]:
        """Its operands, less a gate, which only decides."""
        node = self[port.node]
        if node.kind == "Choose":
            return node.inputs[1:]
        return node.inputs[:1] if node.kind == "Last" else self.operands(port)

    def rewire(self, name: str, position: int, source: Port) -> None:
        """The node still waits for its old operand."""
        node = self[name]
        inputs = [source if k == position else port for k, port in enumerate(node.inputs)]
        is_next_value = node.kind == "Carried" and position == 1
        controls = node.controls if is_next_value else [*node.controls, node.inputs[position].node]
        self.put(replace(node, inputs=inputs, controls=controls))

    def downstream(self, names: Iterable[str], *, controls: bool = True) -> set[str]:
        if not (names := list(names)):
            return set()
        if not self._carried_by and (controls or not any(node.controls or node.place for node in self)):
            return reach(names, self.dag.successors)
        return reach(names, self._after if controls else lambda name: [n.name for n in self.users(name)])

    def order(self, dag: nx.DiGraph[str] | None = None) -> Sequence[str]:
        """`dag` is a copy of its own with further edges."""
        if dag is None or dag is self.dag:
            self._order = self._order or self._sorted(self.dag)
            return self._order
        return self._sorted(dag)

    def _sorted(self, dag: nx.DiGraph[str]) -> Sequence[str]:
        try:
            return tuple(nx.topological_sort(dag))
        except nx.NetworkXUnfeasible:
            parts = nx.strongly_connected_components(self.dag)
            cycle = next(part for part in parts if len(part) > 1 or self.dag.has_edge(*part, *part))
            raise malformed(f"the node '{min(cycle)}' lies on a cycle that is not a loop") from None

    def origin(self, port: Port) -> Port:
        """The tensor that `port` is a plain copy of."""
        while (node := self.nodes[port.node]).kind in _PLAIN_COPIES and port.number < len(node.inputs):
            port = node.inputs[port.number]
        return port


def malformed(reason: str) -> LoadError:
    return LoadError(f"The graph is malformed: {reason}.", "Export the model again, or get a fresh copy.")
