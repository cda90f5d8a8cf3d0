"""The branches that can never run once the switches are pinned."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from rewriter._lower.translator import Translator
from rewriter._source import kinds
from rewriter._source.graph import Node, SourceGraph, malformed
from rewriter._source.places import Port


def remove_dead_branches(graph: SourceGraph, variables: Collection[str]) -> bool:
    """Whether any was. It precedes state lifting, so that a write that never runs is not taken for state."""
    taken = _sides_taken(graph, variables)
    if not taken:
        return False
    dead: set[str] = set()
    changed = []
    for node in map(graph.__getitem__, graph.order()):
        if node.kind == "Choose" and (gate := node.inputs[0].node) in taken:
            node = Node(node.name, "Identity", [node.inputs[1 + taken[gate]]], [*node.controls, gate], place=node.place)
        never_runs = any(taken.get(body.gate, body.side) != body.side for body in node.place)
        if never_runs or any(port.node in dead for port in (*node.inputs, *node.gates)):
            dead.add(node.name)
        elif (alive := _outside_of(node, taken, dead)) != graph[node.name]:
            changed.append(alive)
    for node in graph.with_kind("Carried"):
        if node.name not in dead and node.inputs[1].node in dead:
            raise malformed(f"the loop at '{node.name}' can never reach its next iteration")
    for node in changed:
        graph.put(node)
    graph.remove(dead)
    return True


def _sides_taken(graph: SourceGraph, variables: Collection[str]) -> dict[str, int]:
    """By the gates whose predicate is a constant."""
    gates = graph.with_kind("Condition")
    if all(graph[graph.origin(Port(gate.name)).node].kind == "Input" for gate in gates):
        return {}
    sources = [node.name for node in graph.with_kind(*kinds.INPUTS, "Carried")]
    varying, translator = graph.downstream([*sources, *variables], controls=False), Translator(graph)
    taken = {}
    for gate in (gate.name for gate in gates if graph.origin(Port(gate.name)).node not in varying):
        if (holds := translator.constant(Port(gate))) is not None:
            taken[gate] = int(holds.all())
    return taken


def _outside_of(node: Node, gates: Collection[str], dead: Collection[str]) -> Node:
    """The node without the bodies of these gates. It still waits for them."""
    controls = [name for name in node.controls if name not in dead]
    controls += [body.gate for body in node.place if body.gate in gates]
    return replace(node, controls=controls, place=tuple(body for body in node.place if body.gate not in gates))
