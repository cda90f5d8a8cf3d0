"""Dropout that no switch turns off is removed, unless the user keeps it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.regularisers import Dropout, Operand
from rewriter._front.tensorflow.prepare.scalars import Trial


class Removal(NamedTuple):
    operands: dict[Operand, int]  # each now holds this number
    decisions: list[Decision]


def remove_dropout(graph: SourceGraph, dropouts: Sequence[Dropout], roots: Collection[Port], keep: bool) -> Removal:
    """It follows pinning and lifting, which make a switch's rate and a stored one constants."""
    needed = graph.upstream((port.node for port in roots), controls=False) if dropouts else set()
    trial = Trial(graph, {})
    present = (
        replace(each, scales=tuple(s for s in each.scales if s.node in needed))
        for each in dropouts
        if each.threshold.node in needed
    )
    active = [replace(each, scales=scales) for each in present if (scales := each.scales_that_fit(graph, trial))]
    rates = {each: f"{1 - (each.kept(graph, trial) or 0):.3g}" for each in active}
    if keep and not rates:
        raise UsageError(
            "--keep-dropout is set, but the outputs pass through no dropout at a constant or stored rate.",
            "Leave it out. To keep dropout that a switch controls, name the switch in --inputs.",
        )
    decisions = []
    for rate, count in Counter(rates.values()).items():
        first = next(each.threshold.node for each in rates if rates[each] == rate)
        place = f"'{first}'" + (f" and {count - 1} more" if count > 1 else "")
        if keep:
            decisions.append(Decision(f"Kept the dropout of rate {rate} at {place}"))
        else:
            decisions.append(Decision(f"Removed the dropout of rate {rate} at {place}", "", "--keep-dropout"))
    if keep:
        return Removal({}, decisions)
    operands = {key: number for each in rates for key, number in each.off().items()}
    for operand, number in operands.items():
        name = graph.fresh_name(f"{operand.node}/off")
        graph.rewire(*operand, graph.put(Node(name, "OnesLike" if number else "ZerosLike", [operand.port(graph)])))
    return Removal(operands, decisions)
