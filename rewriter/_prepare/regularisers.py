"""What a model does only to train well: dropout, added noise, and normalising by the statistics of a batch."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rewriter._ir.walk import reach
from rewriter._prepare.scalars import Trial, leaves
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port

_SUMS = ("Add", "Sub")
_NEARBY = 400  # nodes that are searched around one mask or statistic


class InputSlot(NamedTuple):
    node: str
    position: int

    def port(self, graph: SourceGraph) -> Port:
        return graph[self.node].inputs[self.position]


@dataclass(frozen=True)
class Dropout:
    """A random mask, and the scaling that keeps the mean."""

    threshold: InputSlot  # of the mask
    is_rate: bool  # the threshold is the share that is dropped, not the share that is kept
    scales: tuple[InputSlot, ...]

    def kept(self, graph: SourceGraph, trial: Trial) -> float | None:
        number = trial.number(self.threshold.port(graph))
        return 1 - number if self.is_rate and number is not None else number

    def scales_that_fit(self, graph: SourceGraph, trial: Trial) -> tuple[InputSlot, ...]:
        """Those that are one over the share that is kept."""
        kept = self.kept(graph, trial)
        if kept is None or not 0 < kept < 1:
            return ()

        def fits(operand: InputSlot) -> bool:
            number = trial.number(operand.port(graph))
            wanted = kept if graph[operand.node].kind == "Div" else 1 / kept
            return number is not None and math.isclose(number, wanted, rel_tol=2e-3)  # float16 rounds that much

        return tuple(filter(fits, self.scales))

    def off(self) -> dict[InputSlot, int]:
        """The numbers with which it does nothing."""
        return {self.threshold: 0 if self.is_rate else 1, **dict.fromkeys(self.scales, 1)}


@dataclass(frozen=True)
class Noise:
    node: str  # where it meets the data
    factors: tuple[InputSlot, ...]  # the scalars that scale it
    is_a_mask: bool = False  # of alpha dropout
    is_scaled_by_data: bool = False  # as in mean + spread * noise, which samples


@dataclass(frozen=True)
class Regularisers:
    dropouts: list[Dropout]
    noises: list[Noise]


class _Draw(NamedTuple):
    """A random tensor, after any scaling and shifting by scalars."""

    node: str
    factors: tuple[InputSlot, ...]
    shift: InputSlot | None  # the scalar that was added last


def find_regularisers(graph: SourceGraph) -> Regularisers:
    found, probes = Regularisers([], []), _Probes(graph)
    for source in graph.with_kind("RandomUniform", "RandomNormal", "TruncatedNormal"):
        for draw, user, position in _uses_of_a_draw(graph, source):
            threshold = _threshold(draw, user, position) if source.kind == "RandomUniform" else None
            if threshold is None:
                if user.kind in (*_SUMS, "Mul") and not _is_scalar_logic(graph, user.inputs[1 - position]):
                    is_scaled_by_data = user.kind == "Mul" and not _has_a_mean(graph, draw)
                    found.noises.append(Noise(user.name, draw.factors, is_scaled_by_data=is_scaled_by_data))
            elif dropout := probes.confirmed(Dropout(*threshold, tuple(_factors_around(graph, user)))):
                found.dropouts.append(dropout)
            elif _fills_with_a_constant(graph, user):
                found.noises.append(Noise(user.name, (), is_a_mask=True))
    return found


def _has_a_mean(graph: SourceGraph, draw: _Draw) -> bool:
    return draw.shift is not None and Trial(graph, {}).number(draw.shift.port(graph)) != 0


def _is_scalar_logic(graph: SourceGraph, port: Port) -> bool:
    found = leaves(graph, port)
    return found is not None and all(node.attrs.get("shape") in (None, (), (1,)) for node in found)


def _uses_of_a_draw(graph: SourceGraph, source: Node) -> Iterator[tuple[_Draw, Node, int]]:
    draws, seen = [_Draw(source.name, (), None)], {source.name}
    for draw in draws:
        for user in (user for user in graph.users(draw.node) if user.name not in seen):
            position = next(k for k, port in enumerate(user.inputs) if port.node == draw.node)
            other = InputSlot(user.name, 1 - position)
            if user.kind in kinds.COPIES or user.kind == "Cast":
                draws.append(draw._replace(node=user.name))
            elif user.kind in (*_SUMS, "Mul") and _is_scalar_logic(graph, other.port(graph)):
                factors = (*draw.factors, other) if user.kind == "Mul" else draw.factors
                draws.append(_Draw(user.name, factors, other if user.kind == "Add" else None))
            else:
                yield draw, user, position
                continue
            seen.add(user.name)


def _threshold(draw: _Draw, mask: Node, position: int) -> tuple[InputSlot, bool] | None:
    """floor(keep + noise), noise < keep, or noise >= rate."""
    if mask.kind == "Floor" and draw.shift:
        return draw.shift, False
    if mask.kind in ("Less", "LessEqual", "Greater", "GreaterEqual"):
        noise_is_larger = mask.kind.startswith("Greater") == (position == 0)
        return InputSlot(mask.name, 1 - position), noise_is_larger
    return None


def _factors_around(graph: SourceGraph, mask: Node) -> Iterator[InputSlot]:
    """The operands of the products that a mask is part of. Its scale is among them, if it has one."""

    def takes_part(node: Node) -> bool:
        if node.kind == "Where":  # only where what is dropped becomes zero
            return Trial(graph, {}).number(node.inputs[2]) == 0
        return node.kind in (*kinds.VIEWS, "Mul", "Div")

    products = [mask]
    for node in products:
        products += [user for user in graph.users(node.name) if takes_part(user) and user not in products]
        if len(products) > _NEARBY:
            break
    for node in products[1:]:
        products += [graph[port.node] for port in node.inputs if graph[port.node].kind in ("Mul", "Div")]
    for node in {node.name: node for node in products}.values():
        if node.kind == "Mul":
            yield InputSlot(node.name, 0)
        if node.kind in ("Mul", "Div", "Where"):
            yield InputSlot(node.name, 1)


def _fills_with_a_constant(graph: SourceGraph, mask: Node) -> bool:
    """Alpha dropout: x * mask + constant * (1 - mask), scaled and shifted."""
    copies = graph.followed([mask.name], lambda user: user.kind in kinds.VIEWS)
    rest = [user for name in copies for user in graph.users(name) if user.kind == "Sub"]
    products = [user for node in rest for user in graph.users(node.name) if user.kind == "Mul"]
    return any(leaves(graph, port) == [] for node in products for port in node.inputs)


class _Probes:
    """Two trials, one on each side of every flag, in which every rate is some ordinary number."""

    def __init__(self, graph: SourceGraph) -> None:
        self._graph = graph
        self._trials: dict[tuple[frozenset[str], bool], Trial] = {}

    def confirmed(self, candidate: Dropout) -> Dropout | None:
        """The dropout, with just its own scales, if it has any."""
        graph = self._graph
        steering = leaves(graph, candidate.threshold.port(graph))
        if steering is None:
            return None
        if any(variable_ops.reads_whole(node.op) for node in steering):  # the scale has a read of its own
            behind = (node for operand in candidate.scales for node in leaves(graph, operand.port(graph)) or ())
            steering += [node for node in behind if variable_ops.reads_whole(node.op)]
        for flag in (True, False):
            key = frozenset(node.name for node in steering), flag
            if key not in self._trials:
                numbers = {node.name: 0.25 if node.attrs["dtype"].kind == "f" else flag for node in steering}
                self._trials[key] = Trial(graph, numbers)
            if scales := candidate.scales_that_fit(graph, self._trials[key]):
                return replace(candidate, scales=self._first_on_each_path(scales))
        return None

    def _first_on_each_path(self, scales: tuple[InputSlot, ...]) -> tuple[InputSlot, ...]:
        """A second such factor in one product belongs to the model, or to another dropout."""
        graph = self._graph

        def before(name: str) -> list[str]:
            is_product = graph[name].kind in (*kinds.VIEWS, "Mul", "Div", "Where")
            return [port.node for port in graph.passed_on(Port(name))] if is_product else []

        nodes = {operand.node for operand in scales}
        return tuple(operand for operand in scales if nodes.isdisjoint(reach(before(operand.node), before)))


def batch_statistics(graph: SourceGraph) -> set[str]:
    """The nodes that compute a batch's variance in order to divide by it, and the means that those rest on."""
    fused = {node.name for node in graph.with_kind("BatchNorm") if node.attrs.get("is_training", True)}
    totals = {node.name for node in graph.with_kind("Mean", "Sum") if sums_the_batch(graph, node)}
    variances = {name for name in totals if _divides(graph, name)}

    def before(name: str) -> list[str]:
        is_near = graph[name].kind in kinds.VIEWS | kinds.ELEMENTWISE or name in variances
        return [port.node for port in graph[name].inputs] if is_near else []

    return fused | (reach(variances, before) & totals)


