"""Dropout that no switch turns off. It is left over from training, or its author forced it on in order to sample."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._prepare.find.training import backward_pass
from rewriter._prepare.regularisers import Dropout, InputSlot
from rewriter._prepare.scalars import Trial
from rewriter._source.graph import SourceGraph
from rewriter._source.places import Port

_WORDS = {
    True: ("Removed", "the graph is trained through it", "--keep-dropout"),
    False: ("Kept", "nothing shows that it serves only training", "--no-keep-dropout"),
}


class Removal(NamedTuple):
    operands: dict[InputSlot, int]  # each now holds this number
    decisions: list[Decision]


def left_from_training(graph: SourceGraph, dropouts: Sequence[Dropout], has_a_switch: bool) -> set[str]:
    """The masks through which the graph is trained. Where it has a switch, one that ignores that was forced on."""
    if not dropouts or has_a_switch:
        return set()
    return graph.upstream(backward_pass(graph), controls=False) & {each.threshold.node for each in dropouts}


def remove_dropout(
    graph: SourceGraph,
    dropouts: Sequence[Dropout],
    roots: Collection[Port],
    trained: Collection[str],
    keep: bool | None,
) -> Removal:
    """It follows pinning and lifting, which make a switch's rate and a stored one constants."""
    needed = graph.upstream((port.node for port in roots), controls=False) if dropouts else set()
    trial = Trial(graph, {})
    rates: dict[Dropout, str] = {}
    for each in dropouts:
        present = replace(each, scales=tuple(scale for scale in each.scales if scale.node in needed))
        if each.threshold.node in needed and (scales := present.scales_that_fit(graph, trial)):
            rates[replace(each, scales=scales)] = f"{1 - (each.kept(graph, trial) or 0):.3g}"
    if keep and not rates:
        raise UsageError(
            "--keep-dropout is set, but the outputs pass through no dropout at a constant or stored rate.",
            "Leave it out. To keep dropout that a switch controls, name the switch in --inputs.",
        )
    operands: dict[InputSlot, int] = {}
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for each, rate in rates.items():
        is_removed = each.threshold.node in trained if keep is None else not keep
        groups[rate, is_removed].append(each.threshold.node)
        if is_removed:
            operands |= each.off()
    decisions = []
    for (rate, is_removed), nodes in groups.items():
        verb, evidence, otherwise = _WORDS[is_removed]
        place = f"'{nodes[0]}'" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
        what = f"{verb} the dropout of rate {rate} at {place}"
        why = (evidence, otherwise) if keep is None else ("a flag asks for that", "")
        decisions.append(Decision(what, *why))
    for operand, number in operands.items():
        filled = graph.add(graph[operand.node], "OnesLike" if number else "ZerosLike", operand.port(graph))
        graph.rewire(*operand, filled)
    return Removal(operands, decisions)
