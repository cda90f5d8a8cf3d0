"""A step that has the very ops and constants of one that matched needs no search: the same proof holds."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rewriter._ir.value import Value
from rewriter._language.cells import Variant
from rewriter._match.matcher import Match


@dataclass(frozen=True)
class Proof:
    root: Value
    inside: Collection[Value]
    projected: Sequence[int]
    matches: Sequence[tuple[Variant, Match]]

    def at(self, root: Value, projected: Sequence[int]) -> list[tuple[Variant, Match]] | None:
        """The same matches at another root, if the graph is the same there."""
        twins = self._twins(root) if projected == self.projected else None
        if twins is None:
            return None
        try:
            return [(variant, _moved(match, twins)) for variant, match in self.matches]
        except KeyError:  # the match made values of its own, as it does for a hoisted product
            return None

    def _twins(self, root: Value) -> dict[Value, Value] | None:
        twins, pending = {self.root: root}, [self.root]
        while pending:
            old = pending.pop()
            new = twins[old]
            if old.op != new.op or old.attrs != new.attrs or len(old.inputs) != len(new.inputs):
                return None
            for before, after in zip(old.inputs, new.inputs):
                if before in twins:
                    if twins[before] is not after:
                        return None
                elif before.const is not None or after.const is not None:
                    if before is not after:
                        return None
                    twins[before] = after
                elif before.shape != after.shape or before.dtype != after.dtype or before.fill != after.fill:
                    return None
                else:
                    twins[before] = after
                    if before in self.inside:
                        pending.append(before)
        return twins if len(set(twins.values())) == len(twins) else None


def _moved(match: Match, twins: dict[Value, Value]) -> Match:
    values = {term: twins[value] for term, value in match.values.items()}
    weights = {}
    for term, found in match.weights.items():
        weights[term] = found._replace(inputs=tuple(each._replace(source=twins[each.source]) for each in found.inputs))
    return match._replace(values=values, weights=weights)
