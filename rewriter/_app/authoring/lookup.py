"""From the node that the user names to its value."""

from __future__ import annotations

from rewriter._app.analysis import Analysis
from rewriter._base.errors import UsageError
from rewriter._ir.value import Value


def values_at(analysis: Analysis, name: str) -> list[Value]:
    (node, known), live = analysis.prepared.node_at(name), analysis.folding.finder.values
    found = [value for value in live if value in known] or [value for value in live if value.name == node]
    if not found:
        raise UsageError(f"--at names '{name}', which the outputs do not need.", "Name a node inside a step.")
    return found
