"""Sums of products. Two spellings of one blend, such as z*h + (1-z)*n and n + z*(h-n), expand alike."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar


class Indexed(Protocol):
    @property
    def index(self) -> int: ...


Atom = TypeVar("Atom", bound=Indexed)
Polynomial: TypeAlias = dict[tuple[Atom, ...], float]  # factors, by index -> coefficient


def number(value: float) -> Polynomial[Atom]:
    return {(): value} if value else {}


def add(*parts: Polynomial[Atom]) -> Polynomial[Atom]:
    total: Polynomial[Atom] = {}
    for part in parts:
        for factors, coefficient in part.items():
            total[factors] = total.get(factors, 0) + coefficient
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def negate(part: Polynomial[Atom]) -> Polynomial[Atom]:
    return {factors: -coefficient for factors, coefficient in part.items()}


def multiply(left: Polynomial[Atom], right: Polynomial[Atom]) -> Polynomial[Atom]:
    terms = ({_sorted(a + b): m * n} for a, m in left.items() for b, n in right.items())
    return add(*terms)


def _sorted(factors: tuple[Atom, ...]) -> tuple[Atom, ...]:
    return tuple(sorted(factors, key=lambda atom: atom.index))


def substitute(whole: Polynomial[Atom], atom: Atom, replacement: Polynomial[Atom]) -> Polynomial[Atom]:
    terms = []
    for factors, coefficient in whole.items():
        term = {tuple(factor for factor in factors if factor is not atom): coefficient}
        for _ in range(factors.count(atom)):
            term = multiply(term, replacement)
        terms.append(term)
    return add(*terms)


def outline(whole: Polynomial[Atom]) -> tuple[tuple[int, float], ...]:
    """What two polynomials must share to be equal under some renaming."""
    return tuple(sorted((len(factors), coefficient) for factors, coefficient in whole.items()))


_OPS: dict[str, Callable[..., object]] = {
    "Add": add,
    "AddN": add,
    "Sub": lambda left, right: add(left, negate(right)),
    "Mul": multiply,
    "Neg": negate,
}
ARITHMETIC = frozenset(_OPS)


def evaluate(op: str, operands: Sequence[Polynomial[Atom]]) -> Polynomial[Atom]:
    return _OPS[op](*operands)  # type: ignore[return-value]
