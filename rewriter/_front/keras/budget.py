"""A config may declare any size. What Keras is about to allocate is checked against what the file holds."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from rewriter._base import limits
from rewriter._base.errors import LoadError

_SPARE_NUMBERS = 2**20  # a small misfit is left to Keras, which names both shapes
_NODES_OF_A_STEP = 20


class Budget:
    """Only a layer knows the shapes of its weights, so each is checked as the layer asks for it."""

    def __init__(self, path: Path, held: int) -> None:
        """`held` counts the numbers in the file."""
        self._path, self._held = path, held
        self._numbers = self._state_bytes = 0
        self._weights: dict[tuple[object, ...], Any] = {}  # with the layer, so that no other gets its id
        self._refusal: LoadError | None = None

    @contextlib.contextmanager
    def enforced(self, keras: Any) -> Iterator[None]:
        layers = keras.layers
        builders = {layers.RNN}
        builders |= {base for base in layers.ConvLSTM2D.__mro__ if base.__name__ == "ConvRNN"}  # Keras 2's own build
        with contextlib.ExitStack() as patches:
            patches.enter_context(self._before(layers.Layer, "add_weight", self._check_weight))
            for builder in builders:
                patches.enter_context(self._before(builder, "build", self._check_steps_and_state))
            try:
                yield
            finally:
                if self._refusal:  # Keras wraps it, or even goes on without the layer
                    raise self._refusal

    def _before(self, owner: type, method: str, check: Callable[..., None]) -> Any:
        original = getattr(owner, method)

        @functools.wraps(original)
        def checked(layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
            try:
                check(layer, *arguments, *keywords.values())
            except LoadError as refusal:
                self._refusal = self._refusal or refusal
                raise
            return original(layer, *arguments, **keywords)

        return mock.patch.object(owner, method, checked)

    def _check_weight(self, layer: Any, *arguments: Any) -> None:
        shape = _first_shape(arguments)
        weight = (id(layer), *shape, *(each for each in arguments if isinstance(each, str)))
        if weight not in self._weights:  # Keras builds some layers more than once
            self._weights[weight] = layer
            self._numbers += math.prod(size or 1 for size in shape)
        if self._numbers > self._held + _SPARE_NUMBERS:
            raise LoadError(
                f"In '{self._path}', the layer '{layer.name}' declares a weight of shape {shape}. "
                f"The file holds {self._held:,} numbers in all, and what it holds is the limit.",
                "Check that the architecture and the weights belong together.",
            )

    def _check_steps_and_state(self, layer: Any, *arguments: Any) -> None:
        shape = _first_shape(arguments)
        if len(shape) < 3:
            return
        rows, steps = reversed(shape[:2]) if getattr(layer, "time_major", False) else shape[:2]
        if layer.unroll:
            limits.check_nodes((steps or 0) * _NODES_OF_A_STEP)
        if layer.stateful:
            places = math.prod(size or 1 for size in shape[2:-1])  # of a convolutional cell
            self._state_bytes += 4 * (rows or 1) * places * _width(layer.cell.state_size)
        if self._state_bytes > limits.STATE_BYTES:
            raise LoadError(
                f"In '{self._path}', the layer '{layer.name}' brings the model's state to {self._state_bytes >> 20:,} "
                f"MiB, and the limit is {limits.STATE_BYTES >> 20} MiB.",
                "Save the model with a smaller batch size.",
            )


def _first_shape(arguments: Any) -> list[int | None]:
    """The two generations order their arguments differently, and a layer with given states gets a list of shapes."""
    for argument in arguments:
        if getattr(argument, "rank", None):
            return argument.as_list()
        if isinstance(argument, list | tuple) and argument:
            return _first_shape(argument) or [None if size is None else int(size) for size in argument]
    return []


def _width(state_size: Any) -> int:
    if isinstance(state_size, list | tuple):
        return sum(map(_width, state_size))
    return state_size if isinstance(state_size, int) else math.prod(state_size)
