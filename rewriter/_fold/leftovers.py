"""What the patterns leave: repeated steps are rolled, loops lose their work on inputs, and the summary says why."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace

from rewriter._base.report import Unfolded
from rewriter._fold.lifting import lift_inputs
from rewriter._fold.rolling import roll, worth_rolling
from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop, loops_among
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._match.near_misses import MISS_HINT
from rewriter._repeat.finder import find_runs
from rewriter._repeat.run import Run

_NO_PATTERN = "no pattern of an ONNX cell matches its steps"


@dataclass
class Leftovers:
    unfolded: list[Unfolded]  # all that is recurrent and no ONNX cell
    rolled: list[Unfolded] = field(default_factory=list)
    whole_layers: set[Unfolded] = field(default_factory=set)  # those of `unfolded` that are one scan from end to end

    def settle(self, program: Program, may_roll: bool) -> None:
        values = program.values()
        for value in (value for value in values if value.op is ops.Foreign and value.attrs["node"].is_a_layer):
            reason = f"its {value.kind} node is not of a kind that can be taken apart"
            self.unfolded.append(Unfolded(value.name, 0, reason, "It stays as it is."))
        runs, users = worth_rolling(find_runs(values)), walk.users_of(values)
        reasons = {run: self._reasons(run) for run in runs}
        if not may_roll:
            return
        whole = {run for run in runs if run.has_input and not goes_on(run, users) and not _started_before(run)}
        for run in roll(program, runs):
            self._note_rolled(run.output.name, len(run.steps), reasons[run])
            self.whole_layers.update(reasons[run] if run in whole else ())
        loops = {_identity(loop): self._about(loop.body()) for loop in loops_among(values)}
        lift_inputs(program)
        for loop in loops_among(program.values()):
            if loop.sequences and _identity(loop) in loops:
                about = loops[_identity(loop)]
                self._note_rolled(loop.value.name, fixed(loop.steps), about)
                self.whole_layers.update(about)

    def _note_rolled(self, name: str, steps: int | None, reasons: list[Unfolded]) -> None:
        """A rolled layer is known by the node of its first reason. The others would read as further layers."""
        first = reasons[0] if reasons else Unfolded(name, None, _NO_PATTERN, MISS_HINT)
        self.rolled.append(replace(first, steps=steps))
        self.unfolded[:] = [each for each in self.unfolded if each not in reasons[1:]]

    def _about(self, values: Collection[Value]) -> list[Unfolded]:
        names = {value.name for value in values}
        return [each for each in self.unfolded if each.node in names]

    def _reasons(self, run: Run) -> list[Unfolded]:
        found = self._about([*run.values, *(value for series in run.sequences for value in series)])
        if not found and run.has_input and run.weights:
            found.append(Unfolded(run.output.name, len(run.steps), _NO_PATTERN, MISS_HINT))
            self.unfolded += found
        return found


def _identity(loop: Loop) -> Hashable:
    """The parts of one loop share its key, but not its variables."""
    return loop.key, frozenset(state.attrs["slot"] for state in loop.carried)


def goes_on(run: Run, users: walk.Users) -> bool:
    """Whether its weights are used again on its results, as by a step that differs."""
    return _use_its_weights(run, walk.reach(map(run.final, run.initial), lambda value: users.get(value, ())))


def _started_before(run: Run) -> bool:
    return _use_its_weights(run, walk.ordered(run.initial.values()))


def _use_its_weights(run: Run, values: Collection[Value]) -> bool:
    weights = run.weights
    return any(not weights.isdisjoint(value.inputs) for value in values if value not in run.values)
