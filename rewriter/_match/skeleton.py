"""The elementwise arithmetic around activations, expanded into polynomials one op at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._language import polynomials
from rewriter._language.polynomials import Polynomial
from rewriter._match.activations import Activations

_EXPANSIONS = 10


class Skeleton:
    def __init__(self, values: Iterable[Value], activations: Activations) -> None:
        self._expansions: dict[tuple[Value, bool], list[Polynomial[Value]]] = {}
        self._candidates: set[Value] = set()  # input + gate * product, where a candidate has no activation
        self._blends: set[Value] = set()  # arithmetic on at least one activation
        self._gated: set[Value] = set()
        self._activations = activations
        for value in values:
            self.learn(value)

    def learn(self, value: Value) -> None:
        """Take in a value whose operands are known, such as one that the matcher made."""
        if self._activations.of(value):
            self._gated.add(value)
        elif value.op.name in polynomials.ARITHMETIC and not self._gated.isdisjoint(value.inputs):
            self._gated.add(value)
            self._blends.add(value)
            if value.op is ops.Add and not self._gated.issuperset(value.inputs):
                self._candidates.add(value)

    def is_blend(self, value: Value) -> bool:
        return value in self._blends

    def expansions(self, value: Value, degree: int) -> Iterator[Polynomial[Value]]:
        """`value` over ever older atoms, while the degree stays within `degree`.

        A step's gates are all newer than its state, so one of these stops exactly at the state.
        """
        passes_a_candidate = False
        for expansion in self._expanded(value, degree, closed=frozenset()):
            passes_a_candidate |= any(atom in self._candidates for factors in expansion for atom in factors)
            yield expansion
        if passes_a_candidate:
            yield from self._expanded(value, degree, closed=self._candidates)

    def _expanded(self, value: Value, degree: int, closed: Collection[Value]) -> Iterator[Polynomial[Value]]:
        found = self._expansions.setdefault((value, bool(closed)), [{(value,): 1}])
        for count in range(1, _EXPANSIONS + 1):
            if count == len(found):
                atoms = (atom for factors in found[-1] for atom in factors)
                open_atoms = [atom for atom in atoms if atom in self._blends and atom not in closed]
                if not open_atoms:
                    return
                newest = max(open_atoms, key=lambda atom: atom.index)
                operands = [_operand(operand) for operand in newest.inputs]
                found.append(polynomials.substitute(found[-1], newest, polynomials.evaluate(newest.op.name, operands)))
            if max(map(len, found[count]), default=0) > degree:
                return
            yield found[count]

    def forget(self) -> None:
        self._expansions.clear()


def _operand(value: Value) -> Polynomial[Value]:
    """A state is a matrix even when it is constant, so only a scalar, a vector or a one is a number."""
    is_number = value.fill is not None and (value.rank in (0, 1) or value.fill == 1)
    return polynomials.number(value.fill) if is_number else {(value,): 1}
