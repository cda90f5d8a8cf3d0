"""The pin or the nearest cut that gets round what cannot be converted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rewriter._app.analysis import Analysis
from rewriter._emit.blockers import Blocker
from rewriter._ir import ops, walk
from rewriter._ir.ops.definition import NeedsConstantError
from rewriter._ir.sizes import Free
from rewriter._ir.value import Value

_NEAR = 100  # tensors that are tried as the one place to cut
_LAYERS = frozenset({ops.MatMul, ops.Einsum, *ops.CONVOLUTIONS})


def way_round(analysis: Analysis, blockers: Sequence[Blocker]) -> dict[str, Any] | None:
    needs = [blocker.reason for blocker in blockers if isinstance(blocker.reason, NeedsConstantError)]
    tensors = analysis.before.traced | {x: analysis.prepared.tensors.get(k) for k, x in analysis.before.inputs.items()}
    pins = [f"{tensor}={need.example}" for need in needs if (tensor := tensors.get(need.operand))]
    return {"pin": list(dict.fromkeys(pins))} if pins else _nearest_cut(analysis, blockers)


def _nearest_cut(analysis: Analysis, blockers: Sequence[Blocker]) -> dict[str, Any] | None:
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
        changes["inputs"] = _meeting_point(analysis, early, users, learned) or _after(analysis, early, users)
    if late:
        changes["outputs"] = _before(analysis, late, learned)
    return changes if changes and all(changes.values()) else None


def _meeting_point(
    analysis: Analysis, early: Collection[Value], users: walk.Users, learned: Collection[Value]
) -> list[str]:
    """One tensor that replaces all the inputs of these values, as ids do for words that are looked up or hashed."""
    program = analysis.before
    replaced = {value for value in walk.ordered(early) if value.op is ops.Input}.union(early)
    later = walk.reach(early, lambda value: [user for user in users[value] if user not in learned])
    for point in [value for value in program.values() if value in later and _is_named(analysis, value)][:_NEAR]:
        if replaced.difference([point]).isdisjoint(_needed_above(program.outputs.values(), point)):
            return [program.traced[point]]
    return []


def _needed_above(results: Iterable[Value], point: Value) -> list[Value]:
    """A size that `point` has too is read from it after the cut."""
    own = {symbol for size in point.shape or () if isinstance(size, Free) for symbol in size.symbols}
    sizes = {(symbol.origin, symbol.axis) for symbol in own}

    def operands(value: Value) -> Sequence[Value]:
        is_its_size = value.op is ops.Dim and (value.inputs[0], value.attrs["axis"]) in sizes
        return () if value is point or is_its_size else value.inputs

    return walk.ordered(results, operands)


def _is_named(analysis: Analysis, value: Value) -> bool:
    is_tensor = value.dtype is not None and value.dtype.kind != "c"
    return is_tensor and value in analysis.before.traced and value.sizes is None


def _after(analysis: Analysis, early: Collection[Value], users: walk.Users) -> list[str]:
    """The first tensors that can be fed, past the last of these values."""
    traced, before = analysis.before.traced, set(walk.ordered(early))

    def can_be_fed(value: Value) -> bool:
        is_last = value not in before or (value in early and before.isdisjoint(users[value]))
        return is_last and _is_named(analysis, value)

    reached = walk.ordered(early, lambda value: () if can_be_fed(value) else users[value])
    return [traced[value] for value in reached if can_be_fed(value)]


def _before(analysis: Analysis, late: Collection[Value], learned: Collection[Value]) -> list[str]:
    program = analysis.before
    states = {state.output for state in analysis.program.states if state.variable}
    own = {name: value for name, value in program.outputs.items() if name in analysis.prepared.tensors}
    kept = [analysis.prepared.tensors[name] for name, value in own.items() if value not in late and name not in states]

    def is_named(value: Value) -> bool:
        return value not in late and _is_named(analysis, value)

    lost = [value for value in own.values() if value in late]
    reached = walk.ordered(lost, lambda value: () if is_named(value) or value.op is ops.Dim else value.inputs)
    last = [value for value in reached if is_named(value) and value in learned]
    inner = set(walk.ordered(operand for value in last for operand in value.inputs))
    return list(dict.fromkeys([*kept, *(_best_name(analysis, value) for value in last if value not in inner)]))


def _best_name(analysis: Analysis, value: Value) -> str:
    """A tensor that its author named is better than a rearranged copy of it."""
    traced = analysis.before.traced
    views = walk.ordered([value], lambda each: each.inputs[:1] if each.op in (ops.Transpose, ops.Reshape) else ())
    named = (analysis.prepared.marked(traced[view]) for view in reversed(views) if view in traced)
    return next(filter(None, named), traced[value])
