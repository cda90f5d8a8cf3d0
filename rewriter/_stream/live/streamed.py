"""What each value of the program on whole signals has become."""

from __future__ import annotations

from rewriter._base.timing import LengthFormula, then
from rewriter._ir import ops
from rewriter._ir.program import Program
from rewriter._ir.sizes import Size, Symbol, substituted
from rewriter._ir.value import Value
from rewriter._stream.live.clock import Clock
from rewriter._stream.live.signal import NotStreamableError, Signal


class Streamed:
    """A value without time stays a value. One that cannot stream is an error, which counts only where it is read."""

    def __init__(self, clock: Clock, program: Program) -> None:
        self.clock = clock
        self.results: dict[Value, Signal | Value | NotStreamableError] = {}
        self.running: set[Value] = set()  # the results of all steps so far, and whatever is computed from them
        self.steady: set[Value] = set()  # read from a signal, but known from the first call on
        self.own_states = {program.inputs[state.input]: program.outputs[state.output] for state in program.states}
        self.final_outputs: dict[Value, Value] = {}  # by a cell's sequence: its last real frame
        self.next_buffers: dict[Value, Value] = {}  # by a buffer that the source keeps itself

    def __getitem__(self, value: Value) -> Signal | Value:
        result = self.results[value] if value.const is None else value
        if isinstance(result, NotStreamableError):
            raise result
        return result

    def signal_or_none(self, value: Value) -> Signal | None:
        result = self.results.get(value)
        return result if isinstance(result, Signal) else None

    def signal(self, value: Value) -> Signal:
        result = self[value]
        if not isinstance(result, Signal):
            raise NotStreamableError("works on a sequence that no input supplies")
        return result

    def timeless(self, value: Value) -> Value:
        """An operand that serves every frame."""
        result = self[value]
        if isinstance(result, Signal):
            raise NotStreamableError("relates every step to every other")
        if value in self.running:
            raise NotStreamableError("uses the whole sequence in each frame")
        return result

    def is_time(self, value: Value, axis: int) -> bool:
        """Whether the size of this axis follows the length."""
        signal = self.signal_or_none(value)
        return signal.axis == axis if signal else value.op is ops.Range and value in self.running

    def size(self, size: Size) -> Size:
        """One that is not time, in terms of the new values."""

        def moved(symbol: Symbol) -> Size:
            result = self[symbol.origin]
            if self.is_time(symbol.origin, symbol.axis):
                raise NotStreamableError("has the length in another of its sizes")
            return (result.chunk if isinstance(result, Signal) else result).dims[symbol.axis]

        return substituted(size, moved)

    def length_in(self, number: Value) -> LengthFormula | None:
        """How a scalar follows from the length of the signal, such as 1 + (T - 512) // 128."""
        if number.op in (ops.Dim, ops.Measure) and number.inputs and number.inputs[0].op is ops.Range:
            start, limit, step = number.inputs[0].inputs
            return self.length_in(limit) if (start.scalar, step.scalar) == (0, 1) else None
        if number.op in (ops.Dim, ops.Measure):
            signal = self.signal_or_none(number.inputs[0]) if number.inputs else None
            return signal.length if signal and signal.axis == number.attrs["axis"] and not signal.merged else None
        if _is_rounded_up(number):
            inner, over = self.length_in(number.inputs[0].inputs[0].inputs[0]), number.inputs[0].inputs[1].scalar
            return None if inner is None else then(inner, plus=over - 1, over=over)
        varying = [x for x in number.inputs if x.const is None]
        inner = self.length_in(varying[0]) if len(varying) == 1 else None
        change = None if inner is None else _change(number, varying[0])
        return None if inner is None or change is None else then(inner, *change)


def _is_rounded_up(number: Value) -> bool:
    """-(-x // k)"""
    quotient = number.inputs[0] if number.op is ops.Neg else number
    is_negated = quotient is not number and quotient.op is ops.FloorDiv and quotient.inputs[0].op is ops.Neg
    return is_negated and (quotient.inputs[1].scalar or 0) > 0


def _change(number: Value, operand: Value) -> tuple[int, int, int] | None:
    """What an op does to its one operand that varies: times, plus, over."""
    other = next((x.scalar for x in number.inputs if x is not operand), None)
    if number.op is ops.StridedSize:
        return 1, number.attrs["offset"], number.attrs["stride"]
    if number.op in (ops.Cast, ops.Assume) or (number.op is ops.Maximum and other == 0):
        return 1, 0, 1
    if not isinstance(other, int) or not (number.op.is_commutative or number.inputs[0] is operand):
        return None
    changes: dict[type[ops.Op], tuple[int, int, int]] = {ops.Add: (1, other, 1), ops.Sub: (1, -other, 1)}
    if other > 0:
        changes |= {ops.Mul: (other, 0, 1), ops.FloorDiv: (1, 0, other)}
    return changes.get(number.op)
