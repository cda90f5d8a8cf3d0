"""What each runtime computes correctly. A cell that it would get wrong stays as ordinary ops."""

from __future__ import annotations

from rewriter._ir.sizes import Size, fixed
from rewriter._ir.value import FLOAT32
from rewriter._match.steps import Step
from rewriter._options import Options


def objection(options: Options, step: Step, steps: Size | None) -> str | None:
    runtime, cell = options.runtime, step.cell
    dtypes = {weights.dtype for weights in (cell.input_weights, cell.recurrent_weights)} - {FLOAT32}
    if dtypes:
        return f"it computes in {dtypes.pop()}, and only float32 cells are folded"
    if runtime == "openvino":
        has_fixed_steps = options.steps or (fixed(steps) and not options.dynamic_time)
        if step.mask and not (has_fixed_steps and (options.batch_size or fixed(step.hidden.size(0)))):
            return "OpenVINO ignores sequence lengths unless --batch-size and --steps fix every size"
        if cell.peepholes is not None:
            return "OpenVINO ignores peepholes"
        for activation in cell.activations:
            if activation.name not in ("Sigmoid", "Tanh", "Relu"):
                return f"OpenVINO has no {activation.name} activation in recurrent ops"
    if runtime == "tensorrt" and cell.kind == "GRU":
        gates, candidate = (len(activation.parameters) for activation in cell.activations)
        if gates < candidate:
            return "TensorRT would give the candidate's alpha and beta to the gates"
    if runtime == "tensorrt" and any(a.name in ("Affine", "ThresholdedRelu") for a in cell.activations):
        return "TensorRT's documents do not promise this activation in recurrent ops"
    return None
