"""The results that nothing reads, less the plumbing of loops, branches and variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from rewriter._prepare.variables import is_stored, may_mutate
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import ForeignType, Node, SourceGraph
from rewriter._source.places import Port


def find_sinks(graph: SourceGraph, saved: Collection[str], cuts: Collection[str]) -> list[Port]:
    """The results that depend on an input or a state, and that nothing reads.

    `saved` holds the nodes of the file itself: what an inlined function leaves unused is no output.
    """
    writes = [node.name for node in graph.where(may_mutate) if node.inputs]
    written = [graph.origin(graph[name].inputs[0]).node for name in writes]
    sources = [*(node.name for node in graph.with_kind(*kinds.INPUTS)), *cuts]
    training = graph.downstream(node.name for node in graph.with_kind(*kinds.TRAINING, *kinds.SAVING))
    dependent = graph.downstream([*sources, *written], controls=False) - training - {*sources, *writes}
    dependent -= {node.name for node in graph.where(_is_chore)}
    candidates = {name for name in dependent.intersection(saved) if not graph[name].place}
    unread = candidates.difference([port.node for node in graph for port in node.inputs])
    sinks = [graph[name] for name in unread if not _is_plumbing(graph[name], graph)]
    if not sinks:  # perhaps a summary, a loss or a write reads the result, or it is a loop's exit itself
        unread = candidates - {port.node for name in dependent.intersection(saved) for port in graph[name].inputs}
        sinks = [graph[name] for name in unread if not _is_pivot(graph[name], graph)]
    waiting = graph.downstream(writes)
    sinks = [node for node in sinks if node.name in waiting] or sinks
    return [Port(node.name, n) for node in sorted(sinks, key=lambda node: node.name) for n in range(_wanted(node))]


def _wanted(node: Node) -> int:
    """The further results of these ops serve only gradients."""
    return 1 if node.kind in ("Choose", "BatchNorm") else node.result_count


def leftover_stacks(graph: SourceGraph, sinks: Sequence[Port]) -> list[Port]:
    """A layer stacks its steps whether or not its caller wants them, and an unpruned graph keeps that stack.

    The evidence: it has its default name, every other result was marked with an Identity, and those
    results are computed from all of its parts.
    """
    stacks = [port for port in sinks if graph[port.node].kind == "Stack" and re.fullmatch(r"stack(_\d+)?", port.node)]
    marked = [port.node for port in sinks if port not in stacks]
    if not stacks or any(graph[name].kind != "Identity" for name in marked):
        return []
    needed = graph.upstream(marked, controls=False)
    parts = {port: [part.node for part in graph[port.node].inputs] for port in stacks}
    return [port for port in stacks if len(parts[port]) > 2 and needed.issuperset(parts[port])]


def _is_chore(node: Node) -> bool:
    return node.kind in kinds.CHORES or node.kind in kinds.GATES or variable_ops.asks_if_initialised(node.op)


def _is_pivot(node: Node, graph: SourceGraph) -> bool:
    """A copy of a predicate, as it comes out of both sides of its own branch."""
    origin = graph[graph.origin(Port(node.name)).node]
    return origin.kind == "Choose" and len(set(map(graph.origin, origin.inputs))) == 1


def _is_plumbing(node: Node, graph: SourceGraph) -> bool:
    origin = graph[graph.origin(Port(node.name)).node]
    if variable_ops.reads_whole(node.op) or origin.kind in ("NewList", "ListLength", "ListWrite"):
        return True
    if graph.dag.succ[node.name] and (is_stored(origin) or origin.kind in ("Choose", "Last")):
        return True  # it only orders other nodes
    if node.kind == "Identity":
        is_snapshot = not node.controls and variable_ops.is_variable(graph[node.inputs[0].node].op)
        is_handle = isinstance(node.keywords.get("operand_type"), ForeignType)
        if is_snapshot or is_handle or (origin.kind == "Last" and _copies_a_loops_limit_too(node, graph)):
            return True
    is_a_loop = node.kind == "Last" or (node.kind == "Copies" and origin.kind == "Last" and len(node.inputs) > 2)
    return is_a_loop or _is_pivot(node, graph)


def _copies_a_loops_limit_too(copy: Node, graph: SourceGraph) -> bool:
    """No author reads a While's result 1. Where that has a copy, all its results got one."""
    whole = copy.inputs[0].node
    return graph[whole].kind == "Copies" and any(user.inputs == [Port(whole, 1)] for user in graph.users(whole))
