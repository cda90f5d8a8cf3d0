"""A gate's argument as sum(source @ matrix) + sum(source * vector) + bias, however it was spelled.

The walk passes one matrix product at most: absorbing the layer below would change rounding and swell the
weights. Weights stay constant values, so that slicing one is done once and not once for each step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Value
from rewriter._match.hoisting import per_step

_DEPTH = 24


class Product(NamedTuple):
    source: Value
    weights: Value  # a matrix, or a vector that scales each column

    @property
    def is_dense(self) -> bool:
        return self.weights.rank == 2


class Form(NamedTuple):
    products: tuple[Product, ...]
    bias: Value | None

    def map(self, change: Callable[[Value], Value]) -> Form:
        products = tuple(Product(source, change(weights)) for source, weights in self.products)
        return Form(products, None if self.bias is None else change(self.bias))

    def plus(self, other: Form) -> Form:
        if self.bias is None or other.bias is None:
            return Form(self.products + other.products, self.bias or other.bias)
        return Form(self.products + other.products, build.apply(ops.Add, self.bias, other.bias))


class AffineForms:
    def __init__(self) -> None:
        self._rows: dict[tuple[Value, int], Value | None] = {}
        self._forms: dict[tuple[Value, frozenset[Value]], Form] = {}

    def of(self, value: Value, states: frozenset[Value]) -> Form:
        """The form of a matrix of known width. The walk stops at `states`."""
        return self._form(value, states, _DEPTH)

    def forget(self) -> None:
        self._forms.clear()

    def _form(self, value: Value, states: frozenset[Value], depth: int) -> Form:
        if (value, states) not in self._forms:
            width = fixed(value.size(1))
            assert width is not None
            form = None if value in states or not depth else self._expand(value, width, states, depth - 1)
            if form is None or not _tells_something(form, states, value):
                row = None if value in states else self._row(value, width)
                form = Form((), row) if row else Form((Product(value, self._ones(value, width)),), None)
            self._forms[value, states] = form
        return self._forms[value, states]

    def _expand(self, value: Value, width: int, states: frozenset[Value], depth: int) -> Form | None:
        def operand(x: Value) -> Form | None:
            if x.rank == 2 and x.size(1) == width:
                return self._form(x, states, depth)
            return Form((), row) if (row := self._row(x, width)) else None

        op, inputs = value.op, value.inputs
        if op is ops.MatMul:
            return Form((Product(*inputs),), None) if inputs[1].const is not None else None
        if op in (ops.Add, ops.AddN, ops.Sub, ops.Neg):
            forms = [form for form in map(operand, inputs) if form is not None]
            if len(forms) < len(inputs):
                return None
            if op in (ops.Sub, ops.Neg):
                forms[-1] = forms[-1].map(lambda weights: build.apply(ops.Neg, weights))
            return functools.reduce(Form.plus, forms)
        if op in (ops.Mul, ops.Div):
            for x, factor in (inputs, inputs[::-1]) if op is ops.Mul else (inputs,):
                row = None if factor in states else self._row(factor, width)
                if row and (form := operand(x)) and form.products:
                    return form.map(functools.partial(_scaled, op, row))
            return None
        if op is ops.Narrow and value.attrs["axis"] == 1 and fixed(inputs[0].size(1)):
            whole = self._form(inputs[0], states, depth)
            return _columns(whole, value.attrs["start"], value.attrs["stop"])
        unhoisted = per_step(value)
        return None if unhoisted is None else self._form(unhoisted, states, depth)

    def _ones(self, value: Value, width: int) -> Value:
        return value.graph.const(np.broadcast_to(np.float32(1), (width,)))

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


def _scaled(op: type[ops.Op], factor: Value, weights: Value) -> Value:
    return build.apply(op, weights, factor)


def _tells_something(form: Form, states: Collection[Value], value: Value) -> bool:
    """Otherwise the value stays whole: it is an input, or a product that a pattern will look into."""
    if len(form.products) == 1 and value.op in (ops.Add, ops.AddN):
        return True
    return any(product.is_dense or product.source in states for product in form.products)


def _columns(form: Form, start: int, stop: int) -> Form:
    def cut(x: Value) -> Value:
        return build.narrow(x, -1, start, stop)

    products = tuple(Product(p.source if p.is_dense else cut(p.source), cut(p.weights)) for p in form.products)
    return Form(products, None if form.bias is None else cut(form.bias))


def carvings(product: Product, depth: int = 4) -> Iterator[tuple[Product, tuple[Product, ...]]]:
    """Each source that a dense product reads, with the products that remain. The last operand comes first."""
    yield product, ()
    joined, weights = product
    if joined.op is not ops.Concat or joined.attrs["axis"] != 1 or not depth:
        return
    widths = [fixed(part.size(1)) for part in joined.inputs]
    if widths.count(None) > 1:
        return
    parts, start = [], 0
    for part, width in zip(joined.inputs, widths):
        if width is None:
            width = weights.array.shape[0] - sum(filter(None, widths))
        parts.append(Product(part, build.narrow(weights, 0, start, start + width)))
        start += width
    for position in reversed(range(len(parts))):
        for chosen, rest in carvings(parts[position], depth - 1):
            yield chosen, (*parts[:position], *rest, *parts[position + 1 :])
