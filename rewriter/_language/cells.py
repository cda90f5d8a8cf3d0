"""A cell pattern's mapping onto an ONNX op, and the proof that the two compute the same."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from rewriter._language.equations import Blend, Equations, Linear, Nonlinear, Term, polynomial_of, terms_under
from rewriter._language.expressions import Expr, Operand, SourceLine, caller, expression, parameters
from rewriter._language.polynomials import Polynomial, add, multiply, negate


@dataclass(frozen=True, kw_only=True)
class LSTM:
    """ONNX's LSTM: c = forget * c + input * candidate, and h = output * activation(c)."""

    h: Expr
    c: Expr
    input: Operand
    forget: Operand
    output: Operand
    candidate: Expr


@dataclass(frozen=True, kw_only=True)
class GRU:
    """ONNX's GRU: h = update * h + (1 - update) * candidate, with `reset` applied inside the candidate."""

    h: Expr
    update: Operand
    reset: Operand
    candidate: Expr


@dataclass(frozen=True, kw_only=True)
class RNN:
    """ONNX's RNN: h = activation(affine(x, h))."""

    h: Expr


@dataclass(frozen=True)
class Block:
    """Where the weights of one ONNX gate come from."""

    linear: Linear | None = None
    sign: int = 1  # -1 turns a gate into one minus itself; without `linear`, 1 is open and -1 is shut
    hidden: Linear | None = None  # the product that a GRU resets afterwards


@dataclass(frozen=True, eq=False)
class Variant:
    """One way in which a graph may hold a cell's step."""

    pattern: CellPattern
    flipped: tuple[Expr, ...]
    states: tuple[Term, ...]
    results: tuple[Term, ...]

    @functools.cached_property
    def terms(self) -> list[Term]:
        return terms_under(self.results)


@dataclass(frozen=True)
class Layout:
    """A variant in ONNX's terms."""

    blocks: tuple[Block, ...]
    activations: tuple[Nonlinear | None, ...]  # None is the one that the gates share


class CellPattern:
    def __init__(self, function: Callable[..., LSTM | GRU | RNN]) -> None:
        self.name = function.__name__
        self.line: SourceLine = caller()
        if len(parameters(function)) < 2:
            raise ValueError("a cell takes its input and its states: (x, h), or (x, h, c) for an LSTM")
        self._x, *self._states = parameters(function)
        self._mapping = function(self._x, *self._states)
        if not isinstance(self._mapping, LSTM | GRU | RNN):
            raise ValueError("a cell returns LSTM(...), GRU(...) or RNN(...)")
        self.kind = type(self._mapping).__name__
        self._results = [self._mapping.h, *([self._mapping.c] if isinstance(self._mapping, LSTM) else [])]
        if len(self._states) != len(self._results):
            raise ValueError("an LSTM takes (x, h, c); a GRU or an RNN takes (x, h)")
        self.layouts: dict[Variant, Layout] = {}
        for flipped in _subsets(self._complemented_gates()):
            equations = Equations(self._x, flipped)
            variant = self._variant(equations, flipped)
            self.layouts[variant] = _prove(self._mapping, equations, variant)

    def _variant(self, equations: Equations, flipped: tuple[Expr, ...]) -> Variant:
        states, results = (tuple(map(equations.term, side)) for side in (self._states, self._results))
        return Variant(self, flipped, states, results)

    def _complemented_gates(self) -> list[Expr]:
        """Gates that occur as 1 - gate. A graph may use either sense of these."""
        terms = self._variant(Equations(self._x), ()).terms
        sums = [term.polynomial for term in terms if isinstance(term, Blend)]
        negated = {atom for whole in sums for factors in whole if whole[factors] < 0 for atom in factors}
        return [term.origin for term in terms if term in negated and isinstance(term, Nonlinear) and term.is_gate]

    def from_zero(self, variant: Variant) -> list[Variant]:
        """What an optimiser leaves of a step when some of its states are zero."""
        subsets = [zero for zero in _subsets(self._states) if zero]
        return [self._variant(Equations(self._x, variant.flipped, zero), variant.flipped) for zero in subsets]


