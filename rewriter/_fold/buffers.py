"""States that no layer explains: an input that the caller keeps, and that an output continues."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from rewriter._base.report import Decision
from rewriter._ir import ops, walk
from rewriter._ir.program import Program, State
from rewriter._ir.sizes import may_equal
from rewriter._ir.value import Value

_JOINING = {ops.Add, ops.AddN, ops.Sub, ops.Maximum, ops.Minimum, ops.Where, ops.Choose, ops.Scatter}
_RESHAPING = {ops.Reshape, ops.Assume}
_SCALING = {ops.Mul, ops.Div, ops.FloorMod} | _RESHAPING


def pair_buffers(program: Program, is_recurrent: bool) -> None:
    """A buffer is paired. What merely may be a state gets a hint, and only where the model has others."""
    taken = {name for state in program.states for name in (state.input, state.output)}
    inputs = {name: x for name, x in program.inputs.items() if name not in taken}
    for name, x in inputs.items():
        fitting = {out: y for out, y in program.outputs.items() if out not in taken and _fits(x, y)}
        buffers = [out for out, y in fitting.items() if _is_buffer(x, y)]
        if len(buffers) == 1:
            program.states.append(State(name, buffers[0], "buffer"))
            program.decisions.append(Decision(f"'{name}' is a state", f"'{buffers[0]}' is it with new data put in"))
            taken |= {name, buffers[0]}
    if is_recurrent or program.states:
        program.decisions += _hints(program, taken)


def _hints(program: Program, taken: Collection[str]) -> list[Decision]:
    """A pair is suggested only where neither of the two has another partner."""
    inputs = {name: x for name, x in program.inputs.items() if name not in taken}
    outputs = {name: y for name, y in program.outputs.items() if name not in taken}
    pairs = [(name, out) for name, x in inputs.items() for out, y in outputs.items() if _updates(x, y)]
    uses = Counter(name for pair in pairs for name in pair)
    lone = [(name, out) for name, out in pairs if uses[name] == uses[out] == 1]
    doubt = "may be its next value, or a prediction"
    return [Decision(f"'{name}' is no state", f"'{out}' {doubt}", f"--state {name}={out}") for name, out in lone]


def _fits(x: Value, y: Value) -> bool:
    return y is not x and x.dtype == y.dtype and None not in (x.shape, y.shape) and may_equal(x.dims, y.dims)


def _is_buffer(x: Value, y: Value) -> bool:
    """Whether `y` is `x` shifted along an axis, or changed at a position, with data from other inputs."""
    y = walk.beneath(y, _RESHAPING)
    if y.op is ops.Scatter:
        return walk.beneath(y.inputs[0], _RESHAPING) is x and _has_other_inputs(y.inputs[2:], x)
    cuts = [y] if _is_cut(y) else []
    joined = y.inputs[0] if cuts else y
    if joined.op is not ops.Concat:
        return False
    old = [part for part in joined.inputs if part is x or (_is_cut(part) and part.inputs[0] is x)]
    cuts += [part for part in old if part is not x]
    is_shifted = bool(cuts) and all(cut.attrs["axis"] == joined.attrs["axis"] for cut in cuts)
    return bool(old) and is_shifted and _has_other_inputs([part for part in joined.inputs if part not in old], x)


def _is_cut(value: Value) -> bool:
    return value.op in (ops.Narrow, ops.Span)


def _has_other_inputs(values: Sequence[Value], x: Value) -> bool:
    data = walk.ordered(values, lambda value: () if value.op in (ops.Shape, ops.Dim) else value.inputs)
    return any(value.op is ops.Input and value is not x for value in data)


def _updates(x: Value, y: Value) -> bool:
    """Whether `y` is `x`, perhaps scaled, with something else added or put in: a counter, or a running mean."""
    if not _fits(x, y):
        return False
    linear = walk.ordered([y], lambda value: value.inputs if value.op in _JOINING | _SCALING else ())
    holding = {x}
    for value in linear:
        if value.op in _JOINING | _SCALING and not holding.isdisjoint(value.inputs):
            holding.add(value)
    others = [part for value in holding if value.op in _JOINING for part in value.inputs if part not in holding]
    return _is_buffer(x, y) or any(part.is_constant or _has_other_inputs([part], x) for part in others)
