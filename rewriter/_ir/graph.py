"""The factory of values. Whatever it returns is already inferred, evaluated, simplified and shared."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rewriter._ir import evaluate, infer
from rewriter._ir.simplify import simplify
from rewriter._ir.value import Array, DType, Value


class Graph:
    def __init__(self) -> None:
        self.counter = itertools.count()
        self.source_name = ""  # the TensorFlow node that new values stem from
        self.constant_bytes = 0
        self._known: dict[Hashable, Value] = {}

    def op(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        key = (op, inputs, frozenset(attrs.items())) if attrs else (op, inputs)
        known = self._known.get(key)
        if known is None:
            value = Value(self, op, inputs, attrs)
            infer.annotate(value)
            evaluate.annotate(value)
            known = self._known[key] = simplify(value)
        return known

    def const(self, contents: ArrayLike, dtype: DType | None = None) -> Value:
        array = np.asarray(contents, dtype)
        key = (array.dtype, array.shape, _digest(array))
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = Value(self, "Const", (), {})
            known.dtype, known.shape = array.dtype, array.shape
            evaluate.set_constant(known, array)
        return known

    def input(self, name: str, dtype: DType, shape: Sequence[int | None] | None) -> Value:
        return self.op("Input", name=name, dtype=dtype, shape=None if shape is None else tuple(shape))


def _digest(array: Array) -> Hashable:
    if array.dtype == object:
        return tuple(array.flat)
    if array.size and not any(array.strides):
        array = array.flat[:1]
    if array.size <= 16:
        return array.tobytes()
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()
