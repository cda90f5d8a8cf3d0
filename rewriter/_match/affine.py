"""A gate's argument as sum(source @ matrix) + sum(source * vector) + bias, however it was spelled.

The walk passes one matrix product at most: absorbing the layer below would change rounding and swell the
weights. Weights stay constant values, so that slicing one is done once and not once for each step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Value
from rewriter._match.blocks import Product, TooLargeError, ZeroFiller
from rewriter._match.hoisting import per_step

_DEPTH = 24
_COPIES = 16  # of a state side by side, one for each gate
_SUMS = (ops.Add, ops.AddN, ops.Sub, ops.Neg)


class Form(NamedTuple):
    products: tuple[Product, ...]
    bias: Value | None

    def map(self, change: Callable[[Value], Value]) -> Form:
        products = tuple(product._replace(weights=change(product.weights)) for product in self.products)
        return Form(products, None if self.bias is None else change(self.bias))

    def scaled(self, op: type[ops.Op], row: Value) -> Form:
        factors = [build.narrow(row, 0, product.start, product.stop) for product in self.products]
        products = tuple(p._replace(weights=build.apply(op, p.weights, by)) for p, by in zip(self.products, factors))
        return Form(products, None if self.bias is None else build.apply(op, self.bias, row))

    def plus(self, other: Form) -> Form:
        if self.bias is None or other.bias is None:
            return Form(self.products + other.products, self.bias or other.bias)
        return Form(self.products + other.products, self.bias + other.bias)


class AffineForms:
    def __init__(self) -> None:
        self.padding = ZeroFiller()
        self._rows: dict[tuple[Value, int], Value | None] = {}
        self._forms: dict[tuple[Value, frozenset[Value]], Form] = {}

    def of(self, value: Value, states: frozenset[Value]) -> Form:
        """The form of a matrix of known width. The walk stops at `states`."""
        form, width = self._form(value, states, _DEPTH), fixed(value.size(1))
        assert width is not None
        blocks = [product for product in form.products if product.stop - product.start < width]
        if not blocks:
            return form
        try:
            joined = self.padding.joined(blocks, width)
        except TooLargeError:
            return _left_whole(value, width)
        return Form((*(product for product in form.products if product not in blocks), *joined), form.bias)

    def scaled_in(self, value: Value, states: frozenset[Value]) -> list[Value]:
        """The matrices that this sum multiplies by a constant vector. Each may be a state with diagonal weights."""
        found, reached = [], [value]
        for outer in reached:
            operands: Sequence[Value] = ()
            if outer.op in (ops.Mul, ops.Div):
                operands = [x for x, _ in _scalings(outer, states)]
                found += [_untiled(x) for x in operands]
            elif outer.op in (*_SUMS, ops.Narrow, ops.Concat):
                operands = outer.inputs
            if len(reached) < 2 * _DEPTH:
                reached += [x for x in operands if x not in states and x not in reached]
        return list(dict.fromkeys(found))

    def forget(self) -> None:
        self._forms.clear()

    def _form(self, value: Value, states: frozenset[Value], depth: int) -> Form:
        if (value, states) not in self._forms:
            width = fixed(value.size(1))
            assert width is not None
            form = None if value in states or not depth else self._expand(value, width, states, depth - 1)
            if form is None or not _tells_something(form, states, value):
                row = None if value in states else self._row(value, width)
                form = Form((), row) if row else _left_whole(value, width)
            self._forms[value, states] = form
        return self._forms[value, states]

    def _expand(self, value: Value, width: int, states: frozenset[Value], depth: int) -> Form | None:
        def operand(x: Value) -> Form | None:
            if x.rank == 2 and x.size(1) == width:
                return self._form(x, states, depth)
            return Form((), row) if (row := self._row(x, width)) else None

        op, inputs = value.op, value.inputs
        if op is ops.MatMul:
            return Form((Product(inputs[0], inputs[1]),), None) if inputs[1].const is not None else None
        if op in _SUMS:
            forms = [form for form in map(operand, inputs) if form is not None]
            if len(forms) < len(inputs):
                return None
            if op in (ops.Sub, ops.Neg):
                forms[-1] = forms[-1].map(lambda weights: -weights)
            return functools.reduce(Form.plus, forms)
        if op in (ops.Mul, ops.Div):
            regrouped = [(x, factor) for x, factor in _scalings(value, states) if x in states]
            for x, factor in (*_orders(value), *regrouped):
                row = None if factor in states else self._row(factor, width)
                if row and (form := operand(x)) and form.products:
                    return form.scaled(op, row)
            return None
        if op is ops.Narrow and value.attrs["axis"] == 1 and fixed(inputs[0].size(1)):
            whole = self._form(inputs[0], states, depth)
            return _columns(whole, value.attrs["start"], value.attrs["stop"])
        if parts := _side_by_side(value):
            return _joined(parts, [self._form(part, states, depth) for part in parts])
        unhoisted = per_step(value)
        return None if unhoisted is None else self._form(unhoisted, states, depth)

    def _row(self, value: Value, width: int) -> Value | None:
        """The vector that each row of a constant equals."""
        if value.const is None and (value.fill is None or value.rank != 2):
            return None
        if (value, width) not in self._rows:
            array = np.atleast_2d(value.fill if value.const is None else value.const)
            fits = array.ndim == 2 and array.size and array.shape[1] in (1, width) and (array == array[:1]).all()
            row = value.graph.const(np.broadcast_to(array[0], (width,)), FLOAT32) if fits else None
            self._rows[value, width] = row
        return self._rows[value, width]


def _left_whole(value: Value, width: int) -> Form:
    return Form((Product(value, value.graph.const(np.broadcast_to(np.float32(1), (width,)))),), None)


def _orders(product: Value) -> Sequence[Sequence[Value]]:
    return (product.inputs, product.inputs[::-1]) if product.op is ops.Mul else (product.inputs,)


def _scalings(product: Value, states: Collection[Value]) -> list[tuple[Value, Value]]:
    """Each way to read a Mul or a Div as a matrix and a constant vector."""

    def plain(value: Value) -> list[tuple[Value, Value]]:
        vectors = [(x, y) for x, y in _orders(value) if y.const is not None and y.const.shape[:-1] in ((), (1,))]
        return [(x, vector) for x, vector in vectors if x.rank == 2 and vector not in states]

    found = plain(product)
    if product.op is ops.Mul:  # an optimiser turns (r * h) * u into h * (r * u)
        for state, inner in _orders(product):
            if state in states and inner not in states and inner.op is ops.Mul:
                found += [(x * state, vector) for x, vector in plain(inner)]
    return found


def _side_by_side(value: Value) -> Sequence[Value]:
    """The matrices whose columns make up this one, if it is a Concat or a Tile."""
    parts: Sequence[Value] = ()
    if value.op is ops.Concat and value.attrs["axis"] == 1:
        parts = value.inputs
    elif value.op is ops.Tile and value.rank == 2 and (counts := value.inputs[1].const) is not None:
        rows, copies = counts.tolist()
        parts = value.inputs[:1] * copies if rows == 1 and copies <= _COPIES else ()
    return parts if all(part.rank == 2 and fixed(part.size(1)) for part in parts) else ()


def _untiled(value: Value) -> Value:
    parts = _side_by_side(value)
    return parts[0] if len(set(parts)) == 1 else value


def _joined(parts: Sequence[Value], forms: Sequence[Form]) -> Form:
    products, biases, start = [], [], 0
    for part, form in zip(parts, forms):
        width = fixed(part.size(1)) or 0
        products += [product._replace(start=start + product.start) for product in form.products]
        biases.append(form.bias or part.graph.const(np.broadcast_to(np.float32(0), (width,))))
        start += width
    return Form(tuple(products), build.concat(biases, 0) if any(form.bias for form in forms) else None)


def _tells_something(form: Form, states: Collection[Value], value: Value) -> bool:
    """Otherwise the value stays whole: it is an input, or a product that a pattern will look into."""
    if len(form.products) == 1 and value.op in (ops.Add, ops.AddN):
        return True
    if any(product.is_dense or product.source in states for product in form.products):
        return True
    # A slice of a constant state is another constant.
    return any(state.is_constant for state in states) and any(product.source.is_constant for product in form.products)


def _columns(form: Form, start: int, stop: int) -> Form:
    products = []
    for product in form.products:
        first, end = max(start, product.start), min(stop, product.stop)
        if first < end:
            own = first - product.start, end - product.start
            source = product.source if product.is_dense else build.narrow(product.source, -1, *own)
            products.append(Product(source, build.narrow(product.weights, -1, *own), first - start))
    return Form(tuple(products), None if form.bias is None else build.narrow(form.bias, -1, start, stop))
