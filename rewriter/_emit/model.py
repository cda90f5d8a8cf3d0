"""From a program to a checked ONNX model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewriter._base import limits
from rewriter._base.errors import ConversionError, first_line
from rewriter._base.noise import quiet
from rewriter._base.report import TensorInfo
from rewriter._base.version import VERSION
from rewriter._emit.empty_runs import guard_empty_runs
from rewriter._emit.lowering import lower
from rewriter._emit.splice import Splice, name_of
from rewriter._emit.subgraphs import all_nodes
from rewriter._emit.tidy import tidy
from rewriter._ir.program import Program

_IR_VERSION = 8  # the oldest that has opset 18


def emit(program: Program, interface: Mapping[str, TensorInfo], opset: int, metadata: Mapping[str, str]) -> bytes:
    optional = program.optional_inputs()
    program = Program(program.graph, program.inputs, program.outputs)
    guard_empty_runs(program)
    lower(program)
    _check_size(program)
    with quiet:
        splice = Splice([*program.outputs.values(), *program.inputs.values()], opset)
    inputs, outputs = (
        {name: name_of(value) for name, value in side.items()} for side in (program.inputs, program.outputs)
    )
    nodes, initializers = tidy(splice.nodes, splice.initializers, inputs, outputs)
    initializers += [numpy_helper.from_array(value, name) for name, value in optional.items()]

    def described(name: str) -> onnx.ValueInfoProto:
        value = program.outputs.get(name) or program.inputs[name]
        shape, known = interface[name].shape, splice.shape(value)
        if shape is None and known is None:
            raise ConversionError(f"The shape of '{name}' is unknown.", "Give the inputs' shapes with --inputs.")
        sizes = [ours or theirs for ours, theirs in zip(shape or known or (), known or shape or ())]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(splice.dtype(value))), sizes
        )

    domains = {"", *(node.domain for node in all_nodes(nodes))}
    model = helper.make_model(
        helper.make_graph(nodes, "main", [*map(described, inputs)], [*map(described, outputs)], initializers),
        opset_imports=[entry for entry in splice.opsets if entry.domain in domains],
        ir_version=_IR_VERSION,
        producer_name="rewriter",
        producer_version=VERSION,
    )
    helper.set_model_props(model, dict(metadata))
    data = model.SerializeToString(deterministic=True)
    try:
        onnx.checker.check_model(data, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ConversionError(f"The result is not valid ONNX: {first_line(error)}.", "Try another --opset.") from error
    return data


def _check_size(program: Program) -> None:
    constants = {x for value in program.values() if value.const is None for x in value.inputs if x.const is not None}
    total = sum(value.array.nbytes for value in constants)
    if total > limits.CONSTANT_BYTES - 2**24:
        raise ConversionError(
            f"The weights take {total / 2**30:.1f} GiB, and one ONNX file holds at most 2 GiB.",
            "Convert the model in parts, with --inputs and --outputs.",
        )
