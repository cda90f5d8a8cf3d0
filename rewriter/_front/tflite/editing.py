"""A copy of the file for the interpreter: cut where the conversion is, and handing out what is to be compared."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import Any

import flatbuffers
import numpy as np

from rewriter._base.variations import UNIT, jittered
from rewriter._front.tflite.reading import constant, store
from rewriter._front.tflite.schema import code_for, op_name, schema, type_name
from rewriter._front.tflite.variables import resources

_FOR_THEIR_EFFECT = ("ASSIGN_VARIABLE", "CALL_ONCE")
_INEXACT = {  # and the op that adds a rounding error. That of a tanh is absolute.
    **dict.fromkeys(("MEAN", "LOG", "EXP", "LOGISTIC", "SOFTMAX", "RSQRT", "POW"), "MUL"),
    **dict.fromkeys(("TANH", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"), "ADD"),
}


def bring_to_front(model: Any, entry: int) -> Any:
    """The interpreter calls the first subgraph. No op refers to that one, or to one of a signature."""
    graphs = model.subgraphs
    graphs[0], graphs[entry] = graphs[entry], graphs[0]
    model.signatureDefs = model.metadata = None  # the metadata may hold a memory plan
    return graphs[0]


def cut(model: Any, graph: Any, fed: Sequence[int], fetched: Sequence[int]) -> None:
    """Keep the ops that the fetched tensors need, and the writes for which the fed ones suffice."""
    for number in fed:
        graph.tensors[number].buffer = 0
    lacking = set(graph.inputs) - set(fed)
    for operator in graph.operators:
        if not lacking.isdisjoint(operator.inputs):
            lacking |= set(operator.outputs) - set(fed)
    needed, kept = set(fetched) - set(fed), []
    for operator in reversed(graph.operators):
        has_effect = op_name(model, operator) in _FOR_THEIR_EFFECT or not operator.outputs
        if not needed.isdisjoint(operator.outputs) or (has_effect and lacking.isdisjoint(operator.inputs)):
            kept.append(operator)
            needed |= set(operator.inputs) - set(fed)
            operator.outputs = [_spare(graph, number) if number in fed else number for number in operator.outputs]
    graph.operators = kept[::-1]
    graph.inputs, graph.outputs = [*fed, *(set(graph.inputs) & needed)], list(fetched)


def _spare(graph: Any, like: int) -> int:
    graph.tensors.append(copy.copy(graph.tensors[like]))
    return len(graph.tensors) - 1


def read_resources(model: Any, graph: Any, keys: Collection[str]) -> dict[str, int]:
    """Add a last read of each, and return the output that has its value."""
    found, outputs = resources(model), {}
    for key in (key for key in keys if key in found):
        handle, value = schema().TensorT(), copy.copy(found[key].example)
        handle.type, handle.shape, value.buffer = schema().TensorType.RESOURCE, [], 0
        graph.tensors += [handle, value]
        outputs[key] = number = len(graph.tensors) - 1
        making, reading = schema().OperatorT(), schema().OperatorT()
        making.opcodeIndex, making.inputs, making.outputs = code_for(model, "VAR_HANDLE"), [], [number - 1]
        making.builtinOptionsType, making.builtinOptions = schema().BuiltinOptions.VarHandleOptions, found[key].options
        reading.opcodeIndex, reading.inputs, reading.outputs = code_for(model, "READ_VARIABLE"), [number - 1], [number]
        graph.operators += [making, reading]
        graph.outputs.append(number)
    return outputs


def jitter_weights(model: Any) -> None:
    random = np.random.default_rng(0)
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        if type_name(tensor) == "FLOAT32" and tensor.shape and (weights := constant(model, tensor)) is not None:
            store(model, tensor, jittered(weights, random))


def round_otherwise(model: Any, units: int) -> None:
    random = np.random.default_rng(0)
    for graph in model.subgraphs:
        operators = []
        for operator in graph.operators:
            operators.append(operator)
            name = _INEXACT.get(op_name(model, operator))
            if name and type_name(graph.tensors[operator.outputs[0]]) == "FLOAT32":
                error = units * UNIT * random.choice([-1, 1])
                operators.append(_follower(model, graph, operator, name, error + (name == "MUL")))
        graph.operators = operators


def _follower(model: Any, graph: Any, operator: Any, name: str, number: float) -> Any:
    """An op that combines an operator's first result with a number, and takes that result's place."""
    operand = schema().TensorT()
    operand.type, operand.shape = schema().TensorType.FLOAT32, []
    store(model, operand, np.array(number, np.float32))
    graph.tensors.append(operand)
    follower, result = schema().OperatorT(), operator.outputs[0]
    follower.opcodeIndex, follower.outputs = code_for(model, name), [result]
    follower.inputs = [len(graph.tensors) - 1, _spare(graph, result)]
    operator.outputs = [follower.inputs[1], *operator.outputs[1:]]
    return follower


def packed(model: Any) -> bytes:
    """Without the ops that it no longer uses, since the interpreter refuses a file that lists an unknown one."""
    operators = [operator for graph in model.subgraphs for operator in graph.operators]
    places = {old: new for new, old in enumerate(sorted({operator.opcodeIndex for operator in operators}))}
    model.operatorCodes = [model.operatorCodes[old] for old in places]
    for operator in operators:
        operator.opcodeIndex = places[operator.opcodeIndex]
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