def _subsets(items: Collection[Expr]) -> Iterator[tuple[Expr, ...]]:
    for count in range(len(items) + 1):
        yield from itertools.combinations(items, count)


def _prove(mapping: LSTM | GRU | RNN, equations: Equations, variant: Variant) -> Layout:
    def term(operand: Operand) -> Term:
        return equations.term(expression(operand))

    h = variant.states[0]
    if isinstance(mapping, RNN):
        whole = _activated(variant.results[0], "h")
        return Layout((Block(_product(whole.argument, "h", h)),), (whole,))
    candidate = _activated(term(mapping.candidate), "candidate")
    if isinstance(mapping, GRU):
        update, reset = term(mapping.update), term(mapping.reset)
        blend = add(_times(update, h), polynomial_of(candidate), negate(_times(update, candidate)))
        _require(polynomial_of(variant.results[0]) == blend, "h is not update * h + (1 - update) * candidate")
        blocks = _gate(update, "update", h), _gate(reset, "reset", h), _reset(candidate.argument, reset, h)
        return Layout(blocks, (None, candidate))
    c, (h_next, c_next) = variant.states[1], variant.results
    i, o, f = term(mapping.input), term(mapping.output), term(mapping.forget)
    kept = add(_times(f, c), _times(i, candidate))
    _require(polynomial_of(c_next) == kept, "c is not forget * c + input * candidate")
    shown = [t for t in variant.terms if isinstance(t, Nonlinear) and t.argument is c_next]
    _require(bool(shown) and polynomial_of(h_next) == _times(o, shown[0]), "h is not output * activation(c)")
    gates = _gate(i, "input", h, c), _gate(o, "output", h, c_next), _gate(f, "forget", h, c)
    return Layout((*gates, Block(_product(candidate.argument, "candidate", h))), (None, candidate, shown[0]))


def _mismatch(reason: str) -> ValueError:
    return ValueError(f"the equations are not those of the ONNX op: {reason}")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise _mismatch(otherwise)


def _times(left: Term, right: Term | None) -> Polynomial[Term]:
    return multiply(polynomial_of(left), polynomial_of(right))


def _activated(term: Term, role: str) -> Nonlinear:
    if not isinstance(term, Nonlinear):
        raise _mismatch(f"{role} is not an activation()")
    return term


def _product(term: Term, role: str, h: Term, peephole: Term | None = None) -> Linear:
    if not isinstance(term, Linear) or term.addend is not None or term.recurrent not in (None, h):
        raise _mismatch(f"{role} does not read affine(x, h)")
    _require(term.peephole in (None, peephole), f"ONNX has no such peephole for {role}")
    return term


def _gate(term: Term, role: str, h: Term, peephole: Term | None = None) -> Block:
    whole = polynomial_of(term)
    if whole in ({}, {(): 1}):
        return Block(sign=1 if whole else -1)
    atoms: Sequence[Term] = term.atoms if isinstance(term, Blend) else [term]
    gates = [atom for atom in atoms if isinstance(atom, Nonlinear) and atom.is_gate]
    fits = bool(gates) and whole in ({(gates[0],): 1}, {(): 1, (gates[0],): -1})
    _require(fits, f"{role} is not a gate(), 1 - gate(), 0 or 1")
    return Block(_product(gates[0].argument, role, h, peephole), int(whole[gates[0],]))


def _reset(argument: Term, reset: Term, h: Term) -> Block:
    if isinstance(argument, Linear) and argument.peephole is None:
        before = argument.recurrent is None or polynomial_of(argument.recurrent) == _times(reset, h)
        if argument.addend is None and before:
            return Block(argument)
        products = [atom for factors in polynomial_of(argument.addend) for atom in factors]
        for hidden in (atom for atom in products if isinstance(atom, Linear) and not atom.reads_input):
            if argument.recurrent is None and polynomial_of(argument.addend) == _times(reset, hidden):
                return Block(argument, hidden=_product(hidden, "candidate", h))
    raise ValueError("a GRU's candidate reads affine(x, reset * h), or affine(x) + reset * affine(h)")
