"""An ONNX file, checked, with its weights, and in an opset that the rules know."""

from __future__ import annotations

import math
from pathlib import Path

import onnx
import onnx.inliner

from rewriter._base import limits
from rewriter._base.errors import ConversionError, first_line
from rewriter._base.external_data import tensors_in, weights_beside
from rewriter._base.onnx_terms import all_nodes, graphs_in
from rewriter._base.targets import OPSETS
from rewriter._front.onnx.files import damaged, parsed

_OLDEST = 7
_EXPORT_AGAIN = f"Export it again, at opset {OPSETS[0]} or later."
_FAILURES = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError)


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OPSETS[0])


def with_its_weights(path: Path) -> onnx.ModelProto:
    model = parsed(path)
    files, total = weights_beside(path, model), 0
    limits.check_nodes(sum(len(graph.node) for graph in graphs_in(model.graph)))
    for tensor in tensors_in(model):
        if tensor.data_type not in onnx.helper.get_all_tensor_dtypes() or min(tensor.dims, default=0) < 0:
            raise damaged(path, f"'{tensor.name}' has no valid type or shape")
        width = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        limits.check_constant(tensor.dims, width, tensor.name)
        if entries := {entry.key: entry.value for entry in tensor.external_data}:
            size = math.prod(tensor.dims) * width
            total += size
            if total > limits.FILE_BYTES or "location" not in entries or not entries.get("offset", "0").isdigit():
                raise damaged(path, f"the data of '{tensor.name}' has no place, or passes the limit of 2 GiB in all")
            with files[entries["location"]].open("rb") as file:
                file.seek(min(int(entries.get("offset", 0)), limits.COMPUTED_BYTES))
                tensor.raw_data = file.read(size)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def read_checked(path: Path) -> onnx.ModelProto:
    """Each tensor has its type and its shape, as far as ONNX can infer them."""
    model = with_its_weights(path)
    try:
        _check(model)
        if model.functions:
            limits.check_nodes(_size_when_inlined(model))
            model = onnx.inliner.inline_local_functions(model)
    except _FAILURES as error:
        raise damaged(path, first_line(error)) from error
    if opset_of(model) < _OLDEST:
        raise ConversionError(
            f"'{path}' has opset {opset_of(model)}, and onnxruntime's ops begin at {_OLDEST}.", _EXPORT_AGAIN
        )
    try:
        if opset_of(model) < OPSETS[0]:
            model = _raised(model)
        return onnx.shape_inference.infer_shapes(model)
    except (*_FAILURES, onnx.version_converter.ConvertError) as error:
        message = f"ONNX cannot raise '{path}' to opset {OPSETS[0]}, or infer its shapes: {first_line(error)}."
        raise ConversionError(message, _EXPORT_AGAIN) from error


def _raised(old: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's converter gives an old Resize the defaults of the new one, which picks other elements."""
    model = onnx.version_converter.convert_version(old, OPSETS[0])
    for graph in graphs_in(model.graph) if opset_of(old) < 11 else ():
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        for node in (node for node in graph.node if node.op_type == "Resize"):
            scales = constants.get(node.input[2])
            shrinks = scales is not None and onnx.numpy_helper.to_array(scales).min() < 1
            if scales is not None and shrinks and onnx.numpy_helper.to_array(scales).max() > 1:
                raise ValueError("no later Resize rounds up along one axis and down along another")
            meant = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil" if shrinks else "floor"}
            kept = [each for each in node.attribute if each.name not in meant]
            node.ClearField("attribute")
            node.attribute.extend([*kept, *(onnx.helper.make_attribute(*each) for each in meant.items())])
    return model


def _check(model: onnx.ModelProto) -> None:
    """Runtimes take a graph whose ends declare no shape, and one that has no name."""
    ends = [info for info in (*model.graph.input, *model.graph.output) if info.type.HasField("tensor_type")]
    shapeless = [info.type.tensor_type for info in ends if not info.type.tensor_type.HasField("shape")]
    model.graph.name = model.graph.name or "main"
    for kind in shapeless:
        kind.shape.SetInParent()
    onnx.checker.check_model(model)
    for kind in shapeless:
        kind.ClearField("shape")


def _size_when_inlined(model: onnx.ModelProto) -> int:
    """A few nested functions can stand for billions of nodes."""
    functions = {(function.domain, function.name): function for function in model.functions}
    sizes: dict[tuple[str, str], int] = {}

    def size(body: onnx.GraphProto | onnx.FunctionProto, depth: int) -> int:
        if depth > limits.NESTING:
            raise ValueError(
                f"its functions are recursive or nested more than {limits.NESTING} deep, which is the limit"
            )
        called = [(node.domain, node.op_type) for node in all_nodes(body.node)]
        for key in (key for key in called if key in functions and key not in sizes):
            sizes[key] = size(functions[key], depth + 1)
        return sum(sizes.get(key, 1) for key in called)

    return size(model.graph, 0)
