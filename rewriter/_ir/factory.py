"""The factory of values. Whatever it returns is already inferred, evaluated, simplified and shared."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rewriter._ir import evaluate, ops
from rewriter._ir.simplify import simplify
from rewriter._ir.value import Array, DType, Scope, Value


class Factory:
    def __init__(self) -> None:
        self.counter: Iterator[int] = itertools.count()
        self.scope: Scope | None = None
        self.constant_bytes = 0
        self.counted_back: set[str] = set()
        self.last_walk: tuple[Sequence[Value], Sequence[Value]] = (), ()
        self._known: dict[Hashable, Value] = {}

    def op(self, op: type[ops.Op], /, *inputs: Value, **attrs: Any) -> Value:
        key: Any = (op, inputs, frozenset(attrs.items())) if attrs else (op, inputs)
        known = self._known.get(key)
        if known is None:
            op.check_use(inputs, attrs)
            known = Value(self, op, inputs, attrs)
            if not op.has_results:
                evaluate.annotate(known)
                known = simplify(known)
            self._known[key] = known
        return known

    def output(self, whole: Value, index: int) -> Value:
        return self.op(ops.Output, whole, index=index)

    def const(self, contents: ArrayLike, dtype: DType | None = None) -> Value:
        array = np.asarray(contents, dtype)
        key = (array.dtype, array.shape, _digest(array))
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = Value(self, ops.Const, (), {})
            known.dtype, known.shape = array.dtype, array.shape
            evaluate.set_constant(known, array)
        return known

    def input(self, name: str, dtype: DType, shape: Sequence[int | None] | None) -> Value:
        return self.op(ops.Input, name=name, dtype=dtype, shape=None if shape is None else tuple(shape))

    def close(self) -> None:
        """Let go of all values, so that they are freed without the cycle collector. None may be made afterwards."""
        del self._known, self.last_walk, self.scope


def _digest(array: Array) -> Hashable:
    if array.dtype == object:
        return tuple(array.flat)
    if array.size and not any(array.strides):
        array = array.flat[:1]
    if array.size <= 16:
        return array.tobytes()
    digest = hashlib.sha256()
    for rows in np.array_split(array, 1 + (array.nbytes >> 24)):  # a view is copied a piece at a time
        digest.update(np.ascontiguousarray(rows).data)
    return digest.digest()
