"""A loop that runs every row to the end, and is cut to each row's length afterwards, is a masked loop.

That is how LSTMBlockFusedCell takes lengths: it zeroes the later outputs, and picks the states out of all steps.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rewriter._fold.directions import counts_up
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.ops.definition import Axis, Fate
from rewriter._ir.program import Program
from rewriter._ir.value import INT32, Value
from rewriter._match.masks import keeps_rows_apart

_SPREADING = (ops.Cast, ops.Tile, ops.BroadcastTo, ops.ExpandDims, ops.Reshape, ops.Transpose)


def masked_by_lengths(program: Program, loop: Loop, used: Mapping[int, Value], users: walk.Users) -> dict[Value, Value]:
    sequences = {used[k]: step for k, step in enumerate(loop.collected, len(loop.carried)) if k in used}
    picks = {pick: (sequence, *found) for sequence in sequences for pick, found in _picks(sequence, users).items()}
    all_lengths = {lengths for _, _, lengths in picks.values()}
    if len(all_lengths) != 1 or len(sequences) < len(used) or not _has_separate_rows(loop):
        return {}
    [lengths] = all_lengths
    positions = {then: position for position, then in enumerate(loop.following)}
    for sequence, initial, _ in picks.values():
        position = positions.get(sequences[sequence])
        if position is None or initial is not build.expand_dims(loop.initial[position], 0):
            return {}
    longest = build.reduce(ops.Max, lengths, [0])
    shown = _masked(sequences, users, [longest])  # no mask has cut each row to its length yet
    joined = {pick.inputs[0] for pick in picks}
    forms = _masked(sequences, users, [lengths, longest])  # behind masks that keep each row's own steps
    is_read_elsewhere = any(user not in forms | joined for form in shown for user in users[form])
    if is_read_elsewhere or any(user not in picks for each in joined for user in users[each]):
        return {}
    if not (shown | joined).isdisjoint(program.outputs.values()) or any(x.inputs[1] not in forms for x in joined):
        return {}
    for value in shown | joined:
        program.traced.pop(value, None)
    live = build.expand_dims(build.apply(ops.Less, loop.iteration, build.cast(lengths, INT32)), 1)
    following = tuple(build.apply(ops.Where, live, then, now) for now, then in zip(loop.carried, loop.following))
    collected = tuple(build.apply(ops.Where, live, step, 0) for step in sequences.values())
    results = replace(loop, following=following, collected=collected).results()
    zeroed: dict[Value, Value] = {}
    for old, new in zip(sequences, results[len(loop.carried) :]):
        zeroed |= dict.fromkeys(_masked([old], users, [lengths, longest]), new)
    return zeroed | {pick: results[positions[sequences[sequence]]] for pick, (sequence, _, _) in picks.items()}


def _has_separate_rows(loop: Loop) -> bool:
    states = set(loop.carried)
    for value in loop.body():
        if any(x in states and not keeps_rows_apart(value, x) for x in value.inputs):
            return False
        if not states.isdisjoint(value.inputs):
            states.add(value)
    return bool(loop.condition.fill) and all(value.rank == 2 for value in (*loop.carried, *loop.collected))


def _picks(sequence: Value, users: walk.Users) -> dict[Value, tuple[Value, Value]]:
    """Each concat(initial, sequence)[lengths[row], row], with that initial state and those lengths."""
    found = {}
    for form in walk.reach([sequence], lambda value: [user for user in users[value] if _mask_of(user, value)]):
        for joined in (user for user in users[form] if user.op is ops.Concat and user.inputs[1:] == (form,)):
            for pick in (user for user in users[joined] if user.op is ops.GatherNd and joined.attrs["axis"] == 0):
                places = pick.inputs[1]
                is_pair = places.op is ops.Stack and places.rank == 2 and places.attrs["axis"] == 1
                if is_pair and len(places.inputs) == 2 and counts_up(places.inputs[1]):
                    found[pick] = joined.inputs[0], places.inputs[0]
    return found


def _mask_of(user: Value, value: Value) -> Value | None:
    """What a product or a selection multiplies `value` by."""
    if user.rank != value.rank or user.size(-1) != value.size(-1):
        return None
    if user.op is ops.Where and user.inputs[1] is value and user.inputs[2].fill == 0:
        return user.inputs[0]
    return user.other_operand(value) if user.op is ops.Mul else None


def _masked(sequences: Iterable[Value], users: walk.Users, limits: Sequence[Value]) -> set[Value]:
    """The sequences, and all that masks with one of these limits make of them."""
    return walk.reach(sequences, lambda x: [user for user in users[x] if _limit_of(_mask_of(user, x)) in limits])


def _limit_of(mask: Value | None) -> Value | None:
    """The lengths, or the one number, below which a mask of [time, batch, width] is on."""
    axes = {0: 0, 1: 1}  # where time and the rows are
    if mask is None or mask.rank != 3:
        return None
    while mask.op in _SPREADING and mask.inputs[0].shape is not None:
        flows = {fate: axis for position, axis, fate in mask.definition.flows() if position == 0}
        axes = {key: flows[Axis(Fate.KEPT, k)] for key, k in axes.items() if Axis(Fate.KEPT, k) in flows}
        mask = mask.inputs[0]
    if mask.op is not ops.Less or 0 not in axes or mask.rank != len(axes):
        return None
    times, limit = mask.inputs
    if times.rank != 1 or not counts_up(times) or axes[0] != len(axes) - 1:
        return None
    if limit.shape == ():
        return limit
    return build.take(limit, 1, 0) if limit.rank == 2 and limit.size(1) == 1 else None
