"""An ONNX graph as nodes of the source graph. Each bears its result's name, and bodies read their surroundings."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from rewriter._base.errors import ConversionError
from rewriter._front.onnx.chains import chained_layers
from rewriter._front.onnx.sequences import are_sequences_lists
from rewriter._front.onnx.table import ONNX
from rewriter._front.onnx.types import declared
from rewriter._source.graph import Node
from rewriter._source.places import Body, Place, Port
from rewriter._source.table import Declared

_WHOLE = {"start": 0, "end": 1 << 62}
_CONSTANTS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


class _Namespace(NamedTuple):
    ports: ChainMap[str, Port]  # by tensor
    place: Place = ()
    prefix: str = ""

    def inside(self, body: Body, prefix: str) -> _Namespace:
        return _Namespace(self.ports.new_child(), (*self.place, body), prefix)


class Graphs:
    def __init__(self, model: onnx.ModelProto, optional: Sequence[str]) -> None:
        """An input that has an initializer is weights, unless it is among the `optional` ones."""
        self.nodes: list[Node] = []
        self._taken: set[str] = set()
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._types: dict[str, Declared] = {}
        self._appending: dict[str, Port] = {}  # by a list that a loop only appends to: that loop's step
        self._chained: set[str] = set()
        self._has_lists = are_sequences_lists(model.graph)
        main, graph = _Namespace(ChainMap()), model.graph
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [info.name for info in graph.input if info.name not in stored or info.name in optional]
        for info in (info for info in graph.input if info.name in self.inputs):
            dtype, shape = declared(info.type)
            if dtype is None:
                raise ConversionError(f"The input '{info.name}' is no tensor.", "Export the model with tensors alone.")
            default = []
            if info.name in stored:
                default = [self.constant(main, f"{info.name}/default", _array(stored[info.name]))]
            kind = "InputWithDefault" if default else "Input"
            main.ports[info.name] = self.new(main, info.name, kind, *default, dtype=dtype, shape=shape)
        self._add_graph(graph, main)
        self.ports = dict(main.ports)

    def name(self, scope: _Namespace, wish: str) -> str:
        name = scope.prefix + wish.removesuffix(":0")
        while name in self._taken:
            name += f"_{len(self._taken)}"
        self._taken.add(name)
        return name

    def new(self, scope: _Namespace, wish: str, kind: str, /, *inputs: Port, **attrs: Any) -> Port:
        self.nodes.append(Node(self.name(scope, wish), kind, list(inputs), [], attrs, scope.place))
        return Port(self.nodes[-1].name)

    def op(self, scope: _Namespace, wish: str, op: str, /, *inputs: Port, **attrs: Any) -> Port:
        self.nodes.append(Node(self.name(scope, wish), ONNX.kind(op), list(inputs), [], attrs, scope.place, op, ONNX))
        return Port(self.nodes[-1].name)

    def constant(self, scope: _Namespace, wish: str, value: Any) -> Port:
        return self.new(scope, wish, "Constant", value=np.asarray(value), dtype=np.asarray(value).dtype)

    def _add_graph(self, graph: onnx.GraphProto, scope: _Namespace) -> list[Port]:
        self._types |= {info.name: declared(info.type) for info in (*graph.value_info, *graph.output)}
        if graph.sparse_initializer:
            raise ConversionError("The model has sparse weights.", "Export it with dense ones.")
        for tensor in (tensor for tensor in graph.initializer if tensor.name not in scope.ports.maps[0]):
            scope.ports[tensor.name] = self.constant(scope, tensor.name, _array(tensor))
        self._chained |= chained_layers(graph)
        for node in graph.node:
            self._add(node, scope)
        return [scope.ports[info.name] for info in graph.output]

    def _add(self, node: onnx.NodeProto, scope: _Namespace) -> None:
        op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        inputs = [scope.ports[name] if name else None for name in node.input]
        first = next(filter(None, node.output), node.name or op)
        if op in ("If", "Loop", "Scan"):
            add = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[op]
            self._name_results(node, scope, add(scope, f"{first}/{op}", inputs, attrs))
        elif op == "Identity":
            scope.ports[first] = self.new(scope, first, "Identity", scope.ports[node.input[0]])
        elif op == "Constant" and (key := next(iter(attrs))) in ("value", *_CONSTANTS):
            value = _array(attrs[key]) if key == "value" else np.array(attrs[key], _CONSTANTS[key])
            scope.ports[first] = self.constant(scope, first, value)
        elif op == "Shape" and attrs:  # the other stages take a Shape to be a whole one
            whole = self.op(scope, f"{first}/whole", op, scope.ports[node.input[0]])
            ends = [self.constant(scope, f"{first}/{key}", [attrs.get(key, usual)]) for key, usual in _WHOLE.items()]
            scope.ports[first] = self.op(scope, first, "Slice", whole, *ends)
        else:
            if op == "SequenceInsert" and len(inputs) == 2 and node.input[0] in self._appending:
                inputs.append(self._appending[node.input[0]])
            if op == "SequenceEmpty" and self._has_lists:
                inputs.append(self.constant(scope, f"{first}/size", np.int32(0)))
            attrs = {key: _array(x) if isinstance(x, onnx.TensorProto) else x for key, x in attrs.items()}
            attrs.update(node=node, opsets=self._opsets, is_chained=first in self._chained, has_lists=self._has_lists)
            is_alone = len(node.output) == 1
            port = self.op(scope, first if is_alone else f"{first}/{node.op_type}", op, *filter(None, inputs), **attrs)
            self.nodes[-1].absent = [position for position, x in enumerate(inputs) if x is None]
            self.nodes[-1].results = [self._types.get(name, (None, None)) for name in node.output]
            if is_alone:
                scope.ports[first] = port
            else:
                self._name_results(node, scope, [Port(port.node, number) for number in range(len(node.output))])

    def _name_results(self, node: onnx.NodeProto, scope: _Namespace, results: Sequence[Port]) -> None:
        for name, result in zip(node.output, results):
            if name:
                scope.ports[name] = self.new(scope, name, "Copies", result)

    def _branch(self, scope: _Namespace, name: str, inputs: list[Any], attrs: dict[str, Any]) -> list[Port]:
        gate = self.new(scope, name, "Condition", self.op(scope, f"{name}/test", "scalar", inputs[0]))
        sides = [
            self._add_graph(attrs[f"{side}_branch"], scope.inside(Body(gate.node, number), f"{gate.node}/{side}/"))
            for number, side in enumerate(("else", "then"))
        ]
        return [self.new(scope, f"{name}/Choose", "Choose", gate, *pair) for pair in zip(*sides)]

    def _loop(self, scope: _Namespace, name: str, inputs: list[Any], attrs: dict[str, Any]) -> list[Port]:
        body, initial = attrs["body"], inputs[2:]
        count, condition = [*inputs, None, None][:2]
        count = count and self.op(scope, f"{name}/count", "count", count)
        wish = f"{name}/going"
        going = self.op(scope, wish, "scalar", condition) if condition else self.constant(scope, wish, True)
        loop = _LoopNodes(self, scope, name, [going, *initial], body.output[1 + len(initial) :])
        loop.test(count, loop.variables[0])  # onnxruntime obeys the body even where the node has no condition
        step = loop.step
        step.ports[body.input[0].name] = self.new(step, body.input[0].name, "Cast", loop.time, dtype=np.dtype("int64"))
        step.ports.update(zip((info.name for info in body.input[1:]), loop.variables))
        made = {node.output[0]: node for node in body.node if node.op_type == "SequenceInsert"}
        empty = {node.name for node in self.nodes if node.op == "SequenceEmpty"}
        for now, then, start in zip(body.input[2:], body.output[1:], initial):
            if start.node in empty and then.name in made and made[then.name].input[0] == now.name:
                self._appending[now.name] = loop.time
        test, *results = self._add_graph(body, step)
        return loop.close([self.op(step, "going", "scalar", test), *results])[1:]

    def _scan(self, scope: _Namespace, name: str, inputs: list[Any], attrs: dict[str, Any]) -> list[Port]:
        body, states = attrs["body"], len(inputs) - attrs["num_scan_inputs"]

        def along(side: str, k: int) -> dict[str, int]:
            listed = {key: attrs.get(f"scan_{side}_{key}", ()) for key in ("axes", "directions")}
            return {key: numbers[k] if k < len(numbers) else 0 for key, numbers in listed.items()}

        scanned = enumerate(inputs[states:])
        sequences = [self.op(scope, f"{name}/steps", "steps first", x, **along("input", k)) for k, x in scanned]
        count = self.op(scope, f"{name}/count", "length", sequences[0])
        loop = _LoopNodes(self, scope, name, inputs[:states], body.output[states:])
        loop.test(count, None)
        items = [self.new(loop.step, "item", "Gather", sequence, loop.time) for sequence in sequences]
        loop.step.ports.update(zip((info.name for info in body.input), (*loop.variables, *items)))
        results = loop.close(self._add_graph(body, loop.step))
        for k, x in enumerate(results[states:]):
            results[states + k] = self.op(scope, f"{name}/all", "steps back", x, **along("output", k))
        return results


class _LoopNodes:
    """Besides its variables it carries the number of its step, and a list for each result that it collects."""

    def __init__(
        self, graphs: Graphs, scope: _Namespace, name: str, initial: list[Port], collected: Sequence[Any]
    ) -> None:
        self._graphs, self._outside, self._gate = graphs, scope, graphs.name(scope, name)
        self._test, self.step = (scope.inside(Body(self._gate, side, True), f"{self._gate}/") for side in (0, 1))
        self._types = [declared(info.type)[0] for info in collected]
        zero = graphs.constant(scope, f"{name}/zero", np.int32(0))
        lists = [graphs.op(scope, f"{name}/list", "new list", zero, holds=dtype) for dtype in self._types]
        self._carried = []
        for start in (zero, *initial, *lists):
            graphs.new(self._test, "Carried", "Carried", start)
            self._carried.append(graphs.nodes[-1])
        self.time, *others = (Port(node.name) for node in self._carried)
        self.variables, self._lists = others[: len(initial)], others[len(initial) :]

    def test(self, count: Port | None, going: Port | None) -> None:
        new = self._graphs.new
        is_counting = count and new(self._test, "Less", "Less", self.time, count)
        tests = [each for each in (is_counting, going) if each]
        test = new(self._test, "And", "LogicalAnd", *tests) if len(tests) > 1 else tests[0]
        self._graphs.nodes.append(Node(self._gate, "LoopCondition", [test], place=self._test.place))

    def close(self, results: list[Port]) -> list[Port]:
        """From the results of a step, those of the loop."""
        graphs, step, count = self._graphs, self.step, len(self.variables)
        later = graphs.new(step, "later", "Add", self.time, graphs.constant(step, "one", np.int32(1)))
        written = zip(self._lists, results[count:])
        lists = [graphs.op(step, "write", "SequenceInsert", items, item, self.time) for items, item in written]
        lasts = []
        for variable, following in zip(self._carried, (later, *results[:count], *lists), strict=True):
            variable.inputs.append(graphs.new(step, "next", "Copies", following))
            lasts.append(graphs.new(self._outside, f"{self._gate}/Last", "Last", Port(variable.name), Port(self._gate)))
        for k, dtype in enumerate(self._types, start=1 + count):
            lasts[k] = graphs.op(self._outside, f"{self._gate}/all", "stack", lasts[k], holds=dtype)
        return lasts[1:]


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    array = onnx.numpy_helper.to_array(tensor)
    return np.char.encode(array.astype(str), "utf-8").astype(object) if array.dtype.kind in "OU" else array
