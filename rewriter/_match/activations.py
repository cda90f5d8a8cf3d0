"""Reading a value as an ONNX activation of another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._language.declarations import Spelling
from rewriter._match.trees import match_tree, resolved


class Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()
    clip: float = 0  # its argument is first held within this distance of zero

    @property
    def is_symmetric(self) -> bool:
        """Whether f(-x) = 1 - f(x)."""
        return self.name == "Sigmoid" or (self.name == "HardSigmoid" and self.parameters[1] == 0.5)

    @property
    def saturates(self) -> bool:
        """Whether it is exactly 0 and 1 at -128 and 128."""
        if self.clip:
            return False
        if self.name == "HardSigmoid":
            alpha, beta = self.parameters
            return beta - 128 * alpha <= 0 and beta + 128 * alpha >= 1
        return self.name == "Sigmoid"


IDENTITY = Activation("Affine", (1.0, 0.0))
SIGMOID = Activation("Sigmoid")


class Activations:
    def __init__(self, spellings: Sequence[Spelling]) -> None:
        self._forms = [(spelling, form) for spelling in spellings for form in spelling.forms]
        self._read: dict[Value, list[tuple[Activation, Value]]] = {}

    def of(self, value: Value) -> list[tuple[Activation, Value]]:
        """Every activation and argument that `value` can be read as."""
        if value not in self._read:
            self._read[value] = list(dict.fromkeys(self._readings(value)))
        return self._read[value]

    def _readings(self, value: Value) -> Iterator[tuple[Activation, Value]]:
        if value.op is ops.Narrow:  # one activation may cover several gates
            for activation, argument in self.of(value.inputs[0]):
                yield activation, value.graph.op(ops.Narrow, argument, **value.attrs)
        for spelling, form in self._forms:
            for bound in match_tree(form, value, {}):
                numbers = [resolved(parameter, bound) for parameter in spelling.parameters]
                argument = bound[spelling.argument]
                if None not in numbers and argument.shape == value.shape:
                    activation = Activation(spelling.activation, tuple(float(np.float32(n)) for n in numbers))
                    yield activation, argument
                    yield from _with_a_clip(activation, argument)


def _with_a_clip(activation: Activation, argument: Value) -> Iterator[tuple[Activation, Value]]:
    if argument.op is ops.Narrow:  # one clip may cover several gates
        for clipping, whole in _with_a_clip(activation, argument.inputs[0]):
            yield clipping, argument.graph.op(ops.Narrow, whole, **argument.attrs)
    elif clip := clip_of(argument):
        yield activation._replace(clip=clip), argument.inputs[0].inputs[0]


def clip_of(value: Value) -> float | None:
    """The b of max(min(x, b), -b)."""
    if value.op is not ops.Maximum or value.inputs[0].op is not ops.Minimum:
        return None
    (x, high), low = value.inputs[0].inputs, value.inputs[1]
    is_even = high.scalar is not None and high.scalar > 0 and low.scalar == -high.scalar
    return float(high.scalar) if is_even and x.shape == value.shape else None
