"""Where feeding a sequence in chunks would not give the results of the whole."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._fold.chains import viewed
from rewriter._fold.directions import lengths_of
from rewriter._fold.recurrence import Recurrence, recurrences
from rewriter._ir import kinds
from rewriter._ir.program import Program
from rewriter._ir.sizes import Symbol
from rewriter._ir.value import Value
from rewriter._stream.axes import is_among, symbols_of, time_symbols


def chunking_hazards(program: Program) -> list[str]:
    values = program.values()
    timed = time_symbols(values)
    states = {program.inputs[state.input] for state in program.states}
    hazards = [(whole, _of_layer(Recurrence.of(whole), states)) for whole in recurrences(values)]
    others = (program.outputs[state.output] for state in program.states if state.row_axis is None)
    hazards += [(value, "is a state that advances with each call, not with each step") for value in others]
    altered = (program.outputs[state.output] for state in program.states if not state.is_final)
    hazards += [(value, "hands on another state than its layer's last") for value in altered]
    for value in values:
        if value.op != "Recurrence" and (what := _of_op(value, timed)):
            hazards.append((value, what))
            timed |= {symbol for size in value.shape or () for symbol in symbols_of(size) if symbol.origin is value}
    first = {what: value for value, what in reversed(hazards) if what}
    return [
        f"Chunks do not give the results of the whole sequence: '{v.name}' {what}."
        for what, v in reversed(first.items())
    ]


def _of_layer(layer: Recurrence, states: Collection[Value]) -> str | None:
    if any(direction.backwards for direction in layer.directions):
        return "runs backwards in time"
    if any(viewed(state) not in states for state in layer.directions[0].initial):
        return "starts from a state that is not carried between calls"
    return "counts its lengths from the start of each call" if layer.live and lengths_of(layer.live) else None


def _of_op(value: Value, timed: Collection[Symbol]) -> str | None:
    op, attrs = value.op, value.attrs
    for position, x in enumerate(value.inputs):
        for axis in (axis for axis, size in enumerate(x.shape or ()) if is_among(size, timed)):
            from_end = len(x.dims) - axis
            if op in kinds.CONVOLUTIONS or op in kinds.POOLS:
                window = attrs["ksize"][axis] if op in kinds.POOLS else value.inputs[1].size(axis - 1)
                if axis and (window, attrs["strides"][axis]) != (1, 1):
                    return "is a convolution or pooling over time"
            elif op in kinds.REDUCTIONS:
                if axis in attrs["axes"]:
                    return "pools over time"
            elif op in ("Take", "Narrow") and attrs["axis"] == axis:
                if (attrs.get("index"), attrs.get("start"), attrs.get("stop")) not in (
                    (-1, None, None),
                    (None, -1, None),
                ):
                    return "picks steps by their position"
            elif (
                (op == "MatMul" and from_end == position + 1)
                or (op in kinds.ALONG_LAST_AXIS and from_end == 1)
                or (
                    op in ("Reverse", "Concat", "ArgMax", "ArgMin", "Gather") and attrs["axis"] == axis and not position
                )
                or (op in ("Pad", "PadV2", "MirrorPad", "Tile") and value.size(axis) != x.size(axis))
                or op in ("Cumsum", "ReverseSequence", "TensorFlow", "Loop", "Slice")
            ):
                return f"is a {value.kind} across steps"
    return None
