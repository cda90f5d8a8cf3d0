"""A file's subgraphs as nodes and functions. Each tensor becomes a node of its name, behind the op that makes it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from google.protobuf.message import DecodeError

from rewriter._base.errors import LoadError
from rewriter._front.tensorflow.load import schema as protobuf
from rewriter._front.tensorflow.load.graph_def import read_node
from rewriter._front.tensorflow.ops.table import TENSORFLOW
from rewriter._front.tflite.operators import activation_of
from rewriter._front.tflite.reading import ABSENT, constant, shape_of, text
from rewriter._front.tflite.recurrent import STATE_OPERANDS
from rewriter._front.tflite.schema import numpy_type, op_name
from rewriter._front.tflite.table import TFLITE
from rewriter._front.tflite.variables import handles, resource_key, resources
from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._source.functions import Function, inlined
from rewriter._source.graph import Node
from rewriter._source.places import Port, Site

_CALLEES = {"WHILE": ("condSubgraphIndex", "bodySubgraphIndex"), "IF": ("elseSubgraphIndex", "thenSubgraphIndex")}
_OF_TENSORFLOW = ("AudioSpectrogram", "Mfcc")  # the custom ops that the interpreter has built in
_FLEX = "Flex"  # the prefix of a custom op that is one of TensorFlow's own


def graphs_behind(model: Any, entry: int) -> list[int]:
    """The subgraph, and after it those that it calls."""
    keys = ("initSubgraphIndex", *(key for options in _CALLEES.values() for key in options))

    def callees(index: int) -> list[int]:
        options = (operator.builtinOptions for operator in model.subgraphs[index].operators)
        return [getattr(each, key) for each in options for key in keys if hasattr(each, key)]

    return [entry, *sorted(reach([entry], callees) - {entry})]


class Subgraphs:
    def __init__(self, model: Any, entry: int) -> None:
        ops = {op_name(model, operator) for graph in model.subgraphs for operator in graph.operators}
        if "READ_VARIABLE" in ops and "ASSIGN_VARIABLE" not in ops:
            raise LoadError(
                "The file lacks its weights: it reads variables that nothing in it fills.",
                "TFLite's converter left them out. Ask for the Keras file or the SavedModel.",
            )
        self.model, self.resources = model, resources(model)
        self.variables: dict[tuple[int, int] | str, Node] = {}  # by subgraph and tensor, or by a resource's key
        self.zeros: dict[str, Array] = {}  # what each variable tensor starts from
        self.run_once: set[int] = set()  # the subgraphs that set things up before the first call
        self.tensor_names: set[str] = set()
        self._entry = entry
        self._taken: set[str] = set()
        self.main = _Subgraph(self, entry, is_entry=True)

    def nodes(self) -> tuple[list[Node], dict[str, Site]]:
        called = graphs_behind(self.model, self._entry)[1:]
        bodies = {index: _Subgraph(self, index, is_entry=False) for index in called}
        set_up = [node for index in sorted(self.run_once) for node in bodies[index].nodes]
        library = {_function_name(index): body.function for index, body in bodies.items()}
        return inlined([*self.variables.values(), *self.main.nodes, *set_up], library)

    def variables_of_the_entry(self) -> dict[str, int | str]:
        """By name: the number of each variable tensor, and the key of each resource."""
        found: dict[str, int | str] = {}
        for key, node in self.variables.items():
            if isinstance(key, str) or key[0] == self._entry:
                found[node.name] = key if isinstance(key, str) else key[1]
        return found

    def fresh_name(self, wish: str) -> str:
        """A converter joins the names of the ops that it has fused with semicolons."""
        base = re.sub(r"[:,\[\]\s]+", "_", wish.partition(";")[0].removesuffix(":0")) or "tensor"
        name, number = base, 0
        while name in self._taken:
            number += 1
            name = f"{base}_{number}" if number < 8 else f"{base}_{len(self._taken)}_{number}"
        self._taken.add(name)
        return name

    def variable(self, key: tuple[int, int] | str, wish: str, example: Any) -> Node:
        """Declared once at the top. Any other node that has its attributes is a handle to it."""
        if key not in self.variables:
            name = self.fresh_name(wish)
            attrs = {"dtype": numpy_type(example.type), "shape": tuple(example.shape), "identity": name}
            self.variables[key] = Node(name, "Other", attrs=attrs, op="VAR_HANDLE", table=TFLITE)
            if example.isVariable:
                self.zeros[name] = np.zeros(example.shape, numpy_type(example.type))
        return self.variables[key]


def _function_name(index: int) -> str:
    return f"subgraph {index}"


class _Subgraph:
    def __init__(self, whole: Subgraphs, index: int, is_entry: bool) -> None:
        self._whole, self._model, self._index, self.graph = whole, whole.model, index, whole.model.subgraphs[index]
        self.nodes: list[Node] = []
        self.ports: dict[int, Port] = {}  # by tensor
        self._latest: dict[int, Port] = {}  # of a variable tensor that is no state, once a fused op has changed it
        self._handles = handles(self._model, self.graph)
        self._last: dict[object, str] = {}  # the node that last touched each variable. None stands for any.
        for number in self.graph.inputs:
            tensor, name = self.graph.tensors[number], self._name(number)
            self.ports[number] = Port(name)
            if is_entry:
                attrs = {"dtype": numpy_type(tensor.type), "shape": shape_of(tensor)}
                self.nodes.append(Node(name, "Input", attrs=attrs))
        self.inputs = [self.ports[number] for number in self.graph.inputs]
        for operator in self.graph.operators:
            self._add(operator)
        self.outputs = [*map(self.port, self.graph.outputs)]

    def function(self) -> Function:
        return Function([port.node for port in self.inputs], self.nodes, self.outputs, sorted(set(self._last.values())))

    def _name(self, number: int) -> str:
        name = self._whole.fresh_name(text(self.graph.tensors[number].name))
        self._whole.tensor_names.add(name)
        return name

    def _new(self, name: str, op: str, inputs: Iterable[Port] = (), **attrs: Any) -> Node:
        self.nodes.append(Node(name, TFLITE.kind(op), list(inputs), [], attrs, op=op, table=TFLITE))
        return self.nodes[-1]

    def _tensor(self, name: str, kind: str, *inputs: Port, **attrs: Any) -> Port:
        self.nodes.append(Node(name, kind, list(inputs), attrs=attrs))
        return Port(name)

    def _is_a_state(self, number: int) -> bool:
        """A variable tensor that an op fills before it is read, such as a computed initial state, is none."""
        is_filled = number in self.ports and (self._index, number) not in self._whole.variables
        return bool(self.graph.tensors[number].isVariable) and not is_filled

    def port(self, number: int) -> Port:
        tensor = self.graph.tensors[number]
        if self._is_a_state(number):
            return Port(self._access(number, "READ_VARIABLE").name)
        if number not in self.ports:
            value = constant(self._model, tensor)
            if value is None and 0 not in tensor.shape:
                raise ValueError(f"'{text(tensor.name)}' is read before any op makes it")
            value = np.zeros(tensor.shape, numpy_type(tensor.type)) if value is None else value
            self.ports[number] = self._tensor(self._name(number), "Constant", value=value, dtype=value.dtype)
        return self._latest.get(number, self.ports[number])

    def _access(self, number: int, op: str, *value: Port) -> Node:
        """Of a variable tensor."""
        tensor, fresh = self.graph.tensors[number], self._whole.fresh_name
        variable = self._whole.variable((self._index, number), text(tensor.name), tensor)
        handle = self._new(fresh(f"{variable.name}/handle"), variable.op, **variable.attrs)
        node = self._new(fresh(f"{variable.name}/{op}"), op, [Port(handle.name), *value], dtype=variable.attrs["dtype"])
        self._in_order(node, variable.name)
        return node

    def _in_order(self, node: Node, variable: object) -> None:
        """TFLite runs its ops as they are listed. Here, control edges say that of those that touch one variable."""
        earlier = self._last.values() if variable is None else [self._last.get(variable), self._last.get(None)]
        node.controls += sorted(set(filter(None, earlier)))
        if variable is None:
            self._last.clear()
        self._last[variable] = node.name

    def _add(self, operator: Any) -> None:
        op = op_name(self._model, operator)
        if op == "CALL_ONCE":
            self._whole.run_once.add(operator.builtinOptions.initSubgraphIndex)
            return
        inputs = [self.port(number) for number in operator.inputs if number != ABSENT]
        names = [self._name(number) for number in operator.outputs]
        node = self._new(self._whole.fresh_name(f"{next(iter(names), 'main')}/{op}"), op, inputs)
        self._describe(node, op, operator)
        for position, (number, name) in enumerate(zip(operator.outputs, names)):
            self.ports[number] = self._tensor(name, "Copies", Port(node.name, position))
        for position, number in enumerate([*operator.outputs, *_states(op, operator)]):
            if self._is_a_state(number):
                self._access(number, "ASSIGN_VARIABLE", Port(node.name, position))
            elif self.graph.tensors[number].isVariable and position >= len(names):
                self._latest[number] = Port(node.name, position)

    def _describe(self, node: Node, op: str, operator: Any) -> None:
        """Give the node its attributes, and its place in the order of the variables' reads and writes."""
        options = operator.builtinOptions
        results = [self.graph.tensors[number] for number in (*operator.outputs, *_states(op, operator))]
        node.results = [(numpy_type(tensor.type), shape_of(tensor)) for tensor in results]
        node.absent = [position for position, number in enumerate(operator.inputs) if number == ABSENT]
        node.attrs = _attributes(operator) | {"dtype": node.results[0][0] if results else None}
        if op in _CALLEES:
            node.attrs["callees"] = [_function_name(getattr(options, key)) for key in _CALLEES[op]]
            if self._whole.resources:
                self._in_order(node, None)
        elif op == "VAR_HANDLE":
            key = resource_key(options)
            example = self._whole.resources[key].example if key in self._whole.resources else results[0]
            node.attrs = self._whole.variable(key, key, example).attrs
        elif op in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            handle = self._handles.get(operator.inputs[0])
            self._in_order(node, handle and resource_key(handle))
        elif op == "CUSTOM" and (code := self._custom_code(operator)).startswith(_FLEX):
            saved = _flex_node(operator)
            node.kind, node.attrs, node.op, node.table = saved.kind, saved.attrs, saved.op, saved.table
        elif op == "CUSTOM" and code in _OF_TENSORFLOW:
            node.attrs = flexbuffers.Loads(np.asarray(operator.customOptions, np.uint8).tobytes())
            node.attrs |= {key: int(x) for key, x in node.attrs.items() if key.endswith("_limit")}  # as the kernel does
            node.kind, node.op, node.table = TENSORFLOW.kind(code), code, TENSORFLOW
        elif op == "CUSTOM":
            node.op = f"the custom op {code}"
        if activation_of(node) != "NONE":
            node.kind = "Other"  # it does more than its kind says

    def _custom_code(self, operator: Any) -> str:
        return text(self._model.operatorCodes[operator.opcodeIndex].customCode)


def _states(op: str, operator: Any) -> list[int]:
    """The tensors that hold a fused op's state."""
    return [operator.inputs[k] for k in STATE_OPERANDS.get(op, ()) if k < len(operator.inputs)]


def _attributes(operator: Any) -> dict[str, Any]:
    options = vars(operator.builtinOptions) if operator.builtinOptions else {}
    return {key: tuple(map(int, x)) if isinstance(x, np.ndarray) else x for key, x in options.items() if x is not None}


def _flex_node(operator: Any) -> Node:
    """Its options hold TensorFlow's name for it, and then its node."""
    stored = flexbuffers.GetRoot(np.asarray(operator.customOptions, np.uint8).tobytes()).AsVector[1].AsStringBytes
    try:
        return read_node(protobuf.message("NodeDef").FromString(bytes(stored)))
    except DecodeError as error:
        raise ValueError("the node of a Flex op cannot be read") from error
