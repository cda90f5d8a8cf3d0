"""A loop's variables in the form that matching needs: one for each state, and none that nothing needs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from rewriter._fold.lengths import masked_by_lengths
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop, carried
from rewriter._ir.program import Program
from rewriter._ir.value import Value
from rewriter._lower.lists import written_so_far


def tidy_loops(program: Program) -> None:
    while True:
        values = program.values()
        loops = [value for value in values if value.op is ops.Loop]
        users = walk.users_of(values if loops else ())
        replacements: dict[Value, Value] = {}
        for whole in loops:
            loop, used = Loop.of(whole), {user.attrs["index"]: user for user in users[whole]}
            with whole.beside():
                tidier = _trimmed(loop, used) or _unpacked(loop, used) or _last_steps(loop, used, users)
                tidier = tidier or _out_of_its_list(loop, used, users)
                replacements |= tidier or masked_by_lengths(program, loop, used, users)
        if not replacements:
            return
        program.rewrite(replacements)


def _trimmed(loop: Loop, used: Mapping[int, Value]) -> dict[Value, Value]:
    following, results = loop.next_of, (*loop.carried, *loop.collected)

    def needs(value: Value) -> Sequence[Value]:
        return [following[value]] if value in following else value.inputs if loop.varies(value) else ()

    needed = set(walk.ordered([loop.condition, *(results[index] for index in used)], needs))
    states = [index for index, value in enumerate(loop.carried) if value in needed]
    kept = states + sorted(index for index in used if index >= len(loop.carried))
    if len(kept) == len(results):
        return {}
    variables, collected = (tuple(results[index] for index in part) for part in (states, kept[len(states) :]))
    smaller = replace(loop, carried=variables, following=tuple(following[x] for x in variables), collected=collected)
    return {used[index]: result for index, result in zip(kept, smaller.results()) if index in used}


def _cutters(packed: Value) -> list[Callable[[Value], Value]]:
    """For each operand of a Stack or a Concat, a function that cuts the like part out of another value."""
    axis = packed.attrs.get("axis", 0)
    if packed.op is ops.Stack and packed.rank == 3:
        return [functools.partial(build.take, axis=axis, index=index) for index in range(len(packed.inputs))]
    spans = build.spans(packed) if packed.op is ops.Concat and packed.rank == 2 and axis == 1 else []
    return [functools.partial(build.narrow, axis=axis, start=start, stop=stop) for start, stop in spans]


def _unpacked(loop: Loop, used: Mapping[int, Value]) -> dict[Value, Value]:
    """A variable that packs several states becomes several variables, and is collected in parts too."""
    for now, then in zip(loop.carried, loop.following):
        cutters, axis = _cutters(then), then.attrs.get("axis", 0)
        if cutters and now.attrs["changing"] is not None and axis not in now.attrs["changing"]:
            break
    else:
        return {}
    changing = frozenset(k - (then.op is ops.Stack and k > axis) for k in now.attrs["changing"])
    slots = itertools.count(1 + max(variable.attrs["slot"] for variable in loop.carried))
    parts = [carried(cut(now.inputs[0]), loop.key, next(slots), changing) for cut in cutters]

    def spread(items: Sequence[Value], packed: Value, pieces: Sequence[Value]) -> list[Value]:
        return [piece for item in items for piece in (pieces if item is packed else [item])]

    variables = spread(loop.carried, now, parts)
    following = [piece for old, new in loop.next_of.items() for piece in (then.inputs if old is now else [new])]
    body = [loop.condition, *following, *spread(loop.collected, then, then.inputs)]
    condition, *body = walk.substitute(body, {now: now.graph.op(then.op, *parts, axis=axis)})
    count = len(variables)
    wider = Loop(loop.key, loop.count, condition, tuple(variables), tuple(body[:count]), tuple(body[count:]))
    new = iter(wider.results())
    results = []
    for items, packed, shift in ((loop.carried, now, 0), (loop.collected, then, 1)):
        for item in items:
            pieces = list(itertools.islice(new, len(parts) if item is packed else 1))
            results.append(now.graph.op(then.op, *pieces, axis=axis + shift) if item is packed else pieces[0])
    return {used[index]: results[index] for index in used}


def _out_of_its_list(loop: Loop, used: Mapping[int, Value], users: walk.Users) -> dict[Value, Value]:
    """keras.ops.scan keeps each state as the only item of a list."""

    def is_read(value: Value) -> bool:
        return value.op is ops.ListGather and value.inputs[1].shape == (1,) and value.inputs[1].fill == 0

    for index, (now, then) in enumerate(zip(loop.carried, loop.following)):
        first = written_so_far(now.inputs[0])
        is_overwritten = then.op is ops.ListSet and then.inputs[0] is now and then.inputs[1].scalar == 0
        if not (first and len(first[1]) == 1 and is_overwritten and first[1][0].shape == then.inputs[2].shape):
            continue
        inner = [user for user in users[now] if user is not then and user.op is not ops.Loop]
        outer = users[used[index]] if index in used else []
        if all(map(is_read, (*inner, *outer))) and all(user.op is ops.Loop for user in users[then]):
            state = carried(first[1][0], loop.key, now.attrs["slot"])
            variables = (*loop.carried[:index], state, *loop.carried[index + 1 :])
            following = (*loop.following[:index], then.inputs[2], *loop.following[index + 1 :])
            reads = dict.fromkeys(inner, build.expand_dims(state, 0))
            results = replace(loop, carried=variables, following=following).replaced(reads).results()
            others = {result: results[k] for k, result in used.items() if k != index}
            return others | dict.fromkeys(outer, build.expand_dims(results[index], 0))
    return {}


def _last_steps(loop: Loop, used: Mapping[int, Value], users: walk.Users) -> dict[Value, Value]:
    """The last of a variable's collected values is its final value."""
    results, replacements = loop.results(), {}
    for index, value in enumerate(loop.collected, start=len(loop.carried)):
        for user in users[used[index]] if value in loop.following else ():
            last = (-1, loop.steps - 1) if isinstance(loop.steps, int) else (-1,)
            if user.op is ops.Take and user.attrs["axis"] == 0 and user.attrs["index"] in last:
                replacements[user] = results[loop.following.index(value)]
    return replacements
