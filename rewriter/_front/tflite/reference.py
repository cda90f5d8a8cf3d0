"""The file, run by TFLite's own interpreter. It belongs in a worker, since a damaged file can abort it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._front.tflite import editing
from rewriter._front.tflite.flex_lists import replace_lists
from rewriter._front.tflite.fused_state import remove_the_converters_clips
from rewriter._front.tflite.quantisation import make_float, scale_of
from rewriter._front.tflite.reading import read_flatbuffer
from rewriter._front.tflite.schema import numpy_type
from rewriter._ir.value import Array, Arrays
from rewriter._source.reference import Reference, Request, UnavailableError


class Recipe(NamedTuple):
    path: Path
    entry: int  # the subgraph
    numbers: Mapping[str, int]  # of its tensors, by name
    variables: Mapping[str, int | str]  # by name: the number of a tensor, or the key of a resource
    as_float: bool
    is_unclipped: bool


class TFLiteReference(Reference):
    """It takes and gives real numbers, also where the file holds codes for them."""

    name = "TFLite"

    def __init__(self, plan: Recipe, request: Request) -> None:
        fed, fetched, variation, _ = request
        if unknown := fed.keys() - plan.numbers.keys():
            raise UnavailableError(f"TFLite's interpreter cannot be fed '{min(unknown)}'")
        self._plan, self._fetchable = plan, [tensor for tensor in fetched if tensor in plan.numbers]
        model = read_flatbuffer(plan.path)
        if plan.as_float:
            make_float(model)
        if plan.is_unclipped:
            remove_the_converters_clips(model)
        if variation.fixes_draws:
            raise UnavailableError("TFLite's draws cannot be turned off")
        if variation.jitters_weights:
            editing.jitter_weights(model)
        if variation.rounding:
            editing.round_otherwise(model, variation.rounding)
        graph = editing.bring_to_front(model, plan.entry)
        editing.cut(model, graph, *(sorted({plan.numbers[t] for t in tensors}) for tensors in (fed, self._fetchable)))
        keys = [key for key in plan.variables.values() if isinstance(key, str)]
        self._resources = editing.read_resources(model, graph, keys)
        replace_lists(model)
        self._tensors, self._file = graph.tensors, editing.packed(model)
        self._running = self._fresh()

    def _fresh(self) -> Any:
        """With its own kernels. A delegate may approximate."""
        lite = tensorflow().lite
        kernels = lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        fresh = lite.Interpreter(model_content=self._file, num_threads=1, experimental_op_resolver_type=kernels)
        fresh.allocate_tensors()
        return fresh

    def reset(self) -> None:
        self._running = self._fresh()

    def call(self, tensors: Sequence[str], inputs: Arrays, seconds: float, update: bool = True) -> Arrays:
        running, numbers = self._running if update else self._fresh(), self._plan.numbers
        self._invoke(running, {numbers[tensor]: array for tensor, array in inputs.items()})
        return {t: inputs[t] if t in inputs else self._read(running, numbers[t]) for t in tensors}

    def _invoke(self, running: Any, inputs: Mapping[int, Array]) -> None:
        shapes = {each["index"]: tuple(each["shape"]) for each in running.get_input_details()}
        if resized := [number for number, array in inputs.items() if array.shape != shapes[number]]:
            for number in resized:
                running.resize_tensor_input(number, inputs[number].shape)
            running.allocate_tensors()  # which also clears the variable tensors
        for number, array in inputs.items():
            tensor = self._tensors[number]
            scale = scale_of(tensor)
            running.set_tensor(number, scale.codes(array, numpy_type(tensor.type)) if scale else array)
        running.invoke()

    def variable(self, name: str) -> Array | None:
        key = self._plan.variables.get(name)
        number = self._resources.get(key) if isinstance(key, str) else key
        return None if number is None else self._read(self._running, number)

    def _read(self, running: Any, number: int) -> Array:
        array, scale = np.asarray(running.get_tensor(number)), scale_of(self._tensors[number])
        return scale.real(array) if scale else array
