"""The one view of a layer: sequences, and states from their initial to their final values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from rewriter._fold.handover import EVERY, LAST, Trail
from rewriter._fold.recurrence import Recurrence, Recurrent
from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop
from rewriter._ir.sizes import Size
from rewriter._ir.value import Value
from rewriter._match.steps import Step
from rewriter._match.weights import Cell

ROLLED = "rolled"


def numbered(kinds: Iterable[str]) -> list[str]:
    """lstm1, rolled1, gru2: cells count in the order of the data flow, and rolled layers apart from them."""
    counts: Counter[bool] = Counter()
    labels = []
    for kind in kinds:
        counts[kind == ROLLED] += 1
        labels.append(f"{kind}{counts[kind == ROLLED]}")
    return labels


@dataclass(frozen=True, eq=False)
class Pass:
    """One direction of a layer, from its first states to its last, whether it is unrolled, a loop or folded."""

    cell: Cell | None  # None where no pattern knows it
    initial: tuple[Value | None, ...]  # None where a first step leaves a zero state out, or a loop's value is no state
    final: tuple[Value, ...]
    backwards: bool = False
    # Pairing needs the rest.
    trail: Trail = field(default_factory=dict)
    is_masked: bool = False
    lone_inputs: Sequence[Value] | None = None  # what it reads, if it is a single step
    guessed: bool = False
    goes_on: Callable[[], bool] = lambda: False  # its final state is not the end of the layer

    @classmethod
    def of_loop(cls, loop: Loop, step: Step | None = None) -> Pass:
        """All of its variables, or only those of one cell in it."""
        states = [old or step.before[-1] for old in step.before] if step else loop.carried
        following, results = step.after if step else loop.following, loop.results()
        finals = tuple(results[loop.carried.index(state)] for state in states)
        trail: dict[Value, tuple[int, Hashable]] = {final: (position, LAST) for position, final in enumerate(finals)}
        for value, sequence in zip(loop.collected, results[len(loop.carried) :]):
            if value in following:
                trail[sequence] = following.index(value), EVERY
        initial = tuple(old and old.inputs[0] for old in (step.before if step else loop.carried))
        is_masked = bool(step.mask) if step else any(value.op in (ops.Where, ops.Choose) for value in following)
        return cls(step.cell if step else None, initial, finals, trail=trail, is_masked=is_masked)

    @property
    def kind(self) -> str:
        return self.cell.kind.lower() if self.cell else ROLLED

    def name(self, position: int) -> str:
        """Of one of its states."""
        return ("h", "c")[position] if self.cell else f"s{position + 1}"


@dataclass(frozen=True)
class Layer:
    whole: Value
    sequences: tuple[Value, ...]  # [time, ...] each
    passes: tuple[Pass, ...]

    @property
    def steps(self) -> Size:
        return self.sequences[0].dims[0]

    @property
    def initial(self) -> list[Value]:
        return [state for each in self.passes for state in each.initial if state]

    @property
    def rows(self) -> Size:
        """Its batch size."""
        if self.whole.op is Recurrent:
            return self.sequences[0].dims[1]
        return max(self.initial, key=lambda state: len(state.dims)).size(0) or 1

    def started_from(self, initial: Sequence[Value]) -> tuple[Value, list[Value]]:
        """What takes the place of `whole`, and its final states."""
        with self.whole.beside():
            if self.whole.op is Recurrent:
                new = Recurrence.of(walk.rebuilt(self.whole, [*self.whole.inputs[:2], *initial]))
                return new.value, [final for side in range(len(new.directions)) for final in new.finals(side)]
            loop = Loop.of(self.whole)
            loop = loop.replaced({state: state.definition.remade(start) for state, start in zip(loop.carried, initial)})
            return loop.value, loop.results()[: len(initial)]


def layers(values: Iterable[Value]) -> list[Layer]:
    found = []
    for whole in values:
        if whole.op is Recurrent:
            run = Recurrence.of(whole)
            passes = (Pass(d.cell, d.initial, tuple(run.finals(k)), d.backwards) for k, d in enumerate(run.directions))
            found.append(Layer(whole, (run.sequence,), tuple(passes)))
        elif whole.op is ops.Loop and any(x.const is None for x in Loop.of(whole).sequences):
            loop = Loop.of(whole)
            found.append(Layer(whole, loop.sequences, (Pass.of_loop(loop),)))
    # A scan without weights may be any sum or search. Beside real layers it must share their steps.
    lengths = {layer.steps for layer in found if _has_weights(layer.whole)}
    return [layer for layer in found if not lengths or layer.steps in lengths]


def _has_weights(whole: Value) -> bool:
    if whole.op is Recurrent:
        return True
    constants = (x for value in Loop.of(whole).body() for x in value.inputs if x.const is not None)
    return any(x.fill is None and x.array.dtype.kind == "f" for x in constants)
