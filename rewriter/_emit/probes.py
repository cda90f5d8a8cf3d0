"""The inner results that the check compares too, so that a saturated softmax or an argmax hides nothing."""

from __future__ import annotations

import onnx_ir as ir

from rewriter._fold.recurrence import Recurrence, Recurrent, Result
from rewriter._ir import ops, walk
from rewriter._ir.program import Program
from rewriter._ir.value import Value

_HIDING = {ops.Softmax, ops.ArgMax, ops.ArgMin, ops.TopK, ops.Sigmoid, ops.Tanh, ops.Sign, ops.Round, ops.Less}
_PASSED_BY_A_QUANTISER = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice", "MaxPool", "Identity")
_MOST_HIDING = 4  # the last ones
_NEAR = 4  # how many ops after a layer its result may be


def choose_probes(program: Program) -> set[str]:
    """The tensors after each layer and before each op that hides an error. What may differ is no longer traced."""
    values = program.values()
    users = walk.users_of(values)
    sequences = [v for v in values if v.op is ops.Output and v.inputs[0].op in (Recurrent, ops.Loop)]

    def unmasked(value: Value) -> list[Value]:
        return [user for user in users[value] if user.op not in (ops.Where, Recurrent, ops.Dim)]

    for value in walk.ordered(filter(_is_arbitrary_where_skipped, sequences), unmasked):
        program.traced.pop(value, None)
    hiding = [value.inputs[0] for value in values if value.op in _HIDING and value.inputs[0].op is not ops.Input]
    chosen = [value for value in hiding if value in program.traced][-_MOST_HIDING:]
    for result in sequences:
        layer = [result]
        for _ in range(_NEAR):
            if found := next((value for value in layer if value in program.traced), None):
                chosen.append(found)
                break
            layer = [user for value in layer for user in users[value] if not user.op.has_results][:8]
    return {program.traced[value] for value in chosen if value not in program.outputs.values()}


def _is_arbitrary_where_skipped(result: Value) -> bool:
    whole = result.inputs[0]
    is_masked = whole.op is Recurrent and Recurrence.of(whole).live is not None
    return is_masked and result.attrs["index"] % len(Result) < Result.FINAL_H


def is_quantised_early(tensor: ir.Value) -> bool:
    """onnxruntime moves a quantiser up past the ops that only move elements, so such a tensor cannot be compared."""

    def moved_by(x: ir.Value) -> list[ir.Value]:
        return [use.node.outputs[0] for use in x.uses() if use.node.op_type in _PASSED_BY_A_QUANTISER]

    return any(use.node.op_type == "QuantizeLinear" for x in walk.reach([tensor], moved_by) for use in x.uses())
