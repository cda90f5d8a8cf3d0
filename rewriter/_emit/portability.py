"""What the chosen runtime would refuse in a finished graph, and what others would get wrong."""

from __future__ import annotations

import onnx_ir as ir

from rewriter._base.errors import ConversionError
from rewriter._base.report import Decision
from rewriter._base.targets import TARGETS, Target
from rewriter._fold.objections import by_the_target
from rewriter._fold.recurrence import recurrences
from rewriter._ir import ops
from rewriter._ir.loop import UNBOUNDED
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed_part

_NOT_PLAIN = ("If", "Loop", "Scan", "Shape", "Size", "NonZero", "Range", "Compress", "Unique")


def check_against(target: Target, graph: ir.Graph) -> None:
    hint = "Cut that part off with --inputs or --outputs, or choose another target."
    for node in graph.all_nodes():
        if node.op_type in target.lacks or (target.is_plain and node.op_type in _NOT_PLAIN):
            raise ConversionError(f"{target.name} takes no {node.op_type}, which the model needs.", hint)
        if target.counts_its_loops and node.op_type == "Loop" and not _is_counted(node):
            raise ConversionError(f"{target.name} takes no loop that collects results and ends by a test.", hint)
    if graph.opset_imports[""] not in target.opsets:
        raise ConversionError(f"{target.name} ends at opset {target.opsets[-1]}, and the model needs more.", hint)


def is_lost_in_fusion(result: ir.Value) -> bool:
    """MNN drops an output that it fuses with the Relu behind it, and gives a product's the shape of a convolution's."""
    producer = result.producer()
    is_a_product = producer is not None and producer.op_type == "MatMul"
    return is_a_product or any(use.node.op_type == "Relu" for use in result.uses())


def _is_counted(loop: ir.Node) -> bool:
    count, condition = (x.const_value if x else None for x in loop.inputs[:2])
    collects = len(loop.outputs) > len(loop.inputs) - 2
    return not collects or (condition is not None and (count is None or count.numpy().item() < UNBOUNDED))


def risks_elsewhere(program: Program) -> list[Decision]:
    """For a file that was written for onnxruntime. TensorRT is left out, since its rules were never run."""
    values, names = program.values(), {}
    runs = recurrences(values).values()
    traits = [(run.cell, bool(run.live), None not in fixed_part(run.sequence.dims)) for run in runs]
    has_a_scan = any(value.op is ops.Steps for value in values)
    has_a_reverse = any(run.directions[0].backwards for run in runs)
    for flag, target in TARGETS.items():
        is_misread = (has_a_scan and not target.has_scans) or (has_a_reverse and not target.runs_backwards)
        if target.packages and (is_misread or any(by_the_target(target, *each) for each in traits)):
            names[flag] = target.name
    if not names:
        return []
    *others, last = names.values()
    listed = f"{', '.join(others)} and {last}" if others else last
    what = f"{listed} may refuse this file, or compute it wrongly in silence"
    return [Decision(what, otherwise=f"--target {'|'.join(names)}", kind="note")]
