"""A cell's expressions in the form that the matcher reads: polynomials over states, gates and products."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rewriter._language import polynomials
from rewriter._language.expressions import Activated, Affine, Expr, Number, OpExpr, SourceLine, Variable
from rewriter._language.polynomials import Polynomial

_indices = itertools.count()


@dataclass(eq=False)
class Term:
    origin: Expr  # the same in every variant of a pattern
    index: int = field(default_factory=lambda: next(_indices), kw_only=True)

    @property
    def line(self) -> SourceLine:
        return self.origin.line


@dataclass(eq=False)
class OldState(Term):
    pass


@dataclass(eq=False)
class Blend(Term):
    polynomial: Polynomial[Term]

    def __post_init__(self) -> None:
        self.outline = polynomials.outline(self.polynomial)
        self.atoms = list(dict.fromkeys(atom for factors in self.polynomial for atom in factors))


@dataclass(eq=False)
class Nonlinear(Term):
    argument: Term
    is_gate: bool


@dataclass(eq=False)
class Linear(Term):
    """x @ W + recurrent @ R + peephole * P + bias + addend, of which any part may be absent."""

    reads_input: bool
    recurrent: Term | None
    peephole: Term | None
    addend: Term | None


def polynomial_of(term: Term | None) -> Polynomial[Term]:
    if term is None:
        return {}
    return term.polynomial if isinstance(term, Blend) else {(term,): 1}


def is_zero(term: Term | None) -> bool:
    return not polynomial_of(term)


class Equations:
    """Compiles one variant of a pattern: some gates replaced by one minus themselves, some states by zero."""

    def __init__(self, x: Variable, flipped: Collection[Expr] = (), zero: Collection[Expr] = ()) -> None:
        self._x, self._flipped, self._zero = x, flipped, zero
        self._polynomials: dict[Expr, Polynomial[Term]] = {}
        self._sums: dict[frozenset[object], Blend] = {}

    def term(self, expr: Expr) -> Term:
        return self._as_term(self._polynomial(expr), expr)

    def _as_term(self, whole: Polynomial[Term], origin: Expr) -> Term:
        if polynomials.outline(whole) == ((1, 1),):
            return next(iter(whole))[0]
        return self._sums.setdefault(frozenset(whole.items()), Blend(origin, whole))

    def _polynomial(self, expr: Expr) -> Polynomial[Term]:
        if expr not in self._polynomials:
            self._polynomials[expr] = self._expand(expr)
        return self._polynomials[expr]

    def _expand(self, expr: Expr) -> Polynomial[Term]:
        match expr:
            case Number():
                return polynomials.number(expr.value)
            case Variable() if expr is self._x:
                raise ValueError(f"the input '{expr.name}' may only be an operand of affine()")
            case Variable():
                return {} if expr in self._zero else {(OldState(expr),): 1}
            case Activated():
                atom: Polynomial[Term] = {(Nonlinear(expr, self._argument(expr.argument), expr.is_gate),): 1}
                return polynomials.evaluate("Sub", [{(): 1}, atom]) if expr in self._flipped else atom
            case Affine():
                return {(self._linear([expr], None),): 1}
            case OpExpr() if expr.op in polynomials.ARITHMETIC:
                return polynomials.evaluate(expr.op, [self._polynomial(operand) for operand in expr.inputs])
        raise ValueError("a cell's equations are made of +, -, *, gate(), activation() and affine()")

    def _argument(self, expr: Expr) -> Term:
        """A sum of affine() and something else is one linear term: a graph may add them in any order."""
        addends = _addends(expr)
        affines = [addend for addend in addends if isinstance(addend, Affine)]
        if not affines:
            return self.term(expr)
        rest = polynomials.add(*(self._polynomial(addend) for addend in addends if addend not in affines))
        return self._linear(affines, self._as_term(rest, expr) if rest else None)

    def _linear(self, affines: Sequence[Affine], addend: Term | None) -> Linear:
        operands = [operand for affine in affines for operand in affine.operands]
        others = [self.term(operand) for operand in operands if operand is not self._x]
        peepholes = [self.term(affine.peephole) for affine in affines if affine.peephole is not None]
        if len(others) > 1 or len(peepholes) > 1:
            raise ValueError("affine() takes the input, at most one other operand and at most one peephole")
        return Linear(affines[0], self._x in operands, next(iter(others), None), next(iter(peepholes), None), addend)


def _addends(expr: Expr) -> list[Expr]:
    if isinstance(expr, OpExpr) and expr.op == "Add":
        return [addend for operand in expr.inputs for addend in _addends(operand)]
    return [expr]


def terms_under(roots: Sequence[Term]) -> list[Term]:
    found = list(dict.fromkeys(roots))
    for term in found:
        parts: Sequence[Term | None] = ()
        if isinstance(term, Blend):
            parts = term.atoms
        elif isinstance(term, Nonlinear):
            parts = [term.argument]
        elif isinstance(term, Linear):
            parts = [term.recurrent, term.addend]
        found += [part for part in dict.fromkeys(parts) if part is not None and part not in found]
    return found
