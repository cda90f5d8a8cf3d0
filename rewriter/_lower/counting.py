"""The proof that a loop visits each step once, in order: from its counters, its condition and its writes."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from rewriter._ir import build, loop, ops, walk
from rewriter._ir.loop import UNBOUNDED, Loop
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import Free, Size
from rewriter._ir.value import INT32, Value
from rewriter._lower.lists import full_list, padded, written_so_far


def counted_results(
    key: object, condition: Value, current: Sequence[Value], following: Sequence[Value], stacked: Collection[Value]
) -> list[Value]:
    """The last value of each loop variable. Counters become the iteration, and lists collected values.

    The lists that are only `stacked` afterwards must have items of one shape, whether or not that can be seen.
    """
    graph = condition.graph
    step = loop.iteration(graph, key)
    counters = {now: _counter(now, then, step) for now, then in zip(current, following)}
    replaced = {now: value for now, value in counters.items() if value is not None}
    condition, *following = walk.rewrite([condition, *following], replaced)
    users = walk.users_of(walk.ordered([condition, *following], lambda v: v.inputs if key in v.loops else ()))
    is_even = functools.partial(_keeps_its_shape, key=key, following=dict(zip(current, following)))
    lists = {}
    for now, then in zip(current, following):
        if _only_collects(now, then, users) and _filled(then, step) and (now in stacked or is_even(then.inputs[2])):
            lists[now] = then
    states = {now: then for now, then in zip(current, following) if now not in lists}
    bounds, tests = _bounds(condition, step)
    collected = [then.inputs[2] for then in lists.values()]
    changing = {now: then for now, then in states.items() if now not in replaced}
    count = run = _least(bounds, step)
    body = [*changing.values(), *collected]
    if len(bounds) > 1 and not tests:
        others = [bound for bound in bounds if not _idle_past(bound, step, changing, collected)]
        if others and _covers_all(_least(others, step), step, body, lists):
            run = _least(others, step)
    rest = functools.reduce(lambda a, b: build.apply(ops.LogicalAnd, a, b), tests or [graph.const(True)])
    whole = Loop(key, run, rest, tuple(states), tuple(states.values()), tuple(collected))
    finals = dict(zip([*states, *lists], whole.results()))
    if not tests:
        steps = count if size_in(count) is not None else build.apply(ops.Maximum, count, 0)
        finals |= dict(zip(replaced, walk.substitute(list(replaced.values()), {step: steps})))
    for now, then in lists.items():
        finals[now] = _collected_list(then, step, finals[now])
    return [finals[now] for now in current]


def _least(bounds: Sequence[Value], step: Value) -> Value:
    bounds = bounds or [step.graph.const(UNBOUNDED, INT32)]
    least = functools.reduce(functools.partial(build.apply, ops.Minimum), bounds)
    return step.graph.const(0, INT32) if (least.scalar or 0) < 0 else least


def _covers_all(count: Value, step: Value, body: Sequence[Value], lists: Iterable[Value]) -> bool:
    """Whether every sequence that the loop reads or fills has this many steps, so that none shows an early end."""
    inside = walk.ordered(body, lambda value: value.inputs if value.loops >= step.loops else ())
    reads = [value for value in inside if value.op is ops.Gather and value.inputs[1] is step]
    lengths = [read.inputs[0].size(read.attrs["axis"]) for read in reads]
    sizes = [None if length is None else build.size_value(step.graph, length) for length in lengths]
    sizes += [(written_so_far(now.inputs[0]) or [None])[0] for now in lists]
    return all(size is count for size in sizes)


def _counter(now: Value, then: Value, step: Value) -> Value | None:
    if now.dtype != INT32 or now.shape != () or then.op not in (ops.Add, ops.Sub) or now not in then.inputs:
        return None
    stride = then.inputs[1 if then.inputs[0] is now else 0].scalar
    if stride not in (1, -1) or (then.op is ops.Sub and then.inputs[0] is not now):
        return None
    start = now.inputs[0]
    if (stride == 1) == (then.op is ops.Add):
        return step if start.scalar == 0 else start + step
    return start - step


def _bounds(condition: Value, step: Value) -> tuple[list[Value], list[Value]]:
    """The limits that a condition sets on the iteration, and the tests that remain."""
    bounds: list[Value] = []
    tests: list[Value] = []
    for test in joined_by(ops.LogicalAnd, condition):
        bound = _bound(test, step)
        if bound is None or bound.loops >= step.loops or bound.shape != ():
            if not test.fill:
                tests.append(test)
        else:
            parts = map(_settled, joined_by(ops.Minimum, bound))
            bounds += [part for part in parts if part.scalar != UNBOUNDED]
    looser = {bound for bound in bounds if bound.op is ops.Maximum and not set(bounds).isdisjoint(bound.inputs)}
    return [bound for bound in dict.fromkeys(bounds) if bound not in looser], tests


def _settled(bound: Value) -> Value:
    """A loop's count is proved against the sizes that its sequences have now."""
    parts = walk.ordered([bound], lambda x: () if x.op in (ops.Measure, ops.Dim) or x.shape else x.inputs)
    measures = {part: part.definition.lowered() or part for part in parts if part.op is ops.Measure}
    return walk.rewrite([bound], measures)[0] if measures else bound


