"""The nearest cut that leaves out what cannot be converted."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from rewriter._app.analysis import Analysis
from rewriter._emit.blockers import Blocker
from rewriter._ir import ops, walk
from rewriter._ir.value import Value

_LAYERS = frozenset({ops.MatMul, ops.Einsum, *ops.CONVOLUTIONS})


def nearest_cut(analysis: Analysis, blockers: Sequence[Blocker]) -> dict[str, Any] | None:
    """What precedes the recurrent layers is cut off at the inputs, and anything else at the outputs."""
    program, names = analysis.before, {blocker.value.name for blocker in blockers}
    values = program.values()
    users = walk.users_of(values)
    cells = analysis.folding.finder.explained or {value for value in values if value.op in _LAYERS}
    learned, needed = walk.reach(cells, users.__getitem__), set(walk.ordered(cells))
    blocked = [value for value in values if value.name in names and not value.is_constant]
    early = [value for value in blocked if value in needed and value not in learned and not value.loops]
    late = walk.reach((value for value in blocked if value not in early), users.__getitem__)
    changes: dict[str, Any] = {}
    if early:
        changes["inputs"] = _after(analysis, early, users)
    if late:
        changes["outputs"] = _before(analysis, late, learned)
    return changes if changes and all(changes.values()) else None


def _after(analysis: Analysis, early: Collection[Value], users: walk.Users) -> list[str]:
    """The first tensors that can be fed, past the last of these values."""
    traced, before = analysis.before.traced, set(walk.ordered(early))

    def can_be_fed(value: Value) -> bool:
        is_last = value not in before or (value in early and before.isdisjoint(users[value]))
        return is_last and value in traced and value.dtype is not None and value.dtype.kind != "c"

    reached = walk.ordered(early, lambda value: () if can_be_fed(value) else users[value])
    return [traced[value] for value in reached if can_be_fed(value) and value.sizes is None]


def _before(analysis: Analysis, late: Collection[Value], learned: Collection[Value]) -> list[str]:
    program = analysis.before
    states = {state.output for state in analysis.program.states if state.variable}
    own = {name: value for name, value in program.outputs.items() if name in analysis.prepared.tensors}
    kept = [analysis.prepared.tensors[name] for name, value in own.items() if value not in late and name not in states]

    def is_named(value: Value) -> bool:
        return value not in late and value in program.traced and value.dtype is not None and value.dtype.kind != "c"

    lost = [value for value in own.values() if value in late]
    reached = walk.ordered(lost, lambda value: () if is_named(value) or value.op is ops.Dim else value.inputs)
    last = [value for value in reached if is_named(value) and value in learned and value.sizes is None]
    inner = set(walk.ordered(operand for value in last for operand in value.inputs))
    return list(dict.fromkeys([*kept, *(_best_name(analysis, value) for value in last if value not in inner)]))


def _best_name(analysis: Analysis, value: Value) -> str:
    """A tensor that its author named is better than a rearranged copy of it."""
    traced = analysis.before.traced
    views = walk.ordered([value], lambda each: each.inputs[:1] if each.op in (ops.Transpose, ops.Reshape) else ())
    named = (analysis.prepared.marked(traced[view]) for view in reversed(views) if view in traced)
    return next(filter(None, named), traced[value])
