"""An ONNX node takes all its inputs at once and shows no inner state. Chains are cut until each allows that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import networkx as nx

from rewriter._base.report import Unfolded
from rewriter._fold.chains import Chain
from rewriter._ir import walk
from rewriter._ir.value import Value

Group = TypeVar("Group")

_FEEDS_ITSELF = (
    "a step's input is computed from an earlier step's result",
    "An ONNX node needs all its inputs at once. Cut out one step with --inputs and --outputs, and loop outside.",
)
_ESCAPES = (
    "the cell state of an inner step is used elsewhere, and ONNX yields only the last",
    "If that value is not needed, leave it out with --outputs.",
)


def held_runs(chain: Chain, users: walk.Users) -> dict[Value, list[Value]]:
    """Each run of where(live, h, the value before) along a masked chain, by what it starts from."""
    first = chain.steps[0]
    if first.mask is None:
        return {}
    selections = map(first.mask.sides, users[first.results[0]])
    starts = [sides[1] for sides in selections if sides and sides[0] is first.results[0]]
    runs = {}
    for start in starts:
        run = [start]
        for step in chain.steps:
            assert step.mask is not None
            run.append(step.mask.select(step.results[0], run[-1]))
        runs[start] = run[1:]
    return runs


def schedule(
    chains: Sequence[Chain], roots: Sequence[Value], users: walk.Users
) -> tuple[list[Chain], list[Unfolded], set[Value]]:
    """The chains that can be folded, what had to be left, and the values that are still needed afterwards."""
    left: list[Unfolded] = []
    while True:
        needed, in_cycles = _contracted(chains, roots, users)
        cyclic = [chain for chain in chains if chain in in_cycles]
        if cyclic:
            cuts, (reason, hint) = {chain: _feedback_cuts(chain) for chain in cyclic}, _FEEDS_ITSELF
            if not any(cuts.values()):  # chains that feed each other
                cuts = {cyclic[0]: list(range(1, len(cyclic[0].steps) + 1))}
        else:
            cuts = {chain: _escape_cuts(chain, needed) for chain in chains}
            reason, hint = _ESCAPES
        if not any(cuts.values()):
            return list(chains), left, needed
        pieces = {chain: _cut(chain, cuts.get(chain, [])) for chain in chains}
        for chain in (chain for chain in cuts if cuts[chain]):
            lost = len(chain.steps) - sum(len(piece.steps) for piece in pieces[chain])
            node = chain.steps[cuts[chain][0] - 1].hidden.name
            left.append(Unfolded(node, lost, reason if lost else f"the layer is split here, because {reason}", hint))
        chains = [piece for chain in chains for piece in pieces[chain]]


def contracted(
    roots: Sequence[Value], owners: Mapping[Value, Group], inputs_of: Callable[[Group], Sequence[Value]]
) -> tuple[set[Any], set[Any]]:
    """What the roots would need if some groups of values were one node each, and which of that lies on a cycle.

    A value of a group is there only if something outside the group reads it.
    """

    def needs(node: Any) -> Sequence[Any]:
        if not isinstance(node, Value):
            return inputs_of(node)
        return [owners[node]] if node in owners else node.inputs

    nodes = walk.ordered(roots, needs)
    graph: nx.DiGraph[Any] = nx.DiGraph()
    for node in nodes:
        graph.add_edges_from((operand, node) for operand in needs(node))
    cyclic = {node for part in nx.strongly_connected_components(graph) if len(part) > 1 for node in part}
    return set(nodes), cyclic


def _contracted(chains: Iterable[Chain], roots: Sequence[Value], users: walk.Users) -> tuple[set[Any], set[Any]]:
    """What the roots need, with each chain as one node."""
    owners: dict[Any, Chain] = {}
    for chain in chains:
        states = (state for step in chain.steps for state in (step.hidden, *step.after[1:]))
        held = (value for run in held_runs(chain, users).values() for value in run[1:])
        owners |= dict.fromkeys(itertools.chain(states, held), chain)
        owners |= dict.fromkeys(chain.steps[-1].after if chain.steps[-1].mask else (), chain)
    return contracted(roots, owners, lambda chain: [*chain.inputs, *held_runs(chain, users)])


def _escape_cuts(chain: Chain, needed: Collection[Any]) -> list[int]:
    inner = enumerate(chain.steps[:-1], start=1)
    return [position for position, step in inner if any(state in needed for state in step.after[1:])]


def _feedback_cuts(chain: Chain) -> list[int]:
    latest = {result: position for position, step in enumerate(chain.steps) for result in (step.hidden, *step.results)}
    for value in walk.ordered(chain.inputs):
        if value not in latest:
            latest[value] = max((latest[operand] for operand in value.inputs), default=-1)
    cuts: list[int] = []
    for position, step in enumerate(chain.steps):
        needs = max(latest[operand] for operand in step.operands)
        if needs >= (cuts[-1] if cuts else 0):
            if position > 0:
                cuts.append(position)
            if needs >= position:
                cuts.append(position + 1)
    return sorted(set(cuts))


def _cut(chain: Chain, cuts: Sequence[int]) -> list[Chain]:
    """A single step that is left over stays as ordinary ops."""
    if not cuts:
        return [chain]
    edges = itertools.pairwise([0, *cuts, len(chain.steps)])
    return [Chain(chain.steps[start:stop]) for start, stop in edges if stop - start > 1]
