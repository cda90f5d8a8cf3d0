"""A live model's inputs and outputs, with their names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rewriter._base.errors import ConversionError, LoadError
from rewriter._front.tensorflow.tf_import import tensorflow


class KerasInput(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...]


class Ends:
    def __init__(self, model: Any, built_for: Any) -> None:
        """`built_for` is the input shape in the file, which is all that a subclassed model tells."""
        self._model, self._nest = model, tensorflow().nest
        if getattr(model, "inputs", None):
            try:
                self._structure = model.input
            except (AttributeError, ValueError):  # Keras 3 has none for a Sequential that was never called
                self._structure = model.inputs[0] if len(model.inputs) == 1 else model.inputs
            self.inputs = [_input(name, tensor) for name, tensor in self._named(self._structure).items()]
        elif isinstance(built_for, list) and all(size is None or isinstance(size, int) for size in built_for):
            self._structure = 0
            self.inputs = [KerasInput("input", "float32", (None, *built_for[1:]))]
        else:
            raise LoadError("The Keras model does not tell the shapes of its inputs.", "Save it with an Input layer.")

    def _named(self, structure: Any) -> dict[str, Any]:
        tensors = self._nest.flatten(structure)
        if isinstance(structure, dict) and len(structure) == len(tensors):
            return dict(sorted(structure.items()))
        return dict(zip(distinct(tensor._keras_history[0].name for tensor in tensors), tensors))

    def packed(self, inputs: Sequence[Any]) -> Any:
        return self._nest.pack_sequence_as(self._structure, list(inputs))

    def output_names(self, results: Any) -> list[str]:
        count = len(self._nest.flatten(results))
        if isinstance(results, dict) and len(results) == count:
            return sorted(results)
        if getattr(self._model, "outputs", None) and len(self._model.outputs) == count:
            return list(self._named(list(self._model.outputs)))
        return distinct(["output"] * count)


def _input(name: str, tensor: Any) -> KerasInput:
    kind = type(tensor).__name__
    if getattr(tensor, "sparse", False) or getattr(tensor, "ragged", False) or kind.startswith(("Sparse", "Ragged")):
        raise ConversionError(f"The input '{name}' is sparse or ragged, which ONNX lacks.", "Save it with a dense one.")
    return KerasInput(name, tensorflow().as_dtype(tensor.dtype).name, tuple(tensor.shape))


def distinct(names: Iterable[str]) -> list[str]:
    """Numbered as Keras does it."""
    wishes, given = list(names), []
    for wish in wishes:
        name, number = wish, 0
        while name in given or (number and name in wishes):
            number += 1
            name = f"{wish}_{number}"
        given.append(name)
    return given
