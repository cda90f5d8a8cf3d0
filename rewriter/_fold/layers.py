"""One view of an ONNX cell and of a rolled one: sequences, and states from their initial to their final values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rewriter._fold.recurrence import Recurrence, Recurrent
from rewriter._ir import ops
from rewriter._ir.loop import Loop
from rewriter._ir.sizes import Size
from rewriter._ir.value import Value

CELL_STATES = ("h", "c")
ROLLED = "rolled"


def rolled_states(count: int) -> tuple[str, ...]:
    return tuple(f"s{number}" for number in range(1, count + 1))


def numbered(kinds: Iterable[str]) -> list[str]:
    """lstm1, rolled1, gru2: cells count in the order of the data flow, and rolled layers apart from them."""
    counts: Counter[bool] = Counter()
    labels = []
    for kind in kinds:
        counts[kind == ROLLED] += 1
        labels.append(f"{kind}{counts[kind == ROLLED]}")
    return labels


class Pass(NamedTuple):
    """One direction of a layer."""

    kind: str
    names: tuple[str, ...]
    initial: tuple[Value, ...]
    backwards: bool = False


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
        return [state for each in self.passes for state in each.initial]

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
                old, states = Recurrence.of(self.whole), iter(initial)
                directions = (replace(d, initial=tuple(next(states) for _ in d.initial)) for d in old.directions)
                new = replace(old, directions=tuple(directions))
                return new.value, [final for side in range(len(new.directions)) for final in new.finals(side)]
            loop = Loop.of(self.whole)
            loop = loop.replaced({state: state.definition.remade(start) for state, start in zip(loop.carried, initial)})
            return loop.value, loop.results()[: len(initial)]


def layers(values: Iterable[Value]) -> list[Layer]:
    found = []
    for whole in values:
        if whole.op is Recurrent:
            run = Recurrence.of(whole)
            passes = (Pass(d.cell.kind.lower(), CELL_STATES, d.initial, d.backwards) for d in run.directions)
            found.append(Layer(whole, (run.sequence,), tuple(passes)))
        elif whole.op is ops.Loop and any(x.const is None for x in Loop.of(whole).sequences):
            loop = Loop.of(whole)
            initial = tuple(state.inputs[0] for state in loop.carried)
            found.append(Layer(whole, loop.sequences, (Pass(ROLLED, rolled_states(len(initial)), initial),)))
    # A scan without weights may be any sum or search. Beside real layers it must share their steps.
    lengths = {layer.steps for layer in found if _has_weights(layer.whole)}
    return [layer for layer in found if not lengths or layer.steps in lengths]


def _has_weights(whole: Value) -> bool:
    if whole.op is Recurrent:
        return True
    constants = (x for value in Loop.of(whole).body() for x in value.inputs if x.const is not None)
    return any(x.fill is None and x.array.dtype.kind == "f" for x in constants)
