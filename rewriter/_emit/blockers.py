"""Every value that has no ONNX form. Each is written alone, so that one does not hide the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from rewriter._base.targets import OPSETS
from rewriter._emit.writer import GraphWriter, OpsetTooLowError, data_type
from rewriter._ir import ops
from rewriter._ir.ops.definition import NoFormError, Tensor
from rewriter._ir.value import Value


class Blocker(NamedTuple):
    value: Value
    reason: NoFormError

    def __str__(self) -> str:
        return f"'{self.value.name}' ({self.value.kind}) {self.reason}"


class _TrialWriter(GraphWriter):
    def __init__(self, opset: int, allows_float32: bool) -> None:
        super().__init__(ir.Graph([], [], nodes=[], opset_imports={"": opset}), opset, allows_float32)

    def of(self, value: Value) -> Tensor:
        if value.const is None and value not in self.tensors:
            self.tensors[value] = ir.val(None, None if value.dtype is None else data_type(value.dtype))
        return super().of(value)


def find_blockers(values: Sequence[Value], opset: int, allows_float32: bool) -> list[Blocker]:
    """An op that fails only because a blocker before it has left a shape unknown is not listed."""
    blockers: dict[str, Blocker] = {}
    obscured: set[Value] = set()
    for value in values:
        definition = value.definition
        follows = not obscured.isdisjoint(definition.inputs)
        reason = None if follows or not _writes_itself(value) else _objection(value, opset, allows_float32)
        if reason:
            blockers.setdefault(value.name, Blocker(value, reason))
        if (reason or follows) and value.shape is None:
            obscured.add(value)
    return list(blockers.values())


def _writes_itself(value: Value) -> bool:
    definition = value.definition
    if value.const is not None or value.op.has_results or type(definition).onnx is ops.Op.onnx:
        return False
    is_list = any(x.dtype is None for x in (value, *definition.inputs))
    return isinstance(definition, ops.Foreign) or not is_list


def _objection(value: Value, opset: int, allows_float32: bool) -> NoFormError | None:
    definition, b = value.definition, _TrialWriter(opset, allows_float32)
    try:
        written = definition.onnx(b, *map(b.of, definition.inputs))
    except OpsetTooLowError as error:
        if error.opset not in OPSETS:
            return NoFormError("has no ONNX form")
        return _objection(value, error.opset, allows_float32)
    except NoFormError as error:
        return error
    if definition.has_results and definition.result >= len(written):
        return NoFormError(f"has no ONNX form for its result {definition.result}")
    return None
