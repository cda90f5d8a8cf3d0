"""Plain numbers in the source graph that equal the length. Nothing tells whether they mean it."""

from __future__ import annotations

import math
from collections.abc import Collection

from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.scalars import ARITHMETIC, COPIES


def literals_equal_to(graph: SourceGraph, results: Collection[Port], lengths: Collection[int]) -> list[str]:
    """A note for each length that arithmetic uses as a constant, or one over which it does."""
    notes = []
    used = graph.upstream((port.node for port in results), controls=False) if lengths else set()
    for length in sorted(length for length in lengths if length > 1):
        constants = [node for node in graph.with_op("Const") if node.name in used and _equals(node, length)]
        names = [node.name for node in constants if _is_computed_with(node, graph)]
        if names:
            place = f"'{names[0]}'" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
            notes.append(f"The constant {place} matches the old length of {length}, and stays. Check that it should.")
    return notes


def _equals(node: Node, length: int) -> bool:
    array = array_of(node.attrs["value"], node.name)
    if array.size != 1 or array.dtype.kind not in "fiu":
        return False
    return any(math.isclose(array.item(), number, rel_tol=1e-6) for number in (length, 1 / length))


def _is_computed_with(constant: Node, graph: SourceGraph) -> bool:
    """A shape does not count, and nor does a loop's limit: those are freed."""
    copies = [constant]
    for node in copies:
        for user in graph.users(node.name):
            if user.op in COPIES and user.op != "IdentityN" and user not in copies:
                copies.append(user)
            elif (user.op in ARITHMETIC or user.op == "Fill") and not _limits_a_loop(user, graph):
                return True
    return False


def _limits_a_loop(node: Node, graph: SourceGraph) -> bool:
    later = [node]
    for each in later:
        passing = (*COPIES, "Less", "LogicalAnd", "Minimum", "LoopCond")
        later += [user for user in graph.users(each.name) if user.op in passing and user not in later][:4]
        if each.op == "LoopCond" or len(later) > 32:
            return each.op == "LoopCond"
    return False
