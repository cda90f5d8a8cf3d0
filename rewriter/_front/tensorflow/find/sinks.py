"""The results that nothing reads, less the plumbing of loops, branches and variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.load.attributes import ForeignType
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import roles
from rewriter._front.tensorflow.translate.guards import EXITS, MERGES, SWITCHES
from rewriter._front.tensorflow.translate.results import result_count


def find_sinks(graph: SourceGraph, saved: Collection[str], cuts: Collection[str]) -> list[Port]:
    """The results that depend on an input or a state, and that nothing reads.

    `saved` holds the nodes of the file itself: what an inlined function leaves unused is no output.
    """
    writes = [node.name for node in graph.where(roles.may_mutate) if node.inputs]
    written = [graph.origin(graph[name].inputs[0]).node for name in writes if graph[name].inputs]
    sources = [*(node.name for node in graph.with_op(*roles.PLACEHOLDERS)), *cuts]
    training = graph.downstream(node.name for node in graph.where(roles.is_training_or_saving))
    dependent = graph.downstream([*sources, *written], controls=False) - training - {*sources, *writes}
    dependent -= {node.name for node in graph.where(_is_chore)}
    candidates = dependent.intersection(saved)
    unread = candidates.difference([port.node for node in graph for port in node.inputs])
    sinks = [graph[name] for name in unread if not _is_plumbing(graph[name], graph)]
    if not sinks:  # perhaps a summary, a loss or a write reads the result, or it is a loop's exit itself
        unread = candidates.difference([port.node for name in candidates for port in graph[name].inputs])
        sinks = [graph[name] for name in unread if not _is_pivot(graph[name], graph)]
    waiting = graph.downstream(writes)
    sinks = [node for node in sinks if node.name in waiting] or sinks
    return [Port(node.name, n) for node in sorted(sinks, key=lambda node: node.name) for n in range(_wanted(node))]


def _wanted(node: Node) -> int:
    """The further results of these ops serve only gradients."""
    return 1 if node.op in MERGES or node.op.startswith("FusedBatchNorm") else result_count(node)


def leftover_stacks(graph: SourceGraph, sinks: Sequence[Port]) -> list[Port]:
    """A layer stacks its steps whether or not its caller wants them, and an unpruned graph keeps that stack.

    The evidence: it has TensorFlow's default name, every other result was marked with an Identity, and those
    results are computed from all of its parts.
    """
    stacks = [port for port in sinks if graph[port.node].op == "Pack" and re.fullmatch(r"stack(_\d+)?", port.node)]
    marked = [port.node for port in sinks if port not in stacks]
    if not stacks or any(graph[name].op != "Identity" for name in marked):
        return []
    needed = graph.upstream(marked, controls=False)
    return [
        port for port in stacks if len(parts := graph[port.node].inputs) > 2 and all(p.node in needed for p in parts)
    ]


def _is_chore(node: Node) -> bool:
    chores = ("Assert", "NoOp", "VarIsInitializedOp", "IsVariableInitialized", "PrintV2", "NextIteration", "LoopCond")
    return node.op in chores or "Summary" in node.op


def _is_pivot(node: Node, graph: SourceGraph) -> bool:
    """A copy of a branch's start, or of the predicate as it comes out of both branches."""
    origin = graph[graph.origin(Port(node.name)).node]
    if origin.op not in MERGES:
        return origin.op in SWITCHES
    sides = [graph[graph.origin(port).node] for port in origin.inputs]
    return all(side.op in SWITCHES and len(set(map(graph.origin, side.inputs))) == 1 for side in sides)


def _is_plumbing(node: Node, graph: SourceGraph) -> bool:
    origin = graph[graph.origin(Port(node.name)).node]
    is_list = origin.op.startswith(("TensorList", "TensorArray")) and not any(
        word in origin.op for word in ("Stack", "Gather", "Concat", "GetItem", "Read")
    )
    is_stored = variable_ops.is_variable(origin.op) or variable_ops.reads_whole(origin.op)
    only_orders = bool(graph.dag.succ[node.name]) and (is_stored or origin.op in (*MERGES, *EXITS, "Const"))
    is_loop = node.op in EXITS or (node.op == "IdentityN" and origin.op in EXITS and len(node.inputs) > 2)
    is_snapshot = (
        node.op == "Identity" and not node.controls and variable_ops.is_variable(graph[node.inputs[0].node].op)
    )
    # TensorFlow makes these with each variable and each assignment.
    if is_snapshot or variable_ops.reads_whole(node.op) or variable_ops.asks_if_initialised(node.op):
        return True
    is_handle = node.op == "Identity" and isinstance(node.attrs.get("T"), ForeignType)
    return _is_pivot(node, graph) or is_list or only_orders or is_loop or is_handle or _wraps_an_exit(node, graph)


def _wraps_an_exit(node: Node, graph: SourceGraph) -> bool:
    """Outside functions, TensorFlow copies every result of a While, even its iteration limit."""
    if node.op != "Identity" or not node.inputs or graph[graph.origin(node.inputs[0]).node].op not in EXITS:
        return False
    loop = node.inputs[0].node
    return graph[loop].op == "IdentityN" and any(user.inputs == [Port(loop, 1)] for user in graph.users(loop))
