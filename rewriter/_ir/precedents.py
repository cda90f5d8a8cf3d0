"""An unrolled graph asks the same question at every step: what does this op make of operands like these?"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.evaluate import annotate
from rewriter._ir.sizes import Shape
from rewriter._ir.value import Value

# Of an operand that is not constant, these look at nothing but the type and shape.
_SHALLOW = ops.ELEMENTWISE | {ops.MatMul, ops.Concat, ops.Narrow}
_FLOATS = frozenset(map(np.dtype, ("float16", "float32", "float64")))


class Precedents:
    def __init__(self) -> None:
        self._first_of_type: dict[tuple[object, Shape], Value] = {}
        self._alike: dict[Value, Value] = {}  # for each float of which only type and shape are known, the first such
        self._answers: dict[Hashable, Value] = {}

    def annotate(self, value: Value, form: Hashable) -> None:
        """`form` stands for its op and attributes."""
        alike = self._alike
        question = (form, *map(alike.get, value.inputs, value.inputs))
        if answer := self._answers.get(question):
            value.dtype, value.shape, alike[value] = answer.dtype, answer.shape, answer
            return
        annotate(value)
        if value.shape is None or value.dtype not in _FLOATS or value.is_constant:
            return
        alike[value] = self._first_of_type.setdefault((value.dtype, value.shape), value)
        # A size that nothing else tells belongs to this value alone.
        if value.op in _SHALLOW and not any(build.is_own_size(value, axis) for axis in range(len(value.shape))):
            self._answers[question] = alike[value]
