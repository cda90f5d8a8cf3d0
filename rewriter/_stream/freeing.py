"""A program remade with one axis of some inputs free, and with it every size that follows from that axis."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._base.report import Decision
from rewriter._fold.directions import counts_up
from rewriter._fold.layers import Layer
from rewriter._fold.recurrence import Recurrent
from rewriter._ir import build, ops, walk
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.sizes import Size, fixed, fixed_part, substituted, with_axis
from rewriter._ir.value import Value
from rewriter._stream.timeline import Timed, of_result, regrouped


class BakedError(Exception):
    def __init__(self, value: Value, reason: str, axis: int = 0) -> None:
        super().__init__(reason)
        self.value, self.reason, self.axis = value, reason, axis


def at_present_sizes(value: Value, inputs: Sequence[Value]) -> Value:
    """A Measure becomes the size that its operand has now, and a Cap or a From the slice that it is."""
    new = walk.rebuilt(value, inputs)
    return new.definition.lowered() or new if new.op in (ops.Measure, ops.Cap, ops.From) else new


def untraced(layer: Value) -> BakedError:
    return BakedError(layer, "starts a layer whose steps are not an axis of any input")


class Freeing:
    def __init__(self, program: Program, choice: dict[str, Timed]) -> None:
        self._program, self.choice = program, choice
        self._chosen = {program.inputs[name]: timed for name, timed in choice.items()}
        self.new: dict[Value, Value] = {}
        self.timed: dict[Value, Timed] = {}  # by the old value
        self.layers: set[Value] = set()
        self.decisions: list[Decision] = []
        self.objections: list[BakedError] = []  # of ops that stay as they are, but may fit only the old length
        self._scans: dict[Value, Timed] = {}  # by the old count of a rolled layer
        self._measuring: set[Value] = set()  # the old values that are computed from the length
        self._of_the_last_step: set[Value] = set()  # where the source has one step: what no longer has that axis

    def check(self, bound: Sequence[Layer]) -> None:
        for layer in bound:
            if layer.whole not in self.layers:
                raise untraced(layer.whole)
        for state in self._program.states:
            if (output := self._program.outputs[state.output]) in self.timed:
                raise BakedError(output, "makes a state whose size depends on it")

    def make(self, old: Value, inputs: Sequence[Value]) -> Value:
        if old in self._chosen:
            timed = self.timed[old] = self._chosen[old]
            new = old.definition.remade(shape=with_axis(fixed_part(old.dims), timed.axis, None))
        elif old.op is ops.Measure:
            new = self._measure(old, inputs)
        elif old.op is ops.Assume and old.inputs[0] in self._measuring and old.inputs[0] not in self.timed:
            new = self._sized_by_the_length(old, inputs[0])
        elif old.op.has_results:
            new = old  # each of its results makes it anew
        elif any(x in self.timed for x in old.definition.inputs):
            new = self._on_sequences(old.definition, [self.new[x] for x in old.definition.inputs])
        elif old.op is ops.Output:
            new = old.definition.remade(*(self.new[x] for x in old.definition.inputs))
            self._follow_scan(old)
        else:
            new = at_present_sizes(old, inputs)
        if not self._measuring.isdisjoint(old.inputs) and old not in self.timed:
            self._measuring.add(old)
        self._follow_a_single_step(old)
        self.new[old] = new
        return new

    def _follow_a_single_step(self, old: Value) -> None:
        """Where the one step loses its axis, it becomes the last. That must not meet the other steps again."""
        operands = () if old.op.has_results or old.sizes is not None else old.definition.inputs
        is_late = not self._of_the_last_step.isdisjoint(operands)
        if is_late and old in self.timed:
            raise BakedError(old, "joins its one step to a tensor that has lost the axis of the steps")
        has_lost_it = any(x in self.timed and self.timed[x].steps == 1 for x in operands)
        if old not in self.timed and (is_late or has_lost_it) and old.op not in (ops.Dim, ops.Measure, ops.Shape):
            self._of_the_last_step.add(old)

    def _measure(self, old: Value, inputs: Sequence[Value]) -> Value:
        axis, new = old.attrs["axis"], at_present_sizes(old, inputs)
        for source, timed in self._chosen.items() if not inputs else ():
            sizes, length = old.attrs["sizes"], source.dims[timed.axis]
            has_one_place = sizes.count(length) == 1 or (axis == timed.axis and sizes[:2] == source.dims[:2])
            if sizes[axis] == length and has_one_place and set(source.dims[:2]) <= set(sizes):
                what = f"The constant {list(sizes)} at '{old.name}' follows the length"
                self.decisions.append(Decision(what, "it is an input's shape"))
                new = build.size_value(old.graph, self.new[source].dims[timed.axis])
        if new.const is None:
            self._measuring.add(old)
        return new

    def _sized_by_the_length(self, old: Value, x: Value) -> Value:
        """Such as a range of step numbers, or a vector that is repeated for each step."""
        for axis, size in enumerate(fixed_part(old.dims)):
            if size is not None and fixed(x.size(axis)) is None:
                self.timed[old] = Timed(axis, size)
        return x

    def _moved(self, size: Size) -> Size:
        """An old size in terms of the new values."""
        return substituted(size, lambda symbol: self.new[symbol.origin].dims[symbol.axis])

    def _on_sequences(self, op: ops.Op, inputs: list[Value]) -> Value:
        old, first = op.value, self.timed.get(op.x)
        if isinstance(op, Recurrent):
            return self._layer(op, inputs)
        if isinstance(op, ops.Steps):
            return self._scanned(op, inputs)
        if old.op is ops.Reshape and first:
            return self._reshape(old, inputs[0], first)
        flows = list(op.flows())
        time_axes = {k: self.timed[x].axis for k, x in enumerate(op.inputs) if x in self.timed}
        followed = {fate: (k, axis) for k, axis, fate in flows if time_axes.get(k) == axis}
        if len({fate.to for fate in followed if fate.fate is not Fate.CONTRACTED} - {None}) > 1:
            raise BakedError(old, "relates every step to every other")
        for fate, (position, axis) in followed.items():
            if fate.fate is Fate.PICKED and old.op in (ops.Take, ops.Squeeze, ops.Narrow) and first:
                return self._cut(old, inputs[0], first)
            is_measured = fate.fate is Fate.PICKED and not self._measuring.isdisjoint(op.inputs[1:])
            is_in_doubt = fate.fate in (Fate.MIXED, Fate.PICKED) and not is_measured
            if is_in_doubt and (reason := op.needs_length(position, axis)):
                self.objections.append(BakedError(old, reason, axis))
            for other, own in ((k, own) for k, own, met in flows if met == fate and op.inputs[k] not in self.timed):
                if fate.fate is Fate.CONTRACTED:
                    raise BakedError(old, "has weights for each step")
                if fate.fate is Fate.KEPT:
                    inputs[other] = self._conformed(old, other, inputs[other], own, inputs[position].dims[axis])
        if result := of_result(op, self.timed):
            self.timed[old] = result
        if old.op is ops.Assume and first:
            return build.assume(inputs[0], [None if k == first.axis else n for k, n in enumerate(old.attrs["shape"])])
        if isinstance(op, ops.Cap):
            stop = op.ends(first.axis) if first and first.steps != 1 else None
            return build.narrow(inputs[0], first.axis, 0, stop) if first and stop else inputs[0]
        return at_present_sizes(old, inputs) if old.op is ops.From else op.remade(*inputs)

    def _layer(self, op: Recurrent, inputs: list[Value]) -> Value:
        first, whole = self.timed.get(op.x), op.value.inputs[0]
        if first is None or first.axis != 0 or first.inner != 1 or any(x in self.timed for x in op.inputs[2:]):
            raise untraced(whole)
        self.layers.add(whole)
        if inputs[1].shape:
            inputs[1] = self._conformed(whole, 1, inputs[1], 0, inputs[0].dims[0])
        if op.value.rank == 3:
            self.timed[op.value] = first
        return op.remade(*inputs)

    def _scanned(self, op: ops.Steps, inputs: list[Value]) -> Value:
        found = {position: self.timed[x] for position, x in enumerate(op.inputs) if x in self.timed}
        if any(timed.axis != 0 or timed.inner != 1 for timed in found.values()):
            raise untraced(op.value)
        self._scans[op.value] = found[min(found)]
        length = inputs[min(found)].dims[0]
        return op.remade(*(self._conformed(op.value, position, x, 0, length) for position, x in enumerate(inputs)))

    def _follow_scan(self, result: Value) -> None:
        whole = result.inputs[0]
        if whole.op is ops.Loop and whole.inputs[0] in self._scans:
            self.layers.add(whole)
            if result.attrs["index"] >= whole.attrs["variables"]:
                self.timed[result] = self._scans[whole.inputs[0]]

    def _cut(self, old: Value, x: Value, timed: Timed) -> Value:
        length, attrs = fixed(old.inputs[0].dims[timed.axis]) or 0, old.attrs
        is_state = any(self._program.outputs[state.output] is old for state in self._program.states)
        if length == timed.steps and old.op is not ops.Narrow and attrs.get("index", 0) in (0, length - 1):
            return build.take(x, timed.axis, -1 if attrs.get("index", 0) == length - 1 else 0)
        if length == timed.steps and attrs.get("stop") == length and (is_state or old.dims[timed.axis] == 1):
            last = build.narrow(x, timed.axis, attrs["start"] - length, None)
            return build.assume(last, [fixed(size) for size in old.dims])
        raise BakedError(old, "picks steps by their position")

    def _conformed(self, user: Value, position: int, new: Value, axis: int, size: Size) -> Value:
        """An operand that meets a sequence, at the sequence's new length."""
        old = user.definition.inputs[position]
        if old in self.timed or old.size(axis) is None or (old.size(axis) == 1 and user.op in ops.ELEMENTWISE):
            return new
        axis = build.from_front(axis, old.rank)
        shape = with_axis(new.dims, axis, size)
        if old.fill is not None:
            return build.full(old.graph, shape, old.fill, old.dtype)
        if old.op is ops.BroadcastTo and old.inputs[0].size(axis - len(old.dims)) in (None, 1):
            return build.broadcast_to(self.new[old.inputs[0]], shape)
        if old.const is not None and (old.const == old.const.take([0], axis)).all():
            return build.broadcast_to(build.narrow(old, axis, 0, 1), shape)
        counts = old.const is not None and old.const.dtype.kind == "i" and old.const.size == old.size(axis)
        if counts and counts_up(old):
            if all(x.is_constant for x in user.inputs):
                raise BakedError(user, "has constant sequence lengths")
            return build.reshape(build.cast(build.arange(old.graph, size), old.dtype), shape)
        if old.const is None and (old.op in ops.ELEMENTWISE or old.op is ops.ExpandDims):  # such as t < lengths
            inner = axis - len(old.dims) + (old.op is ops.ExpandDims and old.attrs["axis"] > axis)
            operands = [self._conformed(old, k, self.new[x], inner, size) for k, x in enumerate(old.inputs)]
            return walk.rebuilt(old, operands)
        raise BakedError(user, "combines the steps with a tensor of fixed length")

    def _reshape(self, old: Value, x: Value, timed: Timed) -> Value:
        own = None if old.shape is None else regrouped(old.inputs[0].dims, timed, old.dims)
        if own is None:
            raise BakedError(old, "reshapes the steps in a way that needs this length")
        self.timed[old] = own
        return build.reshape(x, [-1 if axis == own.axis else self._moved(size) for axis, size in enumerate(old.dims)])
