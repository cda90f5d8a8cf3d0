"""From a program to a checked ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from rewriter._base.errors import ConversionError, UsageError, first_line
from rewriter._base.metadata import Probe
from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._base.report import Decision, TensorInfo
from rewriter._base.targets import Target
from rewriter._base.version import VERSION
from rewriter._emit.cell_clips import spell_out_clips
from rewriter._emit.emission import Walk
from rewriter._emit.empty_runs import guard_empty_runs
from rewriter._emit.gelu_tails import shorten_gelus
from rewriter._emit.layouts import lower_layouts
from rewriter._emit.loop_forms import keep_only_scans, unroll_loops
from rewriter._emit.naming import name_everything
from rewriter._emit.nans import keep_nans
from rewriter._emit.plain import select_branches, spell_out_layers
from rewriter._emit.portability import check_against, is_lost_in_fusion
from rewriter._emit.probes import choose_probes, is_quantised_early
from rewriter._emit.recurrent_nodes import lower
from rewriter._emit.windows import gather_windows
from rewriter._emit.writer import GraphWriter, data_type
from rewriter._ir import ops, walk
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed, fixed_part
from rewriter._ir.value import Value


class InvalidResultError(Exception):
    """What ONNX's checker says against it."""


@dataclass
class Emitted:
    model: ir.Model
    probes: list[Probe]  # those that every check compares
    landmarks: list[Probe]  # every tensor that the source has too, in order
    decisions: list[Decision]


def emit(
    program: Program, interface: Mapping[str, TensorInfo], opset: int, target: Target, allows_float32: bool
) -> Emitted:
    if opset > onnx.defs.onnx_opset_version():
        raise UsageError(f"The installed onnx does not know opset {opset}.", "Upgrade it, or choose a lower one.")
    program = replace(program, traced=dict(program.traced))
    chosen = choose_probes(program)
    decisions = _bring_close_to_onnx(program, target)
    ends = lower(program, target)

    graph = ir.Graph([], [], nodes=[], name="main", opset_imports={"": opset})
    b = GraphWriter(graph, opset, allows_float32)
    names = _add_inputs(b, program, interface)
    Walk(b, list(program.outputs.values())).write()
    _add_outputs(b, program, interface, names, target)
    ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model = ir.Model(graph, ir_version=ir_version, producer_name="rewriter", producer_version=VERSION)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    written = [(b.tensors[value], side, end) for value, side, end in ends if value in b.tensors]
    finals = {(x.producer(), x.index(), side, end) for x, side, end in written}  # the next pass may drop a result
    passes.RemoveUnusedNodesPass()(model)
    for node in (node for node in graph.all_nodes() if node.op_type in RECURRENT_OPS):
        node.resize_outputs(3 if node.op_type == "LSTM" else 2)  # MNN crashes on a node that leaves one out
        for result in node.outputs:
            result.name = result.name or None
    name_everything(graph, names)
    decisions += _declare_ranks(model, program)
    _check(model)
    check_against(target, graph)

    found = [(node, Probe(node.outputs[k].name, end.tensor, side, end.initial)) for node, k, side, end in finals]
    landmarks = _in_order(graph, [*found, *_traced(b, program)])
    chosen |= {end.tensor for _, _, end in ends}
    probes = [probe for probe in landmarks if probe.tensor in chosen and probe.onnx not in program.outputs]
    decisions += [Decision(f"{op} is computed in float32", "--allow-float32 is set") for op in sorted(b.narrowed)]
    return Emitted(model, probes, landmarks, decisions)


def _bring_close_to_onnx(program: Program, target: Target) -> list[Decision]:
    keep_nans(program)
    shorten_gelus(program)
    if target.is_plain:
        spell_out_layers(program)
    decisions = spell_out_clips(program)
    if not target.has_loops:
        unroll_loops(program, target)
    if target.is_plain:
        select_branches(program)
    guard_empty_runs(program)
    keep_only_scans(program, target.has_scans)
    gather_windows(program)
    lower_layouts(program)
    return decisions


