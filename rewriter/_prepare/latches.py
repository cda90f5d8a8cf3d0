"""A latch is a variable that a call sets to a constant, such as "the first frame has been seen".

Its write looks like an initialiser or a reset. But it stores what the variable does not start with.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._lower.translator import Translator
from rewriter._prepare.variables import SourceVariable
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.model import SourceModel

_WAITERS = ("Wait", "Identity")


def latching_writes(model: SourceModel, variable: SourceVariable, updates: Collection[str]) -> list[str]:
    """`variable` gets nothing but constants. `updates` holds the writes that carry other states from call to call."""
    graph, translator = model.graph, Translator(model.graph)
    stores = [write for write in variable.writes if variable_ops.overwrites(write.op)]
    values = {write.name: translator.constant(write.inputs[-1]) for write in stores}
    start = next((value for name, value in values.items() if variable.is_initialised_by(name)), None)
    if variable.nodes[0].kind == "Constant":
        start = variable.nodes[0].array
    start = np.zeros(()) if start is None else start
    changes = {name: value for name, value in values.items() if value is not None and (value != start).any()}
    changes = {name: value for name, value in changes.items() if not variable.is_initialised_by(name)}
    if grouped := [name for name in changes if not _run_with(graph, name).isdisjoint(updates)]:
        return grouped
    stored = model.storage.value(variable.name) if changes else None
    is_a_flag = all(map(_is_off_or_on, [start, *changes.values(), *([] if stored is None else [stored])]))
    return list(changes) if changes and is_a_flag and not _steers_a_draw(graph, variable.nodes[0]) else []


def _is_off_or_on(value: Array) -> bool:
    return bool((value == 0).all() or (value == 1).all())


def _run_with(graph: SourceGraph, write: str) -> set[str]:
    """What runs in one go with a write: what it waits for, and all else that a group with it waits for."""

    def waiters(name: str) -> list[str]:
        later = map(graph.__getitem__, graph.dag.succ[name])
        return [node.name for node in later if node.kind in _WAITERS or variable_ops.reads_whole(node.op)]

    return graph.upstream(reach([write], waiters))


def _steers_a_draw(graph: SourceGraph, variable: Node) -> bool:
    """Such a flag tells training from inference."""
    return any(graph[name].kind in kinds.DRAWS for name in graph.downstream([variable.name]))
