"""The one walk that writes a program's values as ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from rewriter._base.errors import ConversionError
from rewriter._emit.regions import Conditional, Region, RegionPlan, Unit
from rewriter._emit.writer import GraphWriter, OpsetTooLowError, data_type, dtype_of
from rewriter._ir import ops
from rewriter._ir.loop import Loop
from rewriter._ir.ops.definition import NoFormError, Tensor
from rewriter._ir.ops.lists import Stored
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import BOOL, INT32, INT64, DType, Value


class NeedsOpsetError(ConversionError):
    def __init__(self, value: Value, opset: int) -> None:
        super().__init__(f"The node '{value.name}' ({value.kind}) needs opset {opset}.", f"Give --opset {opset}.")
        self.opset, self.cause = opset, f"'{value.name}' ({value.kind}) needs {opset}"


class Walk:
    def __init__(self, b: GraphWriter, roots: Sequence[Value]) -> None:
        self._b, self._plan = b, RegionPlan(roots)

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
        if unit.op is ops.Loop:
            tensors = self._scan(unit, region) if Loop.of(unit).sequences else self._loop(unit, region)
        else:
            tensors = unit.definition.onnx(b, *map(b.of, unit.inputs))
        if unit.op.has_results:
            b.tensors.update((unit.graph.output(unit, index), tensor) for index, tensor in enumerate(tensors))
        else:
            b.tensors[unit] = tensors

    def _conditional(self, unit: Conditional, region: Region) -> list[Tensor]:
        b, branches = self._b, []
        for side in (0, 1):
            branches.append(ir.Graph([], [], nodes=[], name="branch"))
            with b.inside(branches[-1]):
                last = self._body(region.child(unit, side), [each.inputs[1 + side] for each in unit.results])
        condition = b.of(unit.results[0].inputs[0])
        return _like(last, b.several("If", _dtypes(last), condition, then_branch=branches[0], else_branch=branches[1]))

    def _loop(self, whole: Value, region: Region) -> list[Tensor]:
        b, loop, parts = self._b, Loop.of(whole), self._plan.loops[whole]
        count, first, *initial = map(b.of, parts.inputs)
        counter, going = (ir.val(None, data_type(dtype), []) for dtype in (INT64, BOOL))
        variables = _like(initial, [ir.val(None, tensor.dtype) for tensor in _flat(initial)])
        for variable, state in zip(variables, loop.carried):
            _describe(variable, state)
        body = ir.Graph([counter, going, *_flat(variables)], [], nodes=[], name="body")
        with b.inside(body):
            b.tensors.update(zip((loop.iteration, *loop.carried), (b.cast(counter, INT32), *variables)))
            last = self._body(region.child(whole, 0), parts.outputs)[1:]
        return _like(last, b.several("Loop", _dtypes(last), count, first, *_flat(initial), body=body))

    def _scan(self, whole: Value, region: Region) -> list[Tensor]:
        b, loop, parts = self._b, Loop.of(whole), self._plan.loops[whole]
        inputs = list(map(b.of, parts.inputs))
        parameters = {each: ir.val(None) for each in (*loop.carried, *loop.items)}
        for value, tensor in parameters.items():
            _describe(tensor, value)
        body = ir.Graph(list(parameters.values()), [], nodes=[], name="step")
        with b.inside(body):
            b.tensors.update(parameters)
            last = self._body(region.child(whole, 0), parts.outputs)
        return b.several("Scan", _dtypes(last), *inputs, body=body, num_scan_inputs=len(loop.sequences))

    def _body(self, region: Region, results: Sequence[Value]) -> list[Tensor]:
        b = self._b
        self.write(region)
        for tensor in _flat(map(b.of, results)):
            is_own = tensor.producer() is not None and tensor.graph is b.graph and not tensor.is_graph_output()
            b.graph.outputs.append(tensor if is_own else b.op("Identity", tensor))
        outputs = _like([*map(b.of, results)], b.graph.outputs)
        for output, value in zip(outputs, results):
            _describe(output, value)
        return outputs


def _flat(tensors: Iterable[Tensor]) -> list[Tensor]:
    """A list passes in and out of a region as the tensors that store it."""
    return [part for tensor in tensors for part in (tensor if isinstance(tensor, Stored) else [tensor])]


def _like(examples: Sequence[Tensor], flat: Iterable[Tensor]) -> list[Tensor]:
    parts = iter(flat)
    return [Stored(*(next(parts) for _ in each)) if isinstance(each, Stored) else next(parts) for each in examples]


def _dtypes(tensors: Sequence[Tensor]) -> list[DType | None]:
    return [dtype_of(tensor) for tensor in _flat(tensors)]


def _describe(tensor: Tensor, value: Value) -> None:
    if isinstance(tensor, Stored):
        for part, rank in zip(tensor, (2, 2, 1)):
            part.shape = ir.Shape([None] * rank)
    elif value.dtype is None:
        raise NoFormError(f"passes on '{value.name}' ({value.kind}), which is no tensor")
    else:
        tensor.dtype = data_type(value.dtype)
        tensor.shape = None if value.shape is None else ir.Shape(fixed_part(value.shape))
