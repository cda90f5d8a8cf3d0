"""Training switches, found by what they control, and the branches that pinning them leaves dead."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rewriter._ir import kinds
from rewriter._ir.value import Array
from rewriter._load.graph import Node, Port, SourceGraph, malformed, reach
from rewriter._prepare import roles
from rewriter._translate.guards import ENTERS, MERGES, SWITCHES, Branch, Guards
from rewriter._translate.translator import Translator

_MASKS = ("Floor", "GreaterEqual", "Greater", "Less", "LessEqual")
_SCALAR_OPS = frozenset({
    *kinds.PREDICATES, *SWITCHES, *MERGES, *ENTERS, "Identity", "IdentityN", "Cast", "Squeeze", "Reshape", "Add",
    "AddV2", "Sub", "Mul", "RealDiv", "Floor", "Select", "SelectV2", "Maximum", "Minimum", "StridedSlice",
})  # fmt: skip


def inference_values(graph: SourceGraph) -> dict[str, Array]:
    """For each placeholder that switches training on, the value that switches it off."""
    scalars = [
        node
        for node in graph
        if node.op in roles.PLACEHOLDERS and node.attrs.get("shape") in (None, (), (1,)) and _is_number(node)
    ]
    if not scalars:
        return {}
    guards, masks = Guards(graph), _dropout_masks(graph)
    found = {node.name: _inference_value(node, graph, guards, masks) for node in scalars}
    return {name: value for name, value in found.items() if value is not None}


def _is_number(node: Node) -> bool:
    return isinstance(node.attrs.get("dtype"), np.dtype) and node.attrs["dtype"].kind in "bfiu"


def _dropout_masks(graph: SourceGraph) -> list[Node]:
    """The nodes that turn uniform noise into zeros and ones."""

    def further(name: str) -> list[str]:
        passes_on = graph[name].op in ("RandomUniform", "Add", "AddV2", "Sub", "Mul", *ENTERS, *SWITCHES)
        return [user.name for user in graph.users(name)] if passes_on else []

    noisy = reach((node.name for node in graph if node.op == "RandomUniform"), further)
    return [graph[name] for name in sorted(noisy) if graph[name].op in _MASKS]


def _inference_value(switch: Node, graph: SourceGraph, guards: Guards, masks: Collection[Node]) -> Array | None:
    def further(name: str) -> list[str]:
        return [user.name for user in graph.users(name) if user.op in _SCALAR_OPS]

    steered = reach([switch.name], further)
    own_masks = [mask for mask in masks if mask.name in steered][:4]  # every step has the same
    training_only = _batch_statistics(graph, guards, steered) | {
        branch
        for node in graph
        if _only_in_training(node)
        for branch in guards.of_node(node.name)
        if branch.predicate.node in steered
    }
    is_ordered = any(
        user.op.startswith(("Less", "Greater")) for name in steered for user in graph.users(name) if user not in masks
    )
    is_a_count = is_ordered and switch.attrs["dtype"].kind in "iu"  # such as a length that guards each step
    if is_a_count or not (own_masks or training_only):
        return None
    shape = switch.attrs.get("shape") or ()
    fitting = []
    for number in (0, 1):
        trial = _Trial(graph, switch.name, np.full(shape, number, switch.attrs["dtype"]))
        taken = [trial.takes(*branch) for branch in training_only]
        open_masks = [m for m in own_masks if False not in [trial.takes(*b) for b in guards.of_node(m.name)]]
        if all(is_taken is False for is_taken in taken) and all(map(trial.keeps_all, open_masks)):
            fitting.append(trial.value)
    return fitting[0] if len(fitting) == 1 or (fitting and training_only) else None


def _only_in_training(node: Node) -> bool:
    normalises_by_batch = node.op.startswith("FusedBatchNorm") and node.attrs.get("is_training", True)
    updates_an_average = node.op.startswith("AssignSub")
    return bool(node.op in kinds.RANDOM or normalises_by_batch or updates_an_average)


def _batch_statistics(graph: SourceGraph, guards: Guards, steered: Collection[str]) -> set[Branch]:
    """The branches that pass on a mean where the other passes on a stored one, as batch normalisation has."""

    def source(port: Port) -> str:
        while (node := graph[graph.origin(port).node]).op in (*SWITCHES, "Squeeze"):
            port = node.inputs[0]
        return node.op

    merges = [graph[name] for name in steered if graph[name].op in MERGES]
    stored = [
        merge for merge in merges if any(source(port).startswith(("Const", "Var", "Read")) for port in merge.inputs)
    ]
    means = [port for merge in stored for port in merge.inputs if source(port) == "Mean"]
    return {branch for port in means for branch in guards.of_port(port)[-1:] if branch.predicate.node in steered}


class _Trial:
    """The graph's scalar logic, with one placeholder given a value."""

    def __init__(self, graph: SourceGraph, name: str, value: Array) -> None:
        self.value = value
        self._translator = Translator(graph)
        self._translator.known[name] = [self._translator.graph.const(value)]
        for node in graph:  # only the numbers matter here, so nothing before a random op's shape is read
            if node.op == "RandomUniform":
                one = self._translator.graph.const([1], np.dtype("int32"))
                self._translator.known[node.name] = [one.graph.op(node.op, one, dtype=node.attrs.get("dtype"))]

    def takes(self, predicate: Port, side: int) -> bool | None:
        value = self._translator.constant(predicate)
        return None if value is None else bool(value.all()) == bool(side)

    def keeps_all(self, mask: Node) -> bool:
        value = self._translator.constant(Port(mask.name))
        return value is not None and bool((value == 1).all())


def pin(graph: SourceGraph, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        graph.put(Node(name, "Const", attrs={"value": value}))


def remove_dead_branches(graph: SourceGraph, variables: Collection[str]) -> bool:
    """Whether any was. It precedes state lifting, so that a write that never runs is not taken for state."""
    switches = [node for node in graph if node.op in SWITCHES and len(node.inputs) == 2]
    if not switches:
        return False
    sources = [node.name for node in graph if node.op in (*roles.PLACEHOLDERS, "NextIteration")]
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
