"""The folding stage: find steps, join them into layers, pair the states, and replace what is proved."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from rewriter._base.options import Options
from rewriter._base.report import Decision, Unfolded
from rewriter._fold import objections
from rewriter._fold.buffers import pair_buffers
from rewriter._fold.chains import Chain, changes_of_weights, find_chains, interrupted, viewed
from rewriter._fold.clearing import uncleared
from rewriter._fold.continuation import join_continued
from rewriter._fold.directions import orient
from rewriter._fold.handover import LAST
from rewriter._fold.layers import Pass
from rewriter._fold.leftovers import Leftovers, goes_on
from rewriter._fold.lifting import is_counted
from rewriter._fold.loop_variables import tidy_loops
from rewriter._fold.loops import AS_A_LOOP, NotFoldableError, fold_loop, loop_steps
from rewriter._fold.pairing import pair_states
from rewriter._fold.rolling import worth_rolling
from rewriter._fold.scheduling import schedule
from rewriter._fold.time_axis import TimeAxis
from rewriter._fold.unrolled import fold_chain
from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop, loops_among
from rewriter._ir.program import Program
from rewriter._ir.value import Value
from rewriter._language.library import Library
from rewriter._match.near_misses import near_misses
from rewriter._match.steps import Step, StepFinder
from rewriter._repeat.finder import find_runs
from rewriter._repeat.run import Run

_BY_RUNTIME = "Ordinary ops compute it correctly. docs/folding.md lists what each target takes."


class Folding:
    """What was found in a program, before anything in it is replaced."""

    def __init__(self, program: Program, library: Library) -> None:
        self.program = program
        tidy_loops(program)
        self.finder = StepFinder(program.outputs.values(), library)
        readings = self.finder.find()
        declared = {program.inputs[state.input]: program.outputs[state.output] for state in program.states}
        self.loops = {loop: loop_steps(loop, readings) for loop in loops_among(self.finder.values)}
        chains = find_chains(readings, self.finder, declared)
        broken, self.unfolded = interrupted(chains)
        self.leftovers = Leftovers(self.unfolded)
        self.unfolded += self.finder.too_large()
        self.chains = [chain for chain in chains if chain not in broken]
        self._cleared = _joined_by_clearing(broken)
        self.joints: list[Decision] = []
        for step in itertools.chain(*(chain.steps for chain in chains), *self.loops.values()):
            self.finder.explained |= step.insides
        self.finder.explained |= {state for chain in broken for state in chain.steps[0].before if state}

    @functools.cached_property
    def runs(self) -> list[Run]:
        """The steps that repeat, other than those that will be ONNX cells."""
        roots = list(self.program.outputs.values())
        chains, _, _ = schedule([chain for chain in self.chains if len(chain.steps) > 1], roots, self.finder.users)
        in_cells = {value for chain in chains for step in chain.steps for value in step.insides}
        return worth_rolling(find_runs(self.finder.values, in_cells))

    def pair_states(self) -> None:
        order = {value: position for position, value in enumerate(self.finder.values)}
        passes = {chain.steps[0].hidden: self._pass_of(chain) for chain in (*self.chains, *self._cleared)}
        passes |= {step.hidden: Pass.of_loop(loop, step) for loop, steps in self.loops.items() for step in steps}
        cells = [passes[start] for start in sorted(passes, key=order.__getitem__)]
        runs = self.runs if len(self.program.inputs) > 1 else []
        pair_states(self.program, [*cells, *_rolled_passes(runs, list(self.loops), cells, self.finder.users)])
        pair_buffers(self.program, is_recurrent=bool(passes))

    def _pass_of(self, chain: Chain) -> Pass:
        first, last = chain.steps[0], chain.steps[-1]
        trail: dict[Value, tuple[int, Hashable]] = {}
        for step in chain.steps:
            for position, value in (*enumerate(step.results), *enumerate(step.after)):
                trail[value] = position, LAST if step is last else step.hidden
        return Pass(
            first.cell,
            first.before,
            last.after,
            trail=trail,
            is_masked=bool(last.mask),
            lone_inputs=first.inputs if first is last else None,
            guessed=chain.guessed,
            goes_on=functools.partial(self._goes_on, last),
        )

    def _goes_on(self, last: Step) -> bool:
        """Whether further steps with these weights follow, which do not take over the state as it is."""
        later = set(walk.ordered(last.after, self.finder.users.__getitem__))
        weights = {value.inputs[1] for value in last.insides if value.op is ops.MatMul}
        unmatched = (value for value in later - self.finder.explained if value.op is ops.MatMul)
        restarts = (chain.steps[0].before for chain in self.chains if chain.steps[0].cell == last.cell)
        return any(value.inputs[1] in weights for value in unmatched) or not all(map(later.isdisjoint, restarts))

    def fold(self, options: Options) -> None:
        program, users = self.program, self.finder.users
        objection = functools.partial(objections.objection, options)
        misses = near_misses(self.finder)
        self.unfolded += [miss.as_unfolded() for miss in misses]
        chains = []
        may_roll = options.roll
        for chain in self._outside_runs() if may_roll else self.chains:
            if reason := objection(chain.steps, len(chain.steps)):
                self.unfolded.append(Unfolded(chain.steps[0].hidden.name, len(chain.steps), reason, _BY_RUNTIME))
            else:
                chains.append(chain)
        chains, left, needed = schedule(chains, list(program.outputs.values()), users)
        self.unfolded += left
        self.joints = changes_of_weights(chains)
        program.decisions += self.joints
        replacements: dict[Value, Value] = {}
        for chain in chains:
            with chain.steps[0].hidden.beside():
                replacements |= fold_chain(chain, users, needed, program.traced)
        for loop, steps in self.loops.items():
            try:
                results, left = fold_loop(loop, steps, objection, may_roll)
                replacements |= dict(zip(loop.results(), results))
            except NotFoldableError as error:
                left = [Unfolded(error.culprit.name, None, error.reason, AS_A_LOOP)]
            if not any(loop.varies(miss.roots[0]) for miss in misses):
                self.unfolded += left
        program.rewrite(replacements, TimeAxis(users).make)
        self.unfolded += join_continued(program)
        orient(program, options)
        self.leftovers.settle(program, may_roll)

    def _outside_runs(self) -> list[Chain]:
        """Where a lone step is part of a larger one that repeats, a node for each would grow with the length."""
        if all(len(chain.steps) > 1 for chain in self.chains):
            return self.chains
        repeated = {value for run in self.runs for value in run.values}
        return [chain for chain in self.chains if len(chain.steps) > 1 or chain.steps[0].hidden not in repeated]


def _joined_by_clearing(lone: Sequence[Chain]) -> list[Chain]:
    """Steps whose state is cleared in between do not fold. They are one layer all the same."""
    ending = {chain.steps[0].after: chain for chain in lone}
    pairs = ((ending.get(tuple(map(uncleared, chain.steps[0].before))), chain) for chain in lone)  # type: ignore[arg-type]
    return list(dict.fromkeys(chain for earlier, later in pairs if earlier for chain in (earlier, later)))


def _rolled_passes(
    runs: Sequence[Run], loops: Sequence[Loop], cells: Sequence[Pass], users: walk.Users
) -> Iterator[Pass]:
    """Layers that no pattern knows, as pairing sees them."""
    known = {each for layer in cells for state in layer.initial for each in (state, uncleared(state))}
    for run in runs:
        if run.has_input:
            yield _pass_of_run(run, _sources(series[0] for series in run.sequences) | known, users)
    for loop in filter(is_counted, loops):
        gathers = (value for value in loop.body() if value.op is ops.Gather and not loop.varies(value.inputs[0]))
        if read := [value.inputs[0] for value in gathers if value.inputs[0].const is None]:
            whole = Pass.of_loop(loop)
            yield replace(whole, initial=_states(filter(None, whole.initial), _sources(read) | known))


def _sources(values: Iterable[Value]) -> set[Value | None]:
    return {viewed(value) for value in values}


def _states(starts: Iterable[Value], taken: set[Value | None]) -> tuple[Value | None, ...]:
    """A layer that starts from a piece of its own input takes no state there."""
    return tuple(None if not start.rank or {start, viewed(start)} & taken else start for start in starts)


def _pass_of_run(run: Run, taken: set[Value | None], users: walk.Users) -> Pass:
    trail: dict[Value, tuple[int, Hashable]] = {}
    for position, state in reversed(list(enumerate(run.initial))):
        trail |= {step[state.role]: (position, time) for time, step in enumerate(run.steps) if state.delay == 1}
    finals = tuple(map(run.final, run.initial))
    trail |= {final: (position, LAST) for position, final in enumerate(finals)}
    is_masked = any(final.op in (ops.Where, ops.Choose) for final in finals)
    continues = functools.partial(goes_on, run, users)
    return Pass(None, _states(run.initial.values(), taken), finals, trail=trail, is_masked=is_masked, goes_on=continues)
