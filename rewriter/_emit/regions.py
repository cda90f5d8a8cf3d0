"""In which graph each value is written: the main one, a branch of an If, or the body of a loop.

A value stays as deep as the source had it. What is random or can fail thus runs only when and as often as it did.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import networkx as nx

from rewriter._fold.lifting import is_counted
from rewriter._fold.objections import are_safe_in_a_loop
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.value import INT64, Value
from rewriter._repeat.likeness import may_fail


@dataclass(eq=False)
class Conditional:
    """The Choose values that become one If."""

    results: list[Value]


Unit: TypeAlias = Value | Conditional


@dataclass(eq=False)
class Region:
    parent: Region | None = None
    owner: Unit | None = None
    loop: object = None
    depth: int = 0
    units: list[Unit] = field(default_factory=list)  # each after those that it needs
    inner: dict[tuple[Unit, int], Region] = field(default_factory=dict)  # by owner and side

    def child(self, owner: Unit, side: int, loop: object = None) -> Region:
        return self.inner.setdefault((owner, side), Region(self, owner, loop, self.depth + 1))

    def outwards(self) -> Iterator[Region]:
        region: Region | None = self
        while region is not None:
            yield region
            region = region.parent


class LoopParts(NamedTuple):
    inputs: list[Value]  # of the ONNX node
    outputs: list[Value]  # of its body


def loop_parts(whole: Value) -> LoopParts:
    """ONNX tests the condition after each iteration, so the first test is made before the loop."""
    loop = Loop.of(whole)
    initial, step = loop.initial, loop.iteration
    if loop.sequences:
        return LoopParts([*initial, *loop.sequences], [*loop.following, *loop.collected])
    count = build.cast(build.apply(ops.Maximum, loop.count, 0), INT64)
    first = build.with_rank(loop.at(step.graph.const(0, step.dtype), initial, [loop.condition])[0], 0)
    [following] = loop.at(step + 1, loop.following, [loop.condition])
    return LoopParts([count, first, *initial], [following, *loop.following, *loop.collected])


class RegionPlan:
    def __init__(self, roots: Sequence[Value]) -> None:
        self.loops: dict[Value, LoopParts] = {}
        self._conditionals: dict[Value, Conditional] = {}
        self._group(walk.ordered(filter(None, map(self._unit, roots)), self._needs))
        depths = _hoisted(sorted(self.loops, key=lambda whole: whole.index))
        self.main = Region()
        wanted: dict[Unit | None, set[Region]] = defaultdict(set, {self._unit(root): {self.main} for root in roots})
        for unit in reversed(walk.ordered(filter(None, map(self._unit, roots)), self._needs)):
            for region in _homes(unit, wanted.pop(unit), depths):
                region.units.append(unit)
                for operand, side in self._operands(unit):
                    loop = unit.attrs.get("loop") if isinstance(unit, Value) else None
                    wanted[self._unit(operand)].add(region if side is None else region.child(unit, side, loop))
        for region in walk.ordered([self.main], lambda region: list(region.inner.values())):
            region.units.reverse()

    def _unit(self, value: Value) -> Unit | None:
        """None for what no node computes."""
        if value.const is not None or value.op in (ops.Input, ops.Iteration, ops.Item, ops.Carried):
            return None
        return value.inputs[0] if value.op is ops.Output else self._conditionals.get(value, value)

    def _operands(self, unit: Unit) -> list[tuple[Value, int | None]]:
        """Each with the side of the unit's own region that needs it, if one does."""
        if isinstance(unit, Conditional) or unit.op is ops.Choose:
            results = unit.results if isinstance(unit, Conditional) else [unit]
            sides = [(each.inputs[1 + side], side) for side in (0, 1) for each in results]
            return [(results[0].inputs[0], None), *sides]
        if unit.op is ops.Loop:
            if unit not in self.loops:
                with unit.beside():
                    self.loops[unit] = loop_parts(unit)
            return [*((x, None) for x in self.loops[unit].inputs), *((x, 0) for x in self.loops[unit].outputs)]
        return [(x, None) for x in unit.inputs]

    def _needs(self, unit: Unit) -> list[Unit]:
        return [needed for operand, _ in self._operands(unit) if (needed := self._unit(operand)) is not None]

    def _group(self, units: Sequence[Unit]) -> None:
        choices = [unit for unit in units if isinstance(unit, Value) and unit.op is ops.Choose]
        groups: dict[object, Conditional] = defaultdict(lambda: Conditional([]))
        for choice in choices:
            self._conditionals[choice] = groups[choice.attrs["conditional"], choice.inputs[0]]
            self._conditionals[choice].results.append(choice)
        if len(groups) == len(choices):
            return
        # An optimiser can merge the predicates of two conditionals, of which one feeds the other.
        merged = [self._conditionals.get(unit, unit) if isinstance(unit, Value) else unit for unit in units]
        graph: nx.DiGraph[Unit] = nx.DiGraph((needed, unit) for unit in set(merged) for needed in self._needs(unit))
        for part in nx.strongly_connected_components(graph):
            for unit in part:
                if isinstance(unit, Conditional) and (len(part) > 1 or graph.has_edge(unit, unit)):
                    self._conditionals |= {choice: Conditional([choice]) for choice in unit.results}


def _hoisted(loops: Sequence[Value]) -> dict[Value, int]:
    """What is the same in every step of a counted loop was written in its body, but need not stay there.

    Returns the depth of each such value. The inner loops come first, so that it may leave several.
    """
    depths: dict[Value, int] = {}

    def depth_of(value: Value) -> int:
        return depths.get(value, value.scope.depth)

    def hoist(loop: Loop, outside: int) -> None:
        read = [x for value in loop.body() for x in value.inputs if not loop.varies(x)]
        for value in walk.ordered(read, lambda value: value.inputs if depth_of(value) > outside else ()):
            is_ready = all(x.const is not None or depth_of(x) <= outside for x in value.inputs)
            if depth_of(value) == outside + 1 and is_ready and value.op.is_pure and not may_fail(value):
                depths[value] = outside

    for whole in loops:
        if is_counted(loop := Loop.of(whole)) and are_safe_in_a_loop(loop.body()):
            hoist(loop, whole.scope.depth)
    return depths


def _homes(unit: Unit, wanted: set[Region], depths: Mapping[Value, int]) -> Iterable[Region]:
    """Where only some branches need a value, each computes it: it may be valid nowhere else."""
    value = unit.results[0] if isinstance(unit, Conditional) else unit
    loops = frozenset().union(*(each.loops for each in unit.results)) if isinstance(unit, Conditional) else unit.loops
    depth = depths.get(value, value.scope.depth)
    homes = {next(x for x in region.outwards() if x.depth <= depth or x.loop in loops) for region in wanted}
    if len(homes) == 1:
        return homes
    for home in list(homes):
        parent, owner = home.parent, home.owner
        if parent and isinstance(owner, Conditional) and all(parent.inner.get((owner, k)) in homes for k in (0, 1)):
            homes.add(parent)
    if not value.op.is_pure or value.op in (ops.Choose, ops.Loop):  # once only
        around_one = next(iter(homes)).outwards()
        common = next(outer for outer in around_one if all(outer in home.outwards() for home in homes))
        if loops <= {outer.loop for outer in common.outwards()}:
            return [common]
    return [home for home in homes if home.parent is None or homes.isdisjoint(home.parent.outwards())]