def sums_the_batch(graph: SourceGraph, node: Node) -> bool:
    if node.kind not in ("Mean", "Sum") or len(node.inputs) != 2:
        return False
    axes = graph[graph.origin(node.inputs[1]).node]
    return axes.kind == "Constant" and bool(np.any(axes.array == 0))


def _divides(graph: SourceGraph, name: str) -> bool:
    """Whether something is divided by its root. Once it is blended with a variable, it is a running value."""
    near = nearby_after(graph, name, kinds.VIEWS | {*_SUMS, "Mul", "Maximum", "Sqrt", "Where"})
    pure = {later for later in near if not _blends_with_a_variable(graph, graph[later])}
    later = graph.followed([name], lambda user: user.name in pure)
    users = [user for name in later for user in graph.users(name)]
    divisors = {user.inputs[1].node for user in users if user.kind == "Div"}.intersection(later)
    return any(user.kind == "Rsqrt" for user in users) or any(graph[name].kind == "Sqrt" for name in divisors)


def _blends_with_a_variable(graph: SourceGraph, node: Node) -> bool:
    terms = (leaves(graph, port) or () for port in node.inputs if node.kind in _SUMS)
    return any(leaf.kind not in kinds.INPUTS for term in terms for leaf in term)


def nearby_after(graph: SourceGraph, name: str, through: Collection[str]) -> list[str]:
    later = [name]
    for current in later:
        if len(later) < _NEARBY // 10:
            later += [user.name for user in graph.users(current) if user.kind in through and user.name not in later]
    return later
