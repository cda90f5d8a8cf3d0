"""The graph as it would be if some groups of values were one node each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import networkx as nx

from rewriter._ir import walk
from rewriter._ir.value import Value

Group = TypeVar("Group")


def contracted(
    roots: Sequence[Value], owners: Mapping[Value, Group], inputs_of: Callable[[Group], Sequence[Value]]
) -> nx.DiGraph[Any]:
    """What the roots need. A value of a group is there only if something outside the group reads it."""

    def needs(node: Any) -> Sequence[Any]:
        if not isinstance(node, Value):
            return inputs_of(node)
        return [owners[node]] if node in owners else node.inputs

    graph: nx.DiGraph[Any] = nx.DiGraph()
    for node in walk.ordered(roots, needs):
        graph.add_node(node)
        graph.add_edges_from((operand, node) for operand in needs(node))
    return graph
