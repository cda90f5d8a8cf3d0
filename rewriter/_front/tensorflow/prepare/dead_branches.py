"""The branches that can never run once the switches are pinned."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._front.tensorflow.load.graph import Node, SourceGraph, malformed
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.translate.guards import ENTERS, MERGES, SWITCHES
from rewriter._front.tensorflow.translate.translator import Translator


def remove_dead_branches(graph: SourceGraph, variables: Collection[str]) -> bool:
    """Whether any was. It precedes state lifting, so that a write that never runs is not taken for state."""
    switches = [node for node in graph.with_op(*SWITCHES) if len(node.inputs) == 2]
    if not switches:
        return False
    sources = [node.name for node in graph.with_op(*roles.PLACEHOLDERS, "NextIteration")]
    varying = graph.downstream([*sources, *variables], controls=False)
    translator = Translator(graph)
    tested = {node.name: translator.constant(node.inputs[1]) for node in switches if _is_settled(node, graph, varying)}
    decided = {name: int(value.all()) for name, value in tested.items() if value is not None}
    dead: set[str] = set()

    def is_dead(port: Port) -> bool:
        return port.node in dead or decided.get(port.node, port.number) != port.number

    changed = []
    for node in map(graph.__getitem__, graph.order()):
        if node.op in MERGES:
            alive = [port for port in node.inputs if not is_dead(port)]
            if all(graph[port.node].op == "NextIteration" for port in alive):
                dead.add(node.name)
            elif len(alive) == 1 < len(node.inputs):
                changed.append(Node(node.name, "Identity", alive, [c for c in node.controls if c not in dead]))
        elif any(map(is_dead, node.inputs)) or not dead.isdisjoint(node.controls):
            dead.add(node.name)
        elif node.name in decided:
            changed.append(Node(node.name, "IdentityN", node.inputs[:1] * 2, node.controls))
    for name in set(graph.nodes) - dead - {node.name for node in changed}:
        if not dead.isdisjoint(graph[name].sources):
            raise malformed(f"the loop at '{name}' can never reach its next iteration")
    for node in changed:
        graph.put(node)
    graph.remove(dead)
    return bool(changed)


def _is_settled(switch: Node, graph: SourceGraph, varying: Collection[str]) -> bool:
    predicate = graph.origin(switch.inputs[1]).node
    while graph[predicate].op in (*ENTERS, *SWITCHES):
        predicate = graph.origin(graph[predicate].inputs[0]).node
    return predicate not in varying and graph[predicate].op != "LoopCond"
