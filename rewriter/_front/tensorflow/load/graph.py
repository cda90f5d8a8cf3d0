"""The source graph: TensorFlow's nodes as they were saved, with names, control edges and loops."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from rewriter._base.errors import LoadError
from rewriter._front.tensorflow.load.attributes import decode
from rewriter._front.tensorflow.places import Port
from rewriter._ir.walk import reach


@dataclass(slots=True)
class Node:
    name: str
    op: str
    inputs: list[Port] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, proto: Any, port: Callable[[str], Port] = Port.parse) -> Node:
        inputs, controls, attrs, saved = [], [], {}, proto.attr
        for text in proto.input[:]:  # protobuf slices much faster than it iterates
            if text[:1] == "^":
                controls.append(text[1:])
            else:
                inputs.append(port(text))
        for key in saved:
            if key[:1] != "_" or key == "_output_shapes":
                attrs[key] = decode(saved[key])
        return cls(sys.intern(proto.name), sys.intern(proto.op), inputs, controls, attrs)

    @property
    def sources(self) -> list[str]:
        return [port.node for port in self.inputs] + self.controls


def _thin_dag() -> nx.DiGraph[str]:
    """Its nodes and edges have no attributes, so they share one empty dict. One each would cost time and memory."""
    dag: Any = nx.DiGraph()
    dag.node_attr_dict_factory = dag.edge_attr_dict_factory = itertools.repeat({}).__next__
    return dag


class SourceGraph:
    """The edges that close TensorFlow 1 loops are left out of `dag`, so that it has an order."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes: dict[str, Node] = {}
        for node in nodes:
            if self.nodes.setdefault(node.name, node) is not node:
                raise malformed(f"two nodes are named '{node.name}'")
        self.saved: Collection[str] = frozenset(self.nodes)  # the names that the file has
        self._examples = {node.op: node for node in self.nodes.values()}  # of every op that it has ever had
        self._loop_heads: dict[str, str] = {}
        self.facts: dict[object, Any] = {}  # what was worked out about it, until it changes
        self.dag = _thin_dag()
        self.dag.add_nodes_from(self.nodes)
        earlier: set[str] = set()
        edges, is_in_order = [], True
        for name, node in self.nodes.items():
            sources = node.sources
            if not earlier.issuperset(sources) or node.op == "Merge":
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
        before = []
        for source in node.sources:
            if source not in self.nodes:
                raise malformed(f"the node '{node.name}' reads '{source}', which does not exist")
            if node.op == "Merge" and self.nodes[source].op == "NextIteration":
                self._loop_heads[source] = node.name
            else:
                before.append(source)
        return before

    def __getitem__(self, name: str) -> Node:
        return self.nodes[name]

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def __len__(self) -> int:
        return len(self.nodes)

    def with_op(self, *ops: str) -> list[Node]:
        present = self._examples.keys() & ops
        return [node for node in self.nodes.values() if node.op in present] if present else []

    def where(self, test: Callable[[Node], object]) -> list[Node]:
        """The nodes that pass a test of their op, which is put once for each op."""
        return self.with_op(*(op for op, node in self._examples.items() if test(node)))

    def put(self, node: Node) -> Port:
        """Add a node, or replace the one of its name."""
        self.facts.clear()
        if node.name in self.nodes:
            # `in_edges` would tie the graph into a cycle of references, which is slow to free.
            self.dag.remove_edges_from([(source, node.name) for source in self.dag.predecessors(node.name)])
        self.nodes[node.name] = self._examples[node.op] = node
        self.dag.add_node(node.name)
        self.dag.add_edges_from((source, node.name) for source in self._before(node))
        return Port(node.name)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.facts.clear()
            del self.nodes[name]
            self.dag.remove_node(name)

    def fresh_name(self, wish: str) -> str:
        while wish in self.nodes:
            wish += "_"
        return wish

    def saved_name(self, name: str) -> str:
        """For messages. A node that was added is named after the one that it serves."""
        owner = name
        while owner and owner not in self.saved:
            owner = owner.rpartition("/")[0]
        return owner or name

    def users(self, name: str) -> list[Node]:
        """The nodes that read a result of this one. Control edges do not count."""
        after = map(self.nodes.__getitem__, self._after(name))
        return [node for node in after if not node.controls or any(port.node == name for port in node.inputs)]

    def _after(self, name: str) -> list[str]:
        head = self._loop_heads.get(name)
        after = list(self.dag.successors(name))
        return [*after, head] if head is not None and head in self.nodes else after

    def upstream(self, names: Iterable[str], *, controls: bool = True) -> set[str]:
        """These nodes and all that they wait for, around loops too."""
        nodes = self.nodes
        if controls:
            return reach(names, lambda name: nodes[name].sources)
        return reach(names, lambda name: [port.node for port in nodes[name].inputs])

    def operands(self, port: Port) -> list[Port]:
        """What one result is computed from. The results of an inlined call are told apart."""
        node = self[port.node]
        return node.inputs[port.number : port.number + 1] if node.op == "IdentityN" else node.inputs

    def rewire(self, name: str, position: int, source: Port) -> None:
        """The old edge stays as a control edge, because it may be what puts the node in a branch."""
        node = self[name]
        inputs = [source if k == position else port for k, port in enumerate(node.inputs)]
        self.put(Node(name, node.op, inputs, [*node.controls, node.inputs[position].node], node.attrs))

    def downstream(self, names: Iterable[str], *, controls: bool = True) -> set[str]:
        if not (names := list(names)):
            return set()
        if not self._loop_heads and (controls or not any(node.controls for node in self)):
            return reach(names, self.dag.successors)
        return reach(names, self._after if controls else lambda name: [n.name for n in self.users(name)])

    def order(self, dag: nx.DiGraph[str] | None = None) -> Sequence[str]:
        """`dag` is a copy of its own with further edges."""
        if dag is None or dag is self.dag:
            if "order" not in self.facts:
                self.facts["order"] = self._sorted(self.dag)
            return self.facts["order"]
        return self._sorted(dag)

    def _sorted(self, dag: nx.DiGraph[str]) -> Sequence[str]:
        try:
            return tuple(nx.topological_sort(dag))
        except nx.NetworkXUnfeasible:
            cycle = next(part for part in nx.strongly_connected_components(self.dag) if self._loops(part))
            raise malformed(f"the node '{min(cycle)}' lies on a cycle that is not a loop") from None

    def _loops(self, component: set[str]) -> bool:
        name = next(iter(component))
        return len(component) > 1 or self.dag.has_edge(name, name)

    def origin(self, port: Port) -> Port:
        """The tensor that `port` is a plain copy of."""
        while (node := self.nodes[port.node]).op in ("Identity", "IdentityN") and port.number < len(node.inputs):
            port = node.inputs[port.number]
        return port


def malformed(reason: str) -> LoadError:
    return LoadError(f"The graph is malformed: {reason}.", "Export the model again, or get a fresh copy.")
