"""Under which conditions each node runs."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from rewriter._front.tensorflow.load.graph import SourceGraph
from rewriter._front.tensorflow.places import Port

SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")


class Branch(NamedTuple):
    predicate: Port  # a LoopCond, for a loop's body
    side: int  # 1 where the predicate holds


Guard: TypeAlias = tuple[Branch, ...]  # outermost first


class Guards:
    def __init__(self, graph: SourceGraph) -> None:
        self._graph = graph
        self._of_node: dict[str, Guard] = {}
        self._predicates: dict[str, Port] = {}
        if Guards not in graph.facts and graph.with_op(*SWITCHES):
            self._work_out(graph)
        self._of_node, self._predicates = graph.facts.setdefault(Guards, (self._of_node, self._predicates))

    def _work_out(self, graph: SourceGraph) -> None:
        self._predicates = _pivots(graph)
        for name in graph.order():
            node = graph[name]
            guards = [self.of_port(port) for port in node.inputs]
            if node.op in MERGES:
                guard = min(guards, key=len, default=())
                is_loop_head = any(graph[port.node].op == "NextIteration" for port in node.inputs)
                if is_loop_head:
                    guard = next((self.of_port(p) for p in node.inputs if graph[p.node].op in ENTERS), ())
                elif len(set(guards)) > 1:
                    guard = guard[:-1]
            else:
                guard = max([*guards, *map(self.of_node, node.controls)], key=len, default=())
            self._of_node[name] = guard[:-1] if node.op in EXITS else guard

    def of_node(self, name: str) -> Guard:
        return self._of_node.get(name, ())

    def guarded(self) -> set[str]:
        return {name for name, guard in self._of_node.items() if guard}

    def of_port(self, port: Port) -> Guard:
        node, guard = self._graph[port.node], self.of_node(port.node)
        if node.op not in SWITCHES or len(node.inputs) != 2:
            return guard
        return (*guard, Branch(self._predicates.get(node.name, node.inputs[1]), port.number))


def _pivots(graph: SourceGraph) -> dict[str, Port]:
    """TensorFlow 1 opens a conditional with Switch(p, p), and switches all else by the next copy of p."""
    found: dict[str, Port] = {}
    waiting: dict[Port, str] = {}
    for node in graph.with_op("Switch", "Identity"):
        if node.op == "Switch" and len(node.inputs) == 2 and node.inputs[0] == node.inputs[1]:
            waiting[node.inputs[0]] = node.name
        elif node.op == "Identity" and node.inputs and node.inputs[0] in waiting:
            found[waiting.pop(node.inputs[0])] = Port(node.name)
    return found
