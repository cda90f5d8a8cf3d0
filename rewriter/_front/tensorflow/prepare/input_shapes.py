"""What a placeholder's readers demand of its shape, where it declares too little."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from rewriter._front.tensorflow import kinds
from rewriter._front.tensorflow.load.graph import Node, Port, SourceGraph
from rewriter._front.tensorflow.translate.guards import SWITCHES
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.value import Array

Demand: TypeAlias = tuple[int | None, ...]

_SAME_SHAPE = ("Identity", "Cast", "Enter", "Relu", "Tanh", "Sigmoid", "StopGradient")
_DEPTH = 6


class Demands:
    def __init__(self, graph: SourceGraph) -> None:
        self._graph = graph
        self._translator = Translator(graph)

    def refine(self, name: str, declared: Demand | None) -> Demand | None:
        shape = declared
        for demand in self._of(Port(name), _DEPTH):
            if shape is None:
                shape = demand
            elif len(shape) == len(demand):
                shape = tuple(old or new for old, new in zip(shape, demand))
        return shape

    def _of(self, port: Port, depth: int) -> Iterator[Demand]:
        for user in self._graph.users(port.node)[:8] if depth else ():
            if port in user.inputs:
                yield from self._by(user, user.inputs.index(port), depth - 1)

    def _by(self, user: Node, position: int, depth: int) -> Iterator[Demand]:
        later = self._of(Port(user.name), depth)
        if user.op in _SAME_SHAPE:
            yield from later
        elif (user.op in SWITCHES and position == 1) or user.op == "LoopCond":
            yield ()
        elif user.op in kinds.ELEMENTWISE or user.op == "Squeeze":  # what gives a scalar holds one number
            yield from (demand for demand in later if demand == ())
        elif user.op == "MatMul" and position == 0 and not user.attrs.get("transpose_a"):
            if (weights := self._constant(user.inputs[1:])) is not None and weights.ndim == 2:
                yield None, weights.shape[bool(user.attrs.get("transpose_b"))]
        elif user.op == "Transpose" and (perm := self._constant(user.inputs[1:])) is not None:
            order = perm.argsort().tolist() if perm.ndim == 1 else []
            yield (None,) * len(order)
            yield from (tuple(demand[k] for k in order) for demand in later if len(demand) == len(order))
        elif user.op == "Unpack" and (axis := user.attrs.get("axis", 0)) >= 0:
            yield from ((*demand[:axis], user.attrs.get("num"), *demand[axis:]) for demand in later)
        elif user.op in ("ConcatV2", "Pack"):
            siblings = (self._constant([port]) for port in user.inputs[: 2 if user.op == "Pack" else -1][:4])
            yield from ((None,) * sibling.ndim for sibling in siblings if sibling is not None)
            yield from ((None,) * len(demand) for demand in later if user.op == "ConcatV2")
        elif user.op == "ExpandDims" and position == 0:
            yield from ((None,) * (len(demand) - 1) for demand in later if demand)

    def _constant(self, ports: Sequence[Port]) -> Array | None:
        is_plain = bool(ports) and len(self._graph.upstream([ports[0].node], controls=False)) < 32
        return self._translator.constant(ports[0]) if is_plain else None
