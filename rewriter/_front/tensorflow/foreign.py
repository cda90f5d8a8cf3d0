"""The long tail of ops: TensorFlow tells their types and shapes, and tf2onnx their ONNX form.

Each goes through alone, as a tiny graph of its own, in which a large constant is a placeholder.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rewriter._base.errors import first_line
from rewriter._base.noise import quiet
from rewriter._front.tensorflow import kinds, registry, safety
from rewriter._front.tensorflow.library import tensorflow
from rewriter._front.tensorflow.load.graph import Node
from rewriter._ir import build, ops
from rewriter._ir.graph import Graph
from rewriter._ir.ops.definition import NoFormError, Tensor, Writer
from rewriter._ir.ops.opaque import ResultType
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import FLOAT32, Array, Value

_SIZES, _INT64 = "/sizes", 9
_SMALL = 1 << 16  # bytes of a constant that may be a shape, an axis or a window
_NEWEST_OPSET = 18  # that tf2onnx writes
_INTERPOLATING = frozenset({"ResizeBilinear", "ResizeBicubic", "CropAndResize"})  # in float32, whatever they read


class _Step(NamedTuple):
    node: Node
    operands: tuple[tuple[int | None, int], ...]  # an earlier step and its result, or None and an input


@dataclass(frozen=True, eq=False)
class TensorFlowOp:
    """One node, with the foreign nodes before it whose results ONNX has no type for, such as complex ones."""

    steps: tuple[_Step, ...]

    @property
    def name(self) -> str:
        return self.steps[-1].node.op

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.steps[-1].node.attrs

    @property
    def is_pure(self) -> bool:
        return not any(step.node.op in kinds.RANDOM or safety.objection(step.node.op) for step in self.steps)

    @property
    def computation(self) -> Hashable:
        if not self.is_pure:
            return self
        return tuple((node.op, repr(sorted(node.attrs.items())), operands) for node, operands in self.steps)

    def types(self, inputs: Sequence[Value]) -> Sequence[ResultType]:
        dtypes = [each if isinstance(each, np.dtype) else None for each in registry.result_types(self.steps[-1].node)]
        try:
            return list(zip(dtypes, _shapes(self._graph_def(inputs))))
        except NoFormError:  # it is reported only if an output needs the op
            return [(dtype, None) for dtype in dtypes]

    def evaluate(self, inputs: Sequence[Value]) -> Sequence[Array] | None:
        tf = tensorflow()
        try:
            graph, results = _imported(self._graph_def(inputs))
            feed = {f"input{k}:0": x.array for k, x in enumerate(inputs) if not _is_inline(x)}
            with quiet, tf.compat.v1.Session(graph=graph) as session:
                return [np.asarray(result) for result in session.run(results, feed)]
        except (NoFormError, tf.errors.OpError):
            return None

    def onnx(self, b: Writer, inputs: Sequence[Value]) -> list[Tensor]:
        graph_def, failures = self._graph_def(inputs), []
        for opset in range(min(b.opset, _NEWEST_OPSET), _NEWEST_OPSET + 1):
            try:
                model = _converted(graph_def, opset)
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
        tf = tensorflow()
        for number, step in enumerate(self.steps, start=1):
            if reason := safety.objection(step.node.op):
                before = f"needs '{step.node.name}' ({step.node.op}), which "
                raise NoFormError(reason if number == len(self.steps) else before + reason)
        graph_def = tf.compat.v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        for position, x in enumerate(inputs):
            if not isinstance(x.dtype, np.dtype):
                raise NoFormError("reads a value that is no tensor")
            proto = graph_def.node.add(name=f"input{position}", op="Const" if _is_inline(x) else "Placeholder")
            attrs = {"dtype": x.dtype, "value": x.const, "shape": None if x.shape is None else fixed_part(x.shape)}
            registry.encode_attributes(Node(x.name, proto.op, attrs=attrs), proto)
        for number, (node, operands) in enumerate(self.steps):
            names = [f"input{k}" if step is None else f"step{step}:{k}" for step, k in operands]
            try:
                registry.encode_attributes(node, graph_def.node.add(name=f"step{number}", op=node.op, input=names))
            except (TypeError, ValueError) as error:
                raise NoFormError(f"has no ONNX form: {first_line(error)}") from error
        return graph_def.SerializeToString(deterministic=True)


def _is_inline(x: Value) -> bool:
    return x.const is not None and x.const.nbytes <= _SMALL


def foreign_results(graph: Graph, node: Node, operands: Sequence[Value]) -> list[Value]:
    if node.op in _INTERPOLATING:  # ONNX would interpolate in the image's own type
        node = replace(node, attrs=node.attrs | {"T": FLOAT32})
        operands = [build.cast(operands[0], FLOAT32), *operands[1:]]
    steps: list[_Step] = []
    inputs: list[Value] = []
    sources: list[tuple[int | None, int]] = []
    for x in operands:
        before = x.definition
        is_foreign = isinstance(before, ops.Foreign) and isinstance(before.node, TensorFlowOp)
        if is_foreign and (x.dtype is None or x.dtype.kind == "c"):
            assert isinstance(before, ops.Foreign) and isinstance(before.node, TensorFlowOp)
            offset = len(steps)
            for earlier in before.node.steps:
                moved = (
                    (None, k + len(inputs)) if step is None else (step + offset, k) for step, k in earlier.operands
                )
                steps.append(_Step(earlier.node, tuple(moved)))
            inputs += before.inputs[: before.arity]
            sources.append((len(steps) - 1, before.result))
        else:
            sources.append((None, len(inputs)))
            inputs.append(x)
    if len(steps) > 64:
        raise ValueError("it ends a long run of ops on a type that ONNX lacks")
    foreign = TensorFlowOp((*steps, _Step(node, tuple(sources))))
    iterations = () if foreign.is_pure else graph.iterations
    whole = graph.op(ops.Foreign, *inputs, *iterations, node=foreign, arity=len(inputs))
    return [graph.output(whole, index) for index in range(len(registry.result_types(node)))]


def _imported(graph_def: bytes) -> tuple[Any, list[Any]]:
    """A graph, and the results of its last node."""
    tf = tensorflow()
    parsed = tf.compat.v1.GraphDef.FromString(graph_def)
    try:
        with quiet, tf.Graph().as_default() as graph:
            tf.import_graph_def(parsed, name="")
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise NoFormError(f"does not fit its inputs: {first_line(error).partition(' for ')[0]}") from error
    return graph, list(graph.get_operation_by_name(parsed.node[-1].name).outputs)


@functools.lru_cache(256)  # every step of a chain asks the same
def _shapes(graph_def: bytes) -> list[list[int | None] | None]:
    return [None if result.shape.rank is None else result.shape.as_list() for result in _imported(graph_def)[1]]


@functools.lru_cache(256)
@quiet
def _converted(graph_def: bytes, opset: int) -> bytes:
    """An ONNX model. Of some ops tf2onnx knows only the first results."""
    tf, (graph, results) = tensorflow(), _imported(_with_ranks_hidden(graph_def))
    import onnx
    from tf2onnx import optimizer, tfonnx

    with graph.as_default():
        outputs = [tf.identity(result, f"result{k}").name for k, result in enumerate(results)]
    inputs = [f"{op.name}:0" for op in graph.get_operations() if op.type == "Placeholder"]
    failures = []
    for count in range(len(outputs), 0, -1):
        try:
            converted = tfonnx.process_tf_graph(graph, opset=opset, input_names=inputs, output_names=outputs[:count])
            model = optimizer.optimize_graph(converted, catch_errors=False).make_model("")
        except Exception as error:  # tf2onnx's errors share no base
            failures.append(re.sub(r"^make_sure failure: ", "", first_line(error)))
            continue
        _measure_hidden_ranks(model)
        _keep_constants_in_bodies(model)
        _use_standard_ranges(model)
        # tf2onnx leaves an op that it does not know in the model, with no more than a log line.
        if not all(onnx.defs.has(node.op_type, opset, node.domain) for node in _nodes(model.graph)):
            break
        _cast_results(model, results)
        return model.SerializeToString()
    raise NoFormError("has no ONNX form" + (f": {failures[-1]}" if failures else ""))


def _with_ranks_hidden(graph_def: bytes) -> bytes:
    """tf2onnx takes a placeholder of unknown rank for a scalar, so it gets a vector and a shape to give it."""
    parsed = tensorflow().compat.v1.GraphDef.FromString(graph_def)
    for node in [node for node in parsed.node if node.op == "Placeholder" and node.attr["shape"].shape.unknown_rank]:
        name, node_type = node.name, type(node)
        for reader in parsed.node:
            reader.input[:] = [f"{name}/shaped" if text == name else text for text in reader.input]
        node.attr["shape"].shape.Clear()
        node.attr["shape"].shape.dim.add(size=-1)
        sizes = node_type(
            name=f"{name}{_SIZES}", op="Placeholder", attr={"dtype": {"type": _INT64}, "shape": node.attr["shape"]}
        )
        types = {"T": node.attr["dtype"], "Tshape": {"type": _INT64}}
        parsed.node.insert(0, node_type(name=f"{name}/shaped", op="Reshape", input=[name, sizes.name], attr=types))
        parsed.node.insert(0, sizes)
    return parsed.SerializeToString()


def _measure_hidden_ranks(model: Any) -> None:
    from onnx.helper import make_node

    for sizes in [info for info in model.graph.input if _SIZES in info.name]:
        model.graph.node.insert(0, make_node("Shape", [sizes.name.replace(_SIZES, "")], [sizes.name]))
        model.graph.input.remove(sizes)


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)


def _nodes(graph: Any) -> Iterator[Any]:
    return (node for each in _graphs(graph) for node in each.node)


def _keep_constants_in_bodies(model: Any) -> None:
    """Initializers move to the main graph, where ONNX's checker no longer sees a body's sizes. Nodes stay."""
    from onnx.helper import make_node

    for body in list(_graphs(model.graph))[1:]:
        for tensor in body.initializer:
            body.node.insert(0, make_node("Constant", [], [tensor.name], value=tensor))
        body.ClearField("initializer")


def _use_standard_ranges(model: Any) -> None:
    """Its diagonals use onnxruntime's own Range, whose bounds are vectors of one element and not scalars."""
    from onnx.helper import make_node

    for graph in list(_graphs(model.graph)):
        for position, node in reversed(list(enumerate(graph.node))):
            if (node.op_type, node.domain) == ("Range", "com.microsoft"):
                scalars = [f"{node.output[0]}.bound{k}" for k in range(len(node.input))]
                for vector, scalar in zip(node.input, scalars):
                    graph.node.insert(position, make_node("Squeeze", [vector], [scalar]))
                node.domain, node.input[:] = "", scalars


def _cast_results(model: Any, results: Sequence[Any]) -> None:
    """tf2onnx declares TensorFlow's type for a result, but may compute it in another, as with int64 indices."""
    import onnx

    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.graph.ClearField("value_info")
    for info in bare.graph.output:
        info.ClearField("type")
    for info, inferred, result in zip(
        model.graph.output, onnx.shape_inference.infer_shapes(bare).graph.output, results
    ):
        wanted = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(result.dtype.as_numpy_dtype))
        if inferred.type.tensor_type.elem_type not in (onnx.TensorProto.UNDEFINED, wanted):
            model.graph.node.append(onnx.helper.make_node("Cast", [info.name], [f"{info.name}.cast"], to=wanted))
            info.name, info.type.tensor_type.elem_type = f"{info.name}.cast", wanted
