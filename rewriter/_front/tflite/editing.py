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


class Appender:
    """It appends tensors and builtin ops to a subgraph. Tensors are numbers."""

    def __init__(self, model: Any, graph: Any) -> None:
        self._model, self.graph = model, graph

    def tensor(self, like: Any, **changes: Any) -> int:
        self.graph.tensors.append(copy.copy(like))
        vars(self.graph.tensors[-1]).update(changes)
        return len(self.graph.tensors) - 1

    def constant(self, numbers: Any, dtype: str = "int32") -> int:
        array, kind = np.array(numbers, dtype), getattr(schema().TensorType, dtype.upper())
        number = self.tensor(schema().TensorT(), type=kind, shape=list(array.shape))
        store(self._model, self.graph.tensors[number], array)
        return number

    def op(self, name: str, kind: int, *inputs: int, options: str = "", **values: Any) -> int:
        """Its result is a new tensor of that type."""
        operator = schema().OperatorT()
        operator.opcodeIndex, operator.inputs = code_for(self._model, name), list(inputs)
        operator.outputs = [self.tensor(schema().TensorT(), type=kind, shape=[])]
        if options:
            operator.builtinOptionsType = getattr(schema().BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema(), f"{options}OptionsT")()
            vars(operator.builtinOptions).update(values)
        self.graph.operators.append(operator)
        return operator.outputs[0]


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
    needed, kept, w = set(fetched) - set(fed), [], Appender(model, graph)
    for operator in reversed(graph.operators):
        has_effect = op_name(model, operator) in _FOR_THEIR_EFFECT or not operator.outputs
        if not needed.isdisjoint(operator.outputs) or (has_effect and lacking.isdisjoint(operator.inputs)):
            kept.append(operator)
            needed |= set(operator.inputs) - set(fed)
            operator.outputs = [w.tensor(graph.tensors[k]) if k in fed else k for k in operator.outputs]
    graph.operators = kept[::-1]
    graph.inputs, graph.outputs = [*fed, *(set(graph.inputs) & needed)], list(fetched)


def read_resources(model: Any, graph: Any, keys: Collection[str]) -> dict[str, int]:
    """Add a last read of each, and return the output that has its value."""
    found, outputs, w = resources(model), {}, Appender(model, graph)
    for key in (key for key in keys if key in found):
        options, example = found[key]
        handle = w.op("VAR_HANDLE", schema().TensorType.RESOURCE, options="VarHandle", **vars(options))
        outputs[key] = w.op("READ_VARIABLE", example.type, handle)
        graph.tensors[outputs[key]] = copy.copy(example)
        graph.tensors[outputs[key]].buffer = 0
    graph.outputs += outputs.values()
    return outputs


def jitter_weights(model: Any) -> None:
    random = np.random.default_rng(0)
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        if type_name(tensor) == "FLOAT32" and tensor.shape and (weights := constant(model, tensor)) is not None:
            store(model, tensor, jittered(weights, random))


def round_otherwise(model: Any, units: int) -> None:
    random = np.random.default_rng(0)
    for graph in model.subgraphs:
        operators, graph.operators, w = graph.operators, [], Appender(model, graph)
        for operator in operators:
            graph.operators.append(operator)
            name = _INEXACT.get(op_name(model, operator))
            if name and type_name(result := graph.tensors[operator.outputs[0]]) == "FLOAT32":
                error = w.constant(units * UNIT * random.choice([-1, 1]) + (name == "MUL"), "float32")
                first, *others = operator.outputs
                operator.outputs = [w.tensor(result), *others]
                w.op(name, result.type, error, operator.outputs[0])
                graph.operators[-1].outputs = [first]  # so its readers get the inexact one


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
