"""The elementwise arithmetic around activations, expanded into polynomials one op at a time."""

from __future__ import annotations

from collections.abc import Iterator

from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._language import polynomials
from rewriter._language.polynomials import Polynomial
from rewriter._match.activations import Activations

_EXPANSIONS = 10


class Skeleton:
    def __init__(self, activations: Activations) -> None:
        self._expansions: dict[tuple[Value, bool, bool], list[Polynomial[Value]]] = {}
        self._gated: dict[Value, bool] = {}
        self._activations = activations

    def is_blend(self, value: Value) -> bool:
        """Whether it is arithmetic on at least one activation."""
        return value.op.name in polynomials.ARITHMETIC and not self._activations.of(value) and self._is_gated(value)

    def _is_candidate(self, value: Value) -> bool:
        """Whether it is input + gate * product, as a candidate without an activation is."""
        return value.op is ops.Add and self.is_blend(value) and not all(map(self._is_gated, value.inputs))

    def _is_gated(self, value: Value) -> bool:
        """Whether it is an activation or a blend. The newest operand goes first, since older ones lead far back."""
        gated, path = self._gated, [value]
        while value not in gated:
            last = path[-1]
            operands = last.inputs if last.op.name in polynomials.ARITHMETIC else ()
            unknown = [operand for operand in operands if operand not in gated]
            if any(map(gated.get, operands)) or self._activations.of(last):
                gated[path.pop()] = True
            elif unknown:
                path.append(max(unknown, key=lambda operand: operand.index))
            else:
                gated[path.pop()] = False
        return gated[value]

    def expansions(self, value: Value, degree: int) -> Iterator[Polynomial[Value]]:
        """`value` over ever older atoms, while the degree stays within `degree`.

        A step's gates are all newer than its state, so one of these stops exactly at the state. Gates that do not
        read the state may be older, and so the arithmetic on those alone is also tried first.
        """
        passes_a_candidate, latest = False, {}
        for expansion in self._expanded(value, degree, opens_candidates=True):
            latest = expansion
            passes_a_candidate |= any(self._is_candidate(atom) for factors in expansion for atom in factors)
            yield expansion
        if passes_a_candidate:
            yield from self._expanded(value, degree, opens_candidates=False)
        if any(self._is_of_gates_alone(atom) and atom is not value for factors in latest for atom in factors):
            yield from self._expanded(value, degree, opens_candidates=True, gates_first=True)

    def _is_of_gates_alone(self, value: Value) -> bool:
        return self.is_blend(value) and not any(map(self.is_blend, value.inputs))

    def _expanded(
        self, value: Value, degree: int, opens_candidates: bool, gates_first: bool = False
    ) -> Iterator[Polynomial[Value]]:
        found = self._expansions.setdefault((value, opens_candidates, gates_first), [{(value,): 1}])
        for count in range(1, _EXPANSIONS + 1):
            if count == len(found):
                atoms = (atom for factors in found[-1] for atom in factors)
                blends = filter(self.is_blend, atoms)
                open_atoms = [atom for atom in blends if opens_candidates or not self._is_candidate(atom)]
                if not open_atoms:
                    return
                newest = max(open_atoms, key=lambda atom: (gates_first and self._is_of_gates_alone(atom), atom.index))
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
