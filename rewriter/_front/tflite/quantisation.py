"""The float model behind a quantised one, and whether the two are equal."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rewriter._front.tflite.reading import ABSENT, constant, store, text
from rewriter._front.tflite.schema import code_for, numpy_type, op_name, schema, type_name
from rewriter._ir.value import Array

# These hand on stored weights as they are. Any other op that gets quantised weights quantises its input as it runs.
_EXACT = ("DEQUANTIZE", "GATHER", "EMBEDDING_LOOKUP")
_INTEGERS = ("INT4", "INT8", "UINT8", "INT16", "INT32", "INT64")


class Scale(NamedTuple):
    """A real number is `step * (code - zero)`."""

    step: Array
    zero: Array

    def real(self, codes: Array) -> Array:
        return np.asarray(self.step * (codes.astype(np.float64) - self.zero), np.float32)

    def codes(self, real: Array, dtype: Any) -> Array:
        bounds = np.iinfo(dtype)
        return np.asarray(np.clip(np.round(real / self.step) + self.zero, bounds.min, bounds.max), dtype)


def scale_of(tensor: Any) -> Scale | None:
    stored = tensor.quantization
    if type_name(tensor) not in _INTEGERS or stored is None or stored.scale is None or not np.any(stored.scale):
        return None
    step, zero = np.asarray(stored.scale, np.float32), np.asarray([0] if stored.zeroPoint is None else stored.zeroPoint)
    if len(step) == 1:
        return Scale(step.reshape(()), zero.ravel()[0] if zero.size else np.array(0))
    axis = stored.quantizedDimension if len(tensor.shape) > 1 else 0  # that of a bias is often its weights'
    shape = [-1 if other == axis else 1 for other in range(len(tensor.shape))]
    return Scale(step.reshape(shape), zero.reshape(shape))


def first_inexact(model: Any, graphs: list[Any]) -> str | None:
    """The first op at which TFLite quantises what flows through the model."""
    for graph in graphs:
        for operator in graph.operators:
            name, tensors = op_name(model, operator), [graph.tensors[k] for k in operator.inputs if k != ABSENT]
            if name == "QUANTIZE" or (name not in (*_EXACT, "WHILE", "IF") and any(map(scale_of, tensors))):
                results = [text(graph.tensors[k].name) for k in operator.outputs[:1]]
                return f"'{''.join(results).partition(';')[0]}' ({name})"
    ends = [graphs[0].tensors[k] for k in graphs[0].inputs + graphs[0].outputs]
    return next((f"'{text(tensor.name)}'" for tensor in ends if scale_of(tensor)), None)


def has_float_activations(model: Any, graphs: list[Any]) -> bool:
    """As in a dynamic-range file. An op's own scratch tensors do not count."""
    flowing = [graphs[0].tensors[number] for number in graphs[0].inputs]
    for graph in graphs:
        for operator in (each for each in graph.operators if op_name(model, each) not in (*_EXACT, "WHILE")):
            flowing += [graph.tensors[number] for number in operator.outputs]
    return not any(map(scale_of, flowing))


def input_ranges(model: Any, graph: Any) -> dict[int, tuple[float, float]]:
    """The real numbers that each quantised input can hold, by its number. So too for one that is quantised at once."""
    quantised = {number: number for number in graph.inputs}
    for operator in graph.operators:
        if op_name(model, operator) == "QUANTIZE" and operator.inputs[0] in quantised:
            quantised[operator.inputs[0]] = operator.outputs[0]
    ranges = {}
    for number, tensor in ((number, graph.tensors[holder]) for number, holder in quantised.items()):
        if scale := scale_of(tensor):
            bounds = np.iinfo(numpy_type(tensor.type) or np.int8)
            least, most = (scale.real(np.array(code)) for code in (bounds.min, bounds.max))
            ranges[number] = float(least.min()), float(most.max())
    return ranges


def make_float(model: Any) -> None:
    for graph in model.subgraphs:
        signed = set()
        for operator in graph.operators:
            name = op_name(model, operator)
            if _is_old_hybrid(graph, operator, name):
                signed.update(operator.inputs)
            if name in ("QUANTIZE", "DEQUANTIZE") and type_name(graph.tensors[operator.inputs[0]]) != "FLOAT16":
                operator.opcodeIndex, operator.builtinOptions = code_for(model, "CAST"), None
                operator.builtinOptionsType = schema().BuiltinOptions.NONE
            _restore_activation(graph, operator)
            operator.intermediates = None
        for index, tensor in enumerate(graph.tensors):
            if scale := scale_of(tensor):
                if (codes := constant(model, tensor)) is not None:
                    if index in signed and codes.dtype == np.uint8:
                        codes, scale = codes.view(np.int8), scale._replace(zero=np.array(0))
                    store(model, tensor, scale.real(codes))
                tensor.type, tensor.quantization = schema().TensorType.FLOAT32, None


def _is_old_hybrid(graph: Any, operator: Any, name: str) -> bool:
    """The first converter declared the signed weights of an op with a float result as unsigned."""
    return name != "DEQUANTIZE" and any(type_name(graph.tensors[k]) == "FLOAT32" for k in operator.outputs)


def _restore_activation(graph: Any, operator: Any) -> None:
    """That converter also dropped a ReLU wherever the range of the result has the same effect."""
    kinds, options = schema().ActivationFunctionType, operator.builtinOptions
    if getattr(options, "fusedActivationFunction", None) != kinds.NONE or not operator.outputs:
        return
    result = graph.tensors[operator.outputs[0]]
    if type_name(result) == "UINT8" and (scale := scale_of(result)) and not np.any(scale.zero):
        is_capped = np.allclose(255 * scale.step, 6, atol=0.01)
        if type(options).__name__.startswith(("Conv", "Depthwise", "FullyConnected", "Add", "Mul")):
            options.fusedActivationFunction = kinds.RELU6 if is_capped else kinds.RELU
