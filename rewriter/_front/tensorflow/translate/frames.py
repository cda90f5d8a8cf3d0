"""An Enter, Merge, Switch, NextIteration, Exit frame becomes one Loop value."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rewriter._base.errors import ConversionError
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.translate.counting import counted_results
from rewriter._front.tensorflow.translate.dense_lists import as_list
from rewriter._front.tensorflow.translate.guards import ENTERS, EXITS, MERGES, SWITCHES
from rewriter._front.tensorflow.translate.lists import WHOLE_READS, as_tensor, likely_rank, ranks_written
from rewriter._ir import loop, ops, walk
from rewriter._ir.value import Value


class LoopVariable(NamedTuple):
    head: str  # its Merge
    initial: Port
    following: Port
    switches: list[str]
    exits: list[str]


@dataclass(eq=False)
class Frame:
    enters: list[Node] = field(default_factory=list)
    variables: list[LoopVariable] = field(default_factory=list)
    condition: Port | None = None


class Translating(Protocol):
    def value(self, port: Port) -> Value: ...


class _Step(NamedTuple):
    body: Translating
    current: list[Value]
    following: list[Value]


def find_frames(source: SourceGraph) -> dict[str, Frame]:
    """The frame that each Exit leaves."""
    frames: dict[bytes, Frame] = defaultdict(Frame)
    for enter in source.with_op(*ENTERS):
        frame = frames[enter.attrs.get("frame_name", b"")]
        frame.enters.append(enter)
        for head in (node for node in source.users(enter.name) if node.op in MERGES):
            back = [port for port in head.inputs if source[port.node].op == "NextIteration"]
            switches = [node for node in source.users(head.name) if _tests_a_loop(source, node)]
            exits = [n.name for switch in switches for n in source.users(switch.name) if n.op in EXITS]
            if back and enter.inputs:
                names = [switch.name for switch in switches]
                frame.variables.append(LoopVariable(head.name, enter.inputs[0], back[0], names, exits))
            if switches:
                frame.condition = switches[0].inputs[1]
    return {name: frame for frame in frames.values() for variable in frame.variables for name in variable.exits}


def _tests_a_loop(source: SourceGraph, node: Node) -> bool:
    return node.op in SWITCHES and source[source.origin(node.inputs[-1]).node].op == "LoopCond"


def is_invariant(variable: LoopVariable, source: SourceGraph) -> bool:
    passed_on = source[variable.following.node].inputs
    return bool(passed_on) and source.origin(passed_on[0]).node in variable.switches


def raise_loop(
    frame: Frame,
    source: SourceGraph,
    outside: Callable[[Port], Value],
    inside: Callable[[Frame, Value, dict[str, Sequence[Value]]], Translating],
) -> dict[str, Sequence[Value]]:
    """The value of each of the frame's exits."""
    assert frame.condition is not None
    key, graph = object(), outside(frame.variables[0].initial).graph
    invariant = [variable for variable in frame.variables if is_invariant(variable, source)]
    varying = [variable for variable in frame.variables if variable not in invariant]

    def one_step(changing: Sequence[frozenset[int] | None], ranks: Sequence[int | None]) -> _Step:
        current = [loop.carried(outside(v.initial), key, k, changing[k], ranks[k]) for k, v in enumerate(varying)]
        heads: dict[str, Sequence[Value]] = {v.head: [outside(v.initial)] for v in invariant}
        heads |= {variable.head: [value] for variable, value in zip(varying, current)}
        body = inside(frame, loop.iteration(graph, key), heads)
        return _Step(body, current, [body.value(variable.following) for variable in varying])

    def settled(ranks: Sequence[int | None]) -> _Step:
        changing: list[frozenset[int] | None] = [frozenset()] * len(varying)
        while True:  # assume that no shape changes, and give up each size for which the body says otherwise
            step = one_step(changing, ranks)
            assumed, changing = changing, [*map(_changing_axes, step.current, step.following)]
            if changing == assumed:
                return step

    body, current, following = _with_item_ranks(settled, len(varying), key)
    condition = body.value(frame.condition)
    if condition.rank:
        raise ValueError("its loop's condition is no scalar")
    stacked = [now for now, variable in zip(current, varying) if _is_only_stacked(variable, source)]
    dense = {}
    for k, (now, then) in enumerate(zip(current, following)):
        if found := as_list(now, then, key, [condition, *following[:k], *following[k + 1 :]]):
            dense[k], (current[k], following[k]) = now, found
    finals = counted_results(key, condition, current, following, [*stacked, *(current[k] for k in dense)])
    for k, now in dense.items():
        finals[k] = as_tensor(finals[k], now.dtype, current[k].inputs[0].inputs[1])
    finals += [outside(variable.initial) for variable in invariant]
    return {name: [final] for variable, final in zip(varying + invariant, finals) for name in variable.exits}


def _with_item_ranks(settled: Callable[[Sequence[int | None]], _Step], count: int, key: object) -> _Step:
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


def _is_only_stacked(variable: LoopVariable, source: SourceGraph) -> bool:
    def readers(port: Port) -> list[Port]:
        if port.node not in variable.exits and source[port.node].op not in ("Identity", "IdentityN"):
            return []
        users = source.users(port.node)
        return [Port(user.name, k) for user in users for k, operand in enumerate(user.inputs) if operand == port]

    found = {source[port.node].op for port in walk.reach(map(Port, variable.exits), readers)}
    return found <= {*EXITS, "Identity", "IdentityN", *WHOLE_READS}


def _changing_axes(current: Value, following: Value) -> frozenset[int] | None:
    if current.shape is None or following.shape is None or current.rank != following.rank:
        return None
    differing = {axis for axis, (a, b) in enumerate(zip(current.shape, following.shape)) if a != b}
    return current.attrs["changing"] | differing
