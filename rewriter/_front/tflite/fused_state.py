"""What a fused recurrent op implies, beyond its arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rewriter._base.report import Decision
from rewriter._front.tflite.reading import ABSENT
from rewriter._front.tflite.recurrent import STATE_OPERANDS
from rewriter._front.tflite.schema import name_in, op_name

_CONVERTERS_CLIP = 10.0  # TFLite's converter gives it to each Keras LSTM, which was trained without one
_NOT_FROM_KERAS = (9, 10, 11, 16, 20, 21, 22, 23)  # the operands for peepholes, a projection and layer normalisation


def keep_stored_batch(model: Any, graphs: Sequence[Any]) -> None:
    """A variable tensor is never resized, so the batch is not free even where the inputs say so."""
    for graph in graphs:
        for operator in (operator for operator in graph.operators if op_name(model, operator) in STATE_OPERANDS):
            if not any(graph.tensors[number].isVariable for number in operator.inputs if number != ABSENT):
                continue
            is_fed = operator.inputs[0] in graphs[0].inputs and graph is graphs[0]
            axis = 1 if is_fed and getattr(operator.builtinOptions, "timeMajor", False) else 0
            for tensor in (graphs[0].tensors[number] for number in graphs[0].inputs):
                if len(tensor.shapeSignature) == len(tensor.shape) > axis:
                    tensor.shapeSignature[axis] = tensor.shape[axis]
            return


def remove_the_converters_clips(model: Any) -> bool:
    """From the ops that are just what it makes of a Keras LSTM. Returns whether there were any."""

    def is_from_keras(operator: Any) -> bool:
        options, present = operator.builtinOptions, {k for k, n in enumerate(operator.inputs) if n != ABSENT}
        is_plain = 1 in present and present.isdisjoint(_NOT_FROM_KERAS)
        activation = name_in("ActivationFunctionType", options.fusedActivationFunction)
        return is_plain and activation == "TANH" and options.cellClip == _CONVERTERS_CLIP

    operators = (operator for graph in model.subgraphs for operator in graph.operators)
    found = [op for op in operators if op_name(model, op) == "UNIDIRECTIONAL_SEQUENCE_LSTM" and is_from_keras(op)]
    for operator in found:
        operator.builtinOptions.cellClip = 0.0
    return bool(found)


def decisions(has_state: bool, is_unclipped: bool) -> list[Decision]:
    found = []
    if has_state:
        what = "A fused layer carries its state from call to call"
        found.append(Decision(what, "so does TFLite, unless it is reset; to reset it here, feed zeros"))
    if is_unclipped:
        what = "The cell state is not clipped at 10, so results differ from TFLite's once a cell passes that"
        found.append(Decision(what, "--no-keep-cell-clip asks for the trained model"))
    return found
