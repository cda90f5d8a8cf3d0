"""Where feeding a sequence in chunks would not give the results of the whole."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._base.report import Decision
from rewriter._fold.chains import viewed
from rewriter._fold.directions import lengths_of
from rewriter._fold.layers import Layer, layers
from rewriter._fold.recurrence import Recurrence, Recurrent
from rewriter._ir import ops, walk
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Value
from rewriter._stream.axes import is_among
from rewriter._stream.timeline import Timeline, time_symbols, timeline


def chunking_hazards(program: Program) -> list[Decision]:
    values = program.values()
    line = timeline(values)
    timed = time_symbols(line)
    states = {program.inputs[state.input] for state in program.states}
    hazards = [(layer.whole, _of_layer(layer, states)) for layer in layers(values)]
    others = (program.outputs[state.output] for state in program.states if state.row_axis is None and not state.exposed)
    hazards += [(value, "is a state that advances with each call, not with each step") for value in others]
    altered = (program.outputs[state.output] for state in program.states if not state.is_final)
    hazards += [(value, "hands on another state than its layer's last") for value in altered]
    counts = (x for value in values if value.op is ops.Cast and value.dtype == FLOAT32 for x in value.inputs)
    hazards += [(x, "computes with the number of steps") for x in counts if is_among(size_in(x), timed)]
    hazards += [(value, _of_op(value, line)) for value in values]
    first = {what: value for value, what in reversed(hazards) if what}
    claim = "Chunks do not give the results of the whole sequence"
    return [Decision(claim, f"'{value.name}' {what}", "--stream", "note") for what, value in reversed(first.items())]


def _of_layer(layer: Layer, states: Collection[Value]) -> str | None:
    if any(each.backwards for each in layer.passes):
        return "runs backwards in time"
    if any(viewed(state) not in states for state in layer.initial):
        return "starts from a state that is not carried between calls"
    if layer.whole.op is Recurrent:
        live = Recurrence.of(layer.whole).live
        if live:
            return "counts its lengths from the start of each call" if lengths_of(live) else None
    return "counts its steps from the start of each call" if any(map(_counts_steps, layer.sequences)) else None


def _counts_steps(sequence: Value) -> bool:
    """Whether it is made of the step's number, or of constants that differ by step."""

    def along_time(value: Value) -> list[Value]:
        if value.const is not None or not (value.op.is_elementwise or value.op.is_movement or value.op is ops.Gather):
            return []
        as_long = [x for x in value.inputs if x.size(0) == sequence.dims[0]]
        return [x for x in as_long if x.const is None or x.rank == value.rank]  # a bias may be as long by chance

    parts = walk.ordered([sequence], along_time)
    return any(part.op is ops.Range or (part.const is not None and part.fill is None) for part in parts)


def _of_op(value: Value, timed: Timeline) -> str | None:
    op = value.definition
    if isinstance(op, Recurrent | ops.Steps) or value.op.has_results:
        return None
    for position, axis, (fate, _) in op.flows():
        own = timed.get(op.inputs[position])
        if not own or own.axis != axis or own.steps == 1 or fate in (Fate.KEPT, Fate.REGROUPED, Fate.MEASURED):
            continue
        if value.op in ops.WINDOWS:
            return "is a convolution or pooling over time"
        if fate is Fate.REDUCED:
            return "pools over time"
        if fate is not Fate.PICKED:
            return f"is a {value.kind} across steps"
        if not _is_the_last_step(value, fixed(own.steps) or 0):
            return "picks steps by their position"
    return None


def _is_the_last_step(picked: Value, steps: int) -> bool:
    """`steps` is 0 where their number is free."""
    first = picked.attrs.get("index", picked.attrs.get("start"))
    return first in (-1, steps - 1) and picked.attrs.get("stop") in (None, steps or None)
