"""A latch is a variable that a call sets to a constant, such as "the first frame has been seen".

Its write looks like an initialiser or a reset. But it stores what the variable does not start with.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from rewriter._front.tensorflow import kinds, variable_ops
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.prepare.variables import Variable
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.value import Array
from rewriter._ir.walk import reach

_WAITERS = ("NoOp", "Identity", "ReadVariableOp")


def is_an_initialiser(write: str, variable: Variable) -> bool:
    """An initialiser and a reset look alike. TensorFlow itself tells them apart by this name."""
    return write.startswith(f"{variable.name}/Assign")


def latching_writes(model: Model, variable: Variable, updates: Collection[str]) -> list[str]:
    """`variable` gets nothing but constants. `updates` holds the writes that carry other states from call to call."""
    graph, translator = model.graph, Translator(model.graph)
    stores = [write for write in variable.writes if variable_ops.overwrites(write.op)]
    values = {write.name: translator.constant(write.inputs[-1]) for write in stores}
    start = next((value for name, value in values.items() if is_an_initialiser(name, variable)), None)
    if variable.nodes[0].op == "Const":
        start = array_of(variable.nodes[0].attrs["value"], variable.name)
    start = np.zeros(()) if start is None else start
    changes = {name: value for name, value in values.items() if value is not None and (value != start).any()}
    changes = {name: value for name, value in changes.items() if not is_an_initialiser(name, variable)}
    if grouped := [name for name in changes if not _run_with(graph, name).isdisjoint(updates)]:
        return grouped
    stored = model.checkpoint.value(variable.name) if model.checkpoint and changes else None
    is_a_flag = all(map(_is_off_or_on, [start, *changes.values(), *([] if stored is None else [stored])]))
    return list(changes) if changes and is_a_flag and not _steers_a_draw(graph, variable.nodes[0]) else []


def _is_off_or_on(value: Array) -> bool:
    return bool((value == 0).all() or (value == 1).all())


def _run_with(graph: SourceGraph, write: str) -> set[str]:
    """What runs in one go with a write: what it waits for, and all else that a group with it waits for."""
    waiting = reach([write], lambda name: [later for later in graph.dag.succ[name] if graph[later].op in _WAITERS])
    return graph.upstream(waiting)


def _steers_a_draw(graph: SourceGraph, variable: Node) -> bool:
    """Such a flag tells training from inference."""
    return any(graph[name].op in kinds.RANDOM | kinds.UNIFORM for name in graph.downstream([variable.name]))