def _bound(test: Value, step: Value) -> Value | None:
    negated = test.op is ops.LogicalNot
    less = test.inputs[0] if negated else test
    if less.op is not ops.Less:
        return None
    counter, limit = less.inputs
    if counter is step:
        return None if negated else limit
    if counter.op == (ops.Sub if negated else ops.Add) and counter.inputs[1] is step:
        start = counter.inputs[0]
        if negated:  # start - step >= limit
            return start - limit + 1
        return limit - start
    return None


def joined_by(op: type[ops.Op], value: Value) -> list[Value]:
    return [part for part in walk.ordered([value], lambda v: v.inputs if v.op == op else ()) if part.op != op]


def _idle_past(bound: Value, step: Value, states: dict[Value, Value], collected: Sequence[Value]) -> bool:
    """Whether `bound` only stops the loop early at the longest row, past which it would change nothing."""
    longest = [part for part in joined_by(ops.Maximum, bound) if part.op is ops.Max and part.inputs[0].rank == 1]
    if not longest:
        return False
    live = build.apply(ops.Less, step, longest[0].inputs[0])

    def idles_as(value: Value, idle: Value) -> bool:
        if value.op is ops.Concat and value.attrs["axis"] == 1 and (spans := build.spans(value)):
            parts = [build.narrow(idle, 1, *span) if idle.shape else idle for span in spans]
            return all(map(idles_as, value.inputs, parts))
        is_masked = value.op is ops.Where and value.inputs[0] is build.by_row(live, value.rank or 2)
        return is_masked and value.inputs[2].equals(idle)

    zero = step.graph.const(0)
    return all(map(idles_as, states.values(), states)) and all(idles_as(value, zero) for value in collected)


def _filled(write: Value, step: Value) -> str | None:
    """How a loop fills a list: "forwards" after what it holds, "backwards", or "last" into its only item."""
    now, index, _ = write.inputs
    before = written_so_far(now.inputs[0])
    if before is None:
        return None
    size, items = before
    if index is (size.graph.const(len(items), INT32) + step if items else step):
        return "forwards"
    if not items and size.scalar == 1 and index.scalar == 0:
        return "last"
    if not items and index is size - 1 - step:
        return "backwards"
    return None


def _collected_list(write: Value, step: Value, rows: Value) -> Value:
    before = written_so_far(write.inputs[0].inputs[0])
    assert before is not None
    size, items = before
    match _filled(write, step):
        case "last":
            return full_list(build.expand_dims(build.take(rows, 0, -1), 0))
        case "backwards":
            return full_list(build.reverse(padded(size, rows), 0))
    return full_list(padded(size, build.concat([build.stack(items), rows], 0) if items else rows))


def _only_collects(now: Value, then: Value, users: Mapping[Value, Sequence[Value]]) -> bool:
    return then.op is ops.ListSet and then.inputs[0] is now and users[now] == [then] and not users.get(then)


def _keeps_its_shape(item: Value, key: object, following: Mapping[Value, Value]) -> bool:
    """Whether an item has the same shape in every step of the loop.

    A size that changes in the loop goes back to states, and to the sizes that were broadcast against each other.
    If the later steps bring in no size that the first one lacks, it stays: h + x has the rows of both from the start.
    """

    def parts(size: Size | None, ever: bool) -> list[Size | None]:
        if not isinstance(size, Free) or not any(key in symbol.origin.loops for symbol in size.symbols):
            return []
        symbol = size.symbols[0]
        if size != Free(1, (symbol,)) or not (symbol.covers or symbol.origin in following):
            return [None]
        if symbol.covers:
            return list(symbol.covers)
        first, later = symbol.origin.inputs[0].size(symbol.axis), following[symbol.origin].size(symbol.axis)
        return [first, later] if ever else [first]

    def sources(size: Size | None, ever: bool) -> set[Size | None]:
        return {part for part in walk.reach([size], lambda each: parts(each, ever)) if not parts(part, ever)}

    return item.shape is not None and all(sources(n, True) == sources(n, False) - {None} for n in item.shape)
