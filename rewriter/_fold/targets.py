"""What each runtime computes correctly. A cell that it would get wrong stays as ordinary ops."""

from __future__ import annotations

from collections.abc import Iterable

from rewriter._base.options import Options
from rewriter._fold.overflow import may_overflow
from rewriter._ir.sizes import Size, fixed
from rewriter._ir.value import FLOAT32, Value
from rewriter._match.steps import Step
from rewriter._match.weights import Cell


def objection(options: Options, steps: list[Step], count: Size | None) -> str | None:
    """`steps` is a chain, or the one step of a loop that runs `count` times."""
    step, cell = steps[-1], steps[-1].cell
    dtypes = {weights.dtype for weights in (cell.input_weights, cell.recurrent_weights)} - {FLOAT32}
    if dtypes:
        return f"it computes in {dtypes.pop()}, and only float32 cells are folded"
    if options.runtime == "openvino" and (reason := _openvino(options, step, count)):
        return reason
    if options.runtime == "tensorrt" and (reason := _tensorrt(cell)):
        return reason
    if options.runtime == "opencv" and (reason := _opencv(step)):
        return reason
    if any(activation.name == "Softplus" for activation in cell.activations):
        inputs = [x for each in steps for x in each.inputs]
        if options.expose_state or may_overflow(cell, inputs, steps[0].before):
            return "onnxruntime's recurrent Softplus overflows on large values, and nothing here rules them out"
    return None


def _openvino(options: Options, step: Step, count: Size | None) -> str | None:
    has_fixed_steps = options.steps or (fixed(count) and not options.dynamic_time)
    if step.mask and not (has_fixed_steps and (options.batch_size or fixed(step.hidden.size(0)))):
        return "OpenVINO ignores sequence lengths unless --batch-size and --steps fix every size"
    if step.cell.peepholes is not None:
        return "OpenVINO ignores peepholes"
    for activation in step.cell.activations:
        if activation.name not in ("Sigmoid", "Tanh", "Relu"):
            return f"OpenVINO has no {activation.name} activation in recurrent ops"
    return None


def _opencv(step: Step) -> str | None:
    if step.mask:
        return "OpenCV ignores sequence lengths"
    if step.cell.bound:
        return "OpenCV has no loop in which to clip the cell state"
    if step.cell.peepholes is not None:
        return "OpenCV 4 computes peepholes wrongly"
    if any(activation.name not in ("Sigmoid", "Tanh") for activation in step.cell.activations):
        return "OpenCV has only Sigmoid and Tanh in recurrent ops"
    return None


def _tensorrt(cell: Cell) -> str | None:
    names = {activation.name for activation in cell.activations}
    counts = [len(activation.parameters) for activation in cell.activations]
    if cell.kind == "GRU" and counts[0] < counts[1]:
        return "TensorRT would give the candidate's alpha and beta to the gates"
    if "Softplus" in names:
        return "TensorRT makes a recurrent Softplus zero"
    if names & {"Affine", "ThresholdedRelu"}:
        return "TensorRT's documents do not promise this activation in recurrent ops"
    return None


def takes_loops(options: Options) -> bool:
    return options.runtime != "opencv"


def takes_scans(options: Options) -> bool:
    """OpenVINO computes some Scans wrongly, and the same steps as a Loop correctly."""
    return options.runtime != "openvino"


def takes_both_directions(options: Options, cell: Cell) -> bool:
    """TensorRT pads a GRU's alphas by position, and then finds that the two directions' differ."""
    counts = {len(activation.parameters) for activation in cell.activations}
    return options.runtime != "tensorrt" or cell.kind != "GRU" or len(counts) == 1


def are_safe_in_a_loop(values: Iterable[Value]) -> bool:
    """onnxruntime's optimiser can crash on float16 weights that are split between a loop and the graph around it."""
    return all(value.dtype != "float16" for value in values)
