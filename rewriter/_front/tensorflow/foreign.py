"""The long tail of ops: TensorFlow tells their types and shapes, and tf2onnx their ONNX form.

Each goes through alone, as a tiny graph of its own, in which a large constant is a placeholder.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rewriter._base.errors import first_line
from rewriter._base.workers.worker import WorkerError
from rewriter._front.tensorflow import by_tf2onnx, host, registry, safety, tiny_graphs
from rewriter._front.tensorflow.load.attributes import array_of, is_tensor
from rewriter._front.tensorflow.ops import families
from rewriter._front.tensorflow.tiny_graphs import PlainNode
from rewriter._ir import build, loop, ops
from rewriter._ir.ops.definition import NoFormError, Tensor, Writer
from rewriter._ir.ops.opaque import ForeignOp, ResultType
from rewriter._ir.value import FLOAT32, Array, Graph, Value
from rewriter._source.graph import Node

T = TypeVar("T")

_SMALL = 1 << 16  # bytes of a constant that may be a shape, an axis or a window
_INTERPOLATING = frozenset({"ResizeBilinear", "ResizeBicubic", "CropAndResize"})  # in float32, whatever they read


class _InnerOp(NamedTuple):
    node: Node
    operands: tuple[tuple[int | None, int], ...]  # an earlier step and its result, or None and an input


@dataclass(frozen=True, eq=False)
class TensorFlowOp(ForeignOp):
    """One node, with the foreign nodes before it whose results ONNX has no type for, such as complex ones."""

    steps: tuple[_InnerOp, ...]

    @property
    def name(self) -> str:
        return self.steps[-1].node.op

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.steps[-1].node.attrs

    @property
    def is_pure(self) -> bool:
        return not any(step.node.op in families.RANDOM or _objection(step.node) for step in self.steps)

    @property
    def computation(self) -> Hashable:
        if not self.is_pure:
            return self
        return tuple((node.op, repr(sorted(node.attrs.items())), operands) for node, operands in self.steps)

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        dtypes = [each if isinstance(each, np.dtype) else None for each in registry.result_types(self.steps[-1].node)]
        try:
            return list(zip(dtypes, self._ask(_shapes, self._graph_def(inputs))))
        except NoFormError:  # it is reported only if an output needs the op
            return [(dtype, None) for dtype in dtypes]

    def evaluate(self, inputs: Sequence[Value]) -> Sequence[Array] | None:
        feed = {f"input{k}:0": x.array for k, x in enumerate(inputs) if not _is_inline(x)}
        try:
            return self._ask(host.run, tiny_graphs.evaluate, self._graph_def(inputs), feed)
        except NoFormError:
            return None

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        graph_def, failures = self._graph_def(inputs), []
        for opset in range(min(b.opset, by_tf2onnx.NEWEST_OPSET), by_tf2onnx.NEWEST_OPSET + 1):
            try:
                model = self._ask(_converted, graph_def, opset)
            except NoFormError as error:
                failures.append(error)
            else:
                b.require(opset)
                return b.inline(model, {f"input{k}:0": b.of(x) for k, x in enumerate(inputs) if not _is_inline(x)})
        raise NoFormError(self._in_own_names(str(failures[-1]), inputs))

    def _in_own_names(self, text: str, inputs: Sequence[Value]) -> str:
        """tf2onnx knows the nodes by the names of the tiny graph, and advises opsets that were tried."""
        if re.search("opset", text, re.IGNORECASE):
            return "has no ONNX form"
        names = {f"input{k}": x.name for k, x in enumerate(inputs)}
        names |= {f"step{k}": step.node.name for k, step in enumerate(self.steps)}
        return re.sub(r"\b(input|step)\d+\b", lambda found: names.get(found[0], found[0]), text)

    def _graph_def(self, inputs: Sequence[Value]) -> bytes:
        for number, step in enumerate(self.steps, start=1):
            if reason := _objection(step.node):
                before = f"needs '{step.node.name}' ({step.node.op}), which "
                raise NoFormError(reason if number == len(self.steps) else before + reason)
        nodes = [_plain_input(f"input{position}", x) for position, x in enumerate(inputs)]
        nodes += [_plain_step(f"step{number}", step) for number, step in enumerate(self.steps)]
        return self._ask(host.run, tiny_graphs.graph_def_of, nodes)

    def _ask(self, function: Callable[..., T], *arguments: object) -> T:
        node = f"the node '{self.steps[-1].node.name}' ({self.name})"
        try:
            with host.working_on(node, "Cut it off with --inputs or --outputs."):
                return function(*arguments)
        except WorkerError as error:
            raise NoFormError(f"has no ONNX form: {first_line(error)}") from error


def _objection(node: Node) -> str | None:
    if node.op == "XlaCallModule":
        return "holds a program that JAX has compiled, which cannot be read: ask for the .keras file or the weights"
    return safety.danger_of(node.op, registry.definition_of)


def _plain_input(name: str, x: Value) -> PlainNode:
    if not isinstance(x.dtype, np.dtype):
        raise NoFormError("reads a value that is no tensor")
    if _is_inline(x):
        return PlainNode(name, "Const", [], {"dtype": x.dtype, "value": x.const})
    return PlainNode(name, "Placeholder", [], {"dtype": x.dtype, "shape": x.fixed_shape})


def _plain_step(name: str, step: _InnerOp) -> PlainNode:
    node = step.node
    inputs = [f"input{k}" if earlier is None else f"step{earlier}:{k}" for earlier, k in step.operands]
    attrs = {}
    for attr in (attr for attr in registry.definition_of(node.op).attr if attr.name in node.attrs):
        value = node.attrs[attr.name]
        items = value if isinstance(value, tuple) else (value,)
        if any(is_tensor(item) != ("tensor" in attr.type) for item in items):
            raise NoFormError(f"has an attribute '{attr.name}' that is no {attr.type}")
        plain = tuple(array_of(item, node.name) if is_tensor(item) else item for item in items)
        attrs[attr.name] = plain if isinstance(value, tuple) else plain[0]
    return PlainNode(name, node.op, inputs, attrs)


def _is_inline(x: Value) -> bool:
    return x.const is not None and x.const.nbytes <= _SMALL


def foreign_results(graph: Graph, node: Node, operands: Sequence[Value]) -> list[Value]:
    if node.op in _INTERPOLATING:  # ONNX would interpolate in the image's own type
        node = replace(node, attrs=node.attrs | {"T": FLOAT32})
        operands = [build.cast(operands[0], FLOAT32), *operands[1:]]
    steps: list[_InnerOp] = []
    inputs: list[Value] = []
    sources: list[tuple[int | None, int]] = []
    for x in operands:
        before = x.definition
        has_no_onnx_type = x.dtype is None or x.dtype.kind == "c"
        if has_no_onnx_type and isinstance(before, ops.Foreign) and isinstance(before.node, TensorFlowOp):
            offset, count = len(steps), len(inputs)
            for earlier in before.node.steps:
                moved = [(None, k + count) if step is None else (step + offset, k) for step, k in earlier.operands]
                steps.append(_InnerOp(earlier.node, tuple(moved)))
            inputs += before.inputs[: before.arity]
            sources.append((len(steps) - 1, before.result))
        else:
            sources.append((None, len(inputs)))
            inputs.append(x)
    if len(steps) > 64:
        raise ValueError("it ends a long run of ops on a type that ONNX lacks")
    foreign = TensorFlowOp((*steps, _InnerOp(node, tuple(sources))))
    iterations = () if foreign.is_pure else loop.iterations_around(graph)
    whole = graph.op(ops.Foreign, *inputs, *iterations, node=foreign, arity=len(inputs))
    return [graph.output(whole, index) for index in range(len(registry.result_types(node)))]


@functools.lru_cache(256)  # every step of a chain asks the same
def _shapes(graph_def: bytes) -> list[list[int | None] | None]:
    return host.run(tiny_graphs.shapes, graph_def)


@functools.lru_cache(256)
def _converted(graph_def: bytes, opset: int) -> bytes:
    return host.run(by_tf2onnx.convert, graph_def, opset)
