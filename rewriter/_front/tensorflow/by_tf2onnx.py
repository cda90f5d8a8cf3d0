"""The ONNX form that tf2onnx gives a tiny graph, with its known faults mended."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter._base.errors import first_line
from rewriter._base.noise import quiet
from rewriter._base.onnx_terms import all_nodes, graphs_in
from rewriter._front.tensorflow.reference.edits import respell
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._front.tensorflow.tiny_graphs import imported
from rewriter._ir.ops.definition import NoFormError

NEWEST_OPSET = 18
_SIZES, _INT64 = "/sizes", 9


@quiet
def convert(graph_def: bytes, opset: int) -> bytes:
    """An ONNX model. Of some ops tf2onnx knows only the first results."""
    tf, (graph, results) = tensorflow(), imported(_with_ranks_hidden(graph_def))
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
        if not all(onnx.defs.has(node.op_type, opset, node.domain) for node in all_nodes(model.graph.node)):
            break
        _cast_results(model, results)
        return model.SerializeToString()
    raise NoFormError("has no ONNX form" + (f": {failures[-1]}" if failures else ""))


def _with_ranks_hidden(graph_def: bytes) -> bytes:
    """tf2onnx takes a placeholder of unknown rank for a scalar, so it gets a vector and a shape to give it."""
    parsed = tensorflow().compat.v1.GraphDef.FromString(graph_def)
    for node in [node for node in parsed.node if node.op == "Placeholder" and node.attr["shape"].shape.unknown_rank]:
        name, node_type = node.name, type(node)
        respell(parsed.node, None, {name: f"{name}/shaped"})
        node.attr["shape"].shape.Clear()
        node.attr["shape"].shape.dim.add(size=-1)
        attrs = {"dtype": {"type": _INT64}, "shape": node.attr["shape"]}
        sizes = node_type(name=f"{name}{_SIZES}", op="Placeholder", attr=attrs)
        types = {"T": node.attr["dtype"], "Tshape": {"type": _INT64}}
        parsed.node.insert(0, node_type(name=f"{name}/shaped", op="Reshape", input=[name, sizes.name], attr=types))
        parsed.node.insert(0, sizes)
    return parsed.SerializeToString()


def _measure_hidden_ranks(model: Any) -> None:
    from onnx.helper import make_node

    for sizes in [info for info in model.graph.input if _SIZES in info.name]:
        model.graph.node.insert(0, make_node("Shape", [sizes.name.replace(_SIZES, "")], [sizes.name]))
        model.graph.input.remove(sizes)


def _keep_constants_in_bodies(model: Any) -> None:
    """Initializers move to the main graph, where ONNX's checker no longer sees a body's sizes. Nodes stay."""
    from onnx.helper import make_node

    for body in list(graphs_in(model.graph))[1:]:
        for tensor in body.initializer:
            body.node.insert(0, make_node("Constant", [], [tensor.name], value=tensor))
        body.ClearField("initializer")


def _use_standard_ranges(model: Any) -> None:
    """Its diagonals use onnxruntime's own Range, whose bounds are vectors of one element and not scalars."""
    from onnx.helper import make_node

    for graph in list(graphs_in(model.graph)):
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
    computed = onnx.shape_inference.infer_shapes(bare).graph.output
    for info, inferred, result in zip(model.graph.output, computed, results):
        wanted = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(result.dtype.as_numpy_dtype))
        if inferred.type.tensor_type.elem_type not in (onnx.TensorProto.UNDEFINED, wanted):
            model.graph.node.append(onnx.helper.make_node("Cast", [info.name], [f"{info.name}.cast"], to=wanted))
            info.name, info.type.tensor_type.elem_type = f"{info.name}.cast", wanted
