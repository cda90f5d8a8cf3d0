"""A loop of the source graph becomes one Loop value."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rewriter._base.errors import ConversionError
from rewriter._ir import build, loop, ops, walk
from rewriter._ir.value import Value
from rewriter._lower.counting import counted_results, joined_by
from rewriter._lower.dense_lists import as_list
from rewriter._lower.lists import as_tensor, likely_rank, ranks_written
from rewriter._source.graph import Node, SourceGraph, SourceLoop
from rewriter._source.places import Port


class _TrialStep(NamedTuple):
    value_of: Callable[[Port], Value]
    current: list[Value]
    following: list[Value]


def is_invariant(carried: Node, source: SourceGraph) -> bool:
    return source.origin(carried.inputs[1]) == Port(carried.name)


def lower_loop(
    gate: Port,
    parts: SourceLoop,
    source: SourceGraph,
    outside: Callable[[Port], Value],
    inside: Callable[[Value, dict[str, Sequence[Value]]], Callable[[Port], Value]],
) -> dict[str, Sequence[Value]]:
    """The value of each of its Last nodes. `inside` lowers the body, given its iteration and its variables."""
    initial = {node.name: outside(node.inputs[0]) for node in parts.carried}
    varying = [node for node in parts.carried if not is_invariant(node, source)]
    key, graph = object(), initial[parts.carried[0].name].graph

    def one_step(changing: Sequence[frozenset[int] | None], ranks: Sequence[int | None]) -> _TrialStep:
        current = [loop.carried(initial[node.name], key, k, changing[k], ranks[k]) for k, node in enumerate(varying)]
        value_of = inside(loop.iteration(graph, key), {node.name: [now] for node, now in zip(varying, current)})
        return _TrialStep(value_of, current, [value_of(node.inputs[1]) for node in varying])

    def settled(ranks: Sequence[int | None]) -> _TrialStep:
        changing: list[frozenset[int] | None] = [frozenset()] * len(varying)
        while True:  # assume that no shape changes, and give up each size for which the body says otherwise
            step = one_step(changing, ranks)
            assumed, changing = changing, [*map(_changing_axes, step.current, step.following)]
            if changing == assumed:
                return step

    step = _with_item_ranks(settled, len(varying), key)
    condition = _tested_first(step.value_of(gate), step, key)
    if condition.rank:
        raise ValueError("its loop's condition is no scalar")
    lasts: dict[str, list[str]] = defaultdict(list)
    for last in parts.lasts:
        lasts[source.origin(last.inputs[0]).node].append(last.name)
    stacked = [now for now, node in zip(step.current, varying) if _is_only_stacked(lasts[node.name], source)]
    finals = initial | dict(zip((node.name for node in varying), _finals(key, condition, step, stacked)))
    return {last: [finals[variable]] for variable, names in lasts.items() for last in names}


def _tested_first(condition: Value, step: _TrialStep, key: object) -> Value:
    """A step may work out whether there is to be another, as in ONNX. That is a test of the variables it leaves."""
    parts = _conjuncts(condition)
    for flag, test in zip(step.current, step.following):
        if flag in parts and (moved := _before_the_step(flag, test, [x for x in parts if x is not flag], step, key)):
            [condition] = walk.substitute([condition], {flag: moved})
    return condition


def _before_the_step(flag: Value, test: Value, others: Sequence[Value], step: _TrialStep, key: object) -> Value | None:
    """`others` are the remaining parts of the condition, which hold during a step."""
    if test is flag:
        return flag.inputs[0]
    tests = [x for x in _conjuncts(test) if x not in others]
    earlier = {then: now for now, then in zip(step.current, step.following) if now is not flag}
    read = walk.ordered(tests, lambda x: () if x in earlier or key not in x.loops else x.inputs)
    if any(x.op in (ops.Carried, ops.Iteration) and key in x.loops and x not in earlier for x in read):
        return None
    moved = walk.substitute(tests, earlier)
    at_first = walk.substitute([*others, *moved], {now: now.inputs[0] for now in step.current})
    ours = {part for x in at_first for part in _conjuncts(x)}
    theirs = {part for x in (*at_first[: len(others)], flag.inputs[0]) for part in _conjuncts(x)}
    both = functools.partial(build.apply, ops.LogicalAnd)
    return functools.reduce(both, moved, flag.graph.const(True)) if ours == theirs else None


def _conjuncts(test: Value) -> list[Value]:
    return [x for x in joined_by(ops.LogicalAnd, test) if not x.fill]


def _finals(key: object, condition: Value, step: _TrialStep, stacked: Sequence[Value]) -> list[Value]:
    """A tensor that the loop fills row by row is a list for the time of the loop."""
    current, following, dense = list(step.current), list(step.following), []
    for k, (now, then) in enumerate(zip(step.current, step.following)):
        if found := as_list(now, then, key, [condition, *following[:k], *following[k + 1 :]]):
            current[k], following[k] = found
            dense.append(k)
    finals = counted_results(key, condition, current, following, [*stacked, *(current[k] for k in dense)])
    for k in dense:
        finals[k] = as_tensor(finals[k], step.current[k].dtype, current[k].inputs[0].inputs[1])
    return finals


def _with_item_ranks(settled: Callable[[Sequence[int | None]], _TrialStep], count: int, key: object) -> _TrialStep:
    """A step may read a list before any write shows its rank. A rank is assumed, and kept if the step bears it out."""
    plain = settled([None] * count)
    inner = walk.ordered(plain.following, lambda value: value.inputs if key in value.loops else ())
    if not any(value.op is ops.ListGather and value.shape is None for value in inner):
        return plain
    ranks = [likely_rank(items) for items in plain.following]
    with contextlib.suppress(ConversionError):
        step = settled(ranks)
        if all(rank is None or ranks_written(items, key) == {rank} for items, rank in zip(step.following, ranks)):
            return step
    return plain


def _is_only_stacked(lasts: Collection[str], source: SourceGraph) -> bool:
    def readers(port: Port) -> list[Port]:
        if port.node not in lasts and source[port.node].kind not in ("Identity", "Copies"):
            return []
        return [Port(user.name, position) for user, position in source.readers(port)]

    found = {source[port.node].kind for port in walk.reach(map(Port, lasts), readers)}
    return found <= {"Last", "Identity", "Copies", "ListStack", "ListLength"}


def _changing_axes(current: Value, following: Value) -> frozenset[int] | None:
    if current.shape is None or following.shape is None or current.rank != following.rank:
        return None
    differing = {axis for axis, (a, b) in enumerate(zip(current.shape, following.shape)) if a != b}
    return current.attrs["changing"] | differing