def _traced(b: GraphWriter, program: Program) -> list[tuple[ir.Node, Probe]]:
    traced = {b.tensors[value]: tensor for value, tensor in program.traced.items() if value in b.tensors}
    return [(x.producer(), Probe(x.name, name)) for x, name in traced.items() if x.name and not is_quantised_early(x)]


def _in_order(graph: ir.Graph, found: Sequence[tuple[ir.Node, Probe]]) -> list[Probe]:
    """One for each tensor of the source, in the order of the main graph's nodes."""
    order = {node: position for position, node in enumerate(graph)}
    placed = sorted((order[node], probe.tensor, probe.side is None, probe) for node, probe in found if node in order)
    return list({tensor: probe for _, tensor, _, probe in placed}.values())


def _add_inputs(b: GraphWriter, program: Program, interface: Mapping[str, TensorInfo]) -> dict[ir.Value, str]:
    optional, names = program.optional_inputs(), {}
    for name, value in program.inputs.items():
        assert value.dtype is not None
        tensor = b.tensors[value] = ir.val(f"input {name}", data_type(value.dtype), interface[name].shape)
        b.graph.inputs.append(tensor)
        names[tensor] = name
        if name in optional:
            tensor.const_value = ir.tensor(np.full([fixed(size) or 1 for size in value.dims], optional[name]))
            b.graph.register_initializer(tensor)
    return names


def _add_outputs(
    b: GraphWriter, program: Program, interface: Mapping[str, TensorInfo], names: dict[ir.Value, str], target: Target
) -> None:
    for name, value in program.outputs.items():
        if value.dtype is None or (value.const is None and value not in b.tensors):
            raise ConversionError(
                f"The output '{name}' ({value.kind}) has no ONNX form.", "Name others with --outputs."
            )
        tensor = b.of(value)
        is_fused_away = target.is_written_out and is_lost_in_fusion(tensor)
        if names.get(tensor) != name and (tensor in names or tensor.producer() is None or is_fused_away):
            if target.is_written_out and value.fixed_shape is not None and None not in value.fixed_shape:
                tensor = b.op("Reshape", tensor, b.ints(*(size or 0 for size in value.fixed_shape)))
            else:
                tensor = b.op("Identity", tensor)  # on which pnnx aborts
        shape = interface[name].shape
        tensor.dtype, tensor.shape = data_type(value.dtype), None if shape is None else ir.Shape(shape)
        b.graph.outputs.append(tensor)
        names[tensor] = name


def _declare_ranks(model: ir.Model, program: Program) -> list[Decision]:
    """ONNX's checker wants a rank for each output, although runtimes accept a result of another."""
    decisions, unknown = [], [tensor for tensor in model.graph.outputs if tensor.shape is None]
    if unknown:
        passes.ShapeInferencePass(strict_mode=False)(model)
    for tensor in unknown:
        if tensor.shape is None:
            rank = _usual_rank(program.outputs[tensor.name or ""])
            tensor.shape = ir.Shape([None] * rank)
            what = f"'{tensor.name}' is declared with a rank of {rank}"
            decisions.append(Decision(what, "ONNX wants one, although it depends on the inputs", kind="note"))
        tensor.shape = ir.Shape(fixed_part(tensor.shape))
    return decisions


def _usual_rank(result: Value) -> int:
    def make(value: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(value, inputs)
        if isinstance(definition := new.definition, ops.SqueezeAll):
            return definition.usual()
        return inputs[1] if new.op is ops.Choose and new.shape is None else new

    rank = walk.rewrite([result], make=make)[0].rank
    return 1 if rank is None else rank


def _check(model: ir.Model) -> None:
    graph = model.graph
    if shapeless := [tensor.name for tensor in graph.inputs if tensor.shape is None]:
        raise ConversionError(f"The shape of '{shapeless[0]}' is unknown.", "Give it with --inputs.")
    for result in (result for node in graph.all_nodes() for result in node.outputs if not result.is_graph_output()):
        result.type = result.shape = None  # a runtime infers these
    try:
        passes.CheckerPass(full_check=True)(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InvalidResultError(first_line(error)) from error
