"""The one walk that writes a program's values as ONNX nodes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from rewriter._base.errors import ConversionError
from rewriter._emit.regions import Conditional, Plan, Region, Unit
from rewriter._emit.writer import GraphWriter, OpsetTooLowError, data_type
from rewriter._ir import ops
from rewriter._ir.loop import Loop
from rewriter._ir.ops.definition import NoFormError, Tensor
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import BOOL, INT32, INT64, Value


class NeedsOpsetError(ConversionError):
    def __init__(self, value: Value, opset: int) -> None:
        super().__init__(f"The node '{value.name}' ({value.kind}) needs opset {opset}.", f"Give --opset {opset}.")
        self.opset = opset


class Walk:
    def __init__(self, b: GraphWriter, roots: Sequence[Value]) -> None:
        self._b, self._plan = b, Plan(roots)

    def write(self, region: Region | None = None) -> None:
        region = region or self._plan.main
        for unit in region.units:
            value = unit.results[0] if isinstance(unit, Conditional) else unit
            try:
                self._write(unit, region)
            except OpsetTooLowError as error:
                raise NeedsOpsetError(value, error.opset) from error
            except NoFormError as error:
                raise ConversionError(
                    f"The node '{value.name}' ({value.kind}) {error}.",
                    "Cut it off with --inputs or --outputs, or replace it.",
                ) from error

    def _write(self, unit: Unit, region: Region) -> None:
        b = self._b
        if isinstance(unit, Conditional):
            b.tensors.update(zip(unit.results, self._conditional(unit, region)))
            return
        is_loop = unit.op is ops.Loop
        tensors = self._loop(unit, region) if is_loop else unit.definition.onnx(b, *map(b.of, unit.inputs))
        if unit.op.has_results:
            b.tensors.update((unit.graph.output(unit, index), tensor) for index, tensor in enumerate(tensors))
        else:
            b.tensors[unit] = tensors

    def _conditional(self, unit: Conditional, region: Region) -> list[Tensor]:
        branches = []
        for side in (0, 1):
            branches.append(ir.Graph([], [], nodes=[], name="branch"))
            with self._b.inside(branches[-1]):
                self._body(region.child(unit, side), [each.inputs[1 + side] for each in unit.results])
        condition, dtypes = self._b.of(unit.results[0].inputs[0]), [each.dtype for each in unit.results]
        return self._b.several("If", dtypes, condition, then_branch=branches[0], else_branch=branches[1])

    def _loop(self, whole: Value, region: Region) -> list[Tensor]:
        b, loop, parts = self._b, Loop.of(whole), self._plan.loops[whole]
        counter, going = (ir.val(None, data_type(dtype), []) for dtype in (INT64, BOOL))
        variables = [_typed(ir.Value(), state) for state in loop.carried]
        body = ir.Graph([counter, going, *variables], [], nodes=[], name="body")
        with b.inside(body):
            b.tensors.update(zip((loop.iteration, *loop.carried), (b.cast(counter, INT32), *variables)))
            self._body(region.child(whole, 0), parts.outputs)
        return b.several("Loop", [x.dtype for x in parts.outputs[1:]], *map(b.of, parts.inputs), body=body)

    def _body(self, region: Region, results: Sequence[Value]) -> None:
        b = self._b
        self.write(region)
        for value in results:
            tensor = b.of(value)
            is_own = tensor.producer() is not None and tensor.graph is b.graph and not tensor.is_graph_output()
            b.graph.outputs.append(_typed(tensor if is_own else b.op("Identity", tensor), value))


def _typed(tensor: Tensor, value: Value) -> Tensor:
    if value.dtype is None:
        raise NoFormError(f"passes on '{value.name}' ({value.kind}), which is no tensor")
    tensor.dtype = data_type(value.dtype)
    tensor.shape = None if value.shape is None else ir.Shape(fixed_part(value.shape))
    return tensor
