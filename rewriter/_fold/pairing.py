"""A placeholder that starts a layer is a state, and the output that hands that state on is its next value."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._fold.chains import viewed
from rewriter._fold.clearing import before_clearing, uncleared
from rewriter._fold.handover import LAST, PICKED, Change, Trail, Way, cut_like, way_of
from rewriter._fold.layers import ROLLED, Pass, numbered
from rewriter._fold.packed_states import packed_like, row_axis
from rewriter._ir import walk
from rewriter._ir.program import NEXT, Program, State
from rewriter._ir.sizes import fixed, may_equal
from rewriter._ir.value import Array, Value


class _PackedState(NamedTuple):
    """One state in a placeholder."""

    layer: Pass
    position: int
    final: Value
    trail: Trail

    @property
    def is_cell_state(self) -> bool:
        return self.layer.name(self.position) == "c"


class _UnpairedError(Exception):
    pass


def pair_states(program: Program, passes: Sequence[Pass]) -> None:
    labels = dict(zip(passes, numbered([layer.kind for layer in passes])))
    starts: dict[Value, list[tuple[Pass, int]]] = {}
    known = {program.inputs[state.input]: state for state in program.states}
    for layer in passes:
        for position, initial in enumerate(layer.initial):
            start = initial and before_clearing(initial)
            if start and (start is initial or viewed(start) not in known):
                starts.setdefault(start, []).append((layer, position))
    pairing, paired = _Pairing(program, passes), {}
    packs = {name: {p: uses for p, uses in starts.items() if viewed(p) is x} for name, x in program.inputs.items()}
    # A cell state is never a prediction, so how it is handed on tells how h is.
    for name in sorted(packs, key=lambda name: all(s.name(k) != "c" for uses in packs[name].values() for s, k in uses)):
        holds = ", ".join(f"{labels[layer]} {layer.name(k)}" for uses in packs[name].values() for layer, k in uses)
        if program.inputs[name] in known:
            known[program.inputs[name]].holds = holds
        elif packs[name]:
            try:
                paired[name] = pairing.pair(name, holds, packs[name])
            except _UnpairedError as reason:
                what = f"'{name}' is not paired with an output"
                program.decisions.append(Decision(what, str(reason), f"--state {name}=OUT"))
    for state in (paired[name] for name in packs if name in paired):
        program.states.append(state)
        if state.output in pairing.added:
            program.outputs[state.output] = pairing.added[state.output]
    row_axes = {viewed(part): row_axis(part) for part in starts}
    for state in program.states:
        state.row_axis = row_axes.get(program.inputs[state.input])
        state.initial = _default(program, state) if state.initial is None else state.initial
    of_cells = [part for part, uses in starts.items() if uses[0][0].cell]
    order = {viewed(part): position for position, part in reversed(list(enumerate(of_cells)))}
    lifted = [state for state in program.states if state.variable]
    lifted.sort(key=lambda state: (order.get(program.inputs[state.input], len(starts)), state.variable))
    program.states = [state for state in program.states if not state.variable] + lifted
    _name_variables(program)


def _default(program: Program, state: State) -> Array | None:
    """What the state's placeholder was in the source if nobody fed it, in the shape that the metadata wants."""
    placeholder = program.inputs[state.input]
    default = program.defaults.get(placeholder.attrs["name"])
    if default is None or placeholder.shape is None or default.ndim > len(placeholder.shape):
        return None
    shape = [fixed(size) or 1 for size in placeholder.shape]
    with contextlib.suppress(ValueError):  # the shapes may not fit at all
        first = default[tuple(slice(size) for size in shape[len(shape) - default.ndim :])]
        if (default == first).all():
            return np.broadcast_to(first, shape).astype(placeholder.dtype)
    raise UsageError(
        f"The default of the state '{state.input}' differs by row, so it fits only one batch size.",
        "Fix that size with --inputs, or start at zero with --ignore_default.",
        [{"inputs": [f"{state.input}[{','.join(map(str, default.shape))}]"]}, {"ignore_default": [state.input]}],
    )


class _Pairing:
    def __init__(self, program: Program, passes: Sequence[Pass]) -> None:
        self._program, self._passes = program, passes
        self._taken = {state.output for state in program.states}
        self._cell_states: dict[Pass, Way | None] = {}  # how each c is handed on; None where no output does
        self.added: dict[str, Value] = {}

    def pair(self, name: str, holds: str, starts: Mapping[Value, Sequence[tuple[Pass, int]]]) -> State:
        program, placeholder = self._program, self._program.inputs[name]
        if any(len(uses) > 1 for uses in starts.values()):
            raise _UnpairedError("it starts more than one state")
        parts = {value: self._part(name, layer, k) for value, [(layer, k)] in starts.items()}
        if _go_side_by_side([part.layer for part in parts.values()]):
            raise _UnpairedError("its slices go through one cell side by side, as data does")
        finals = {value: self._own_final(part) for value, part in parts.items()}
        packed = packed_like(placeholder, finals)
        if packed is None or not may_equal(packed.dims, placeholder.dims):
            raise _UnpairedError("the final states do not fill its shape")
        if any(part.layer.guessed and part.position == 0 for part in parts.values()):
            self._assume(f"'{name}' is the state h and not the input", "the libraries order equal sizes so")
        output, ways = self._chosen(name, parts, packed)
        for value, part in parts.items():
            if part.is_cell_state:
                self._cell_states[part.layer] = ways.get(value)
        if output is None:
            output = program.fresh_name(NEXT + name)
            self.added[output] = packed
        self._taken.add(output)
        state = State(name, output, holds)
        if (program.outputs | self.added)[output] is packed:
            names = program.traced
            state.tensors = [(names[a], names[b]) for a, b in finals.items() if {a, b} <= names.keys()]
        is_plain = all(way == Way(LAST, Change.NONE) for way in ways.values())
        state.is_final = is_plain and all(finals[value] is part.final for value, part in parts.items())
        return state

    def _assume(self, claim: str, evidence: str) -> None:
        self._program.decisions.append(Decision(claim, evidence, "--state IN=OUT"))

    def _part(self, name: str, layer: Pass, position: int) -> _PackedState:
        run = _run(layer, self._passes, self._program, name)
        if run[-1].goes_on():
            raise _UnpairedError("its layer goes on past ops that match no pattern")
        earlier: dict[Value, tuple[int, Hashable]] = {}
        for each in run[:-1]:
            earlier |= {value: (k, each.final if when == LAST else when) for value, (k, when) in each.trail.items()}
        return _PackedState(layer, position, run[-1].final[position], {**earlier, **run[-1].trail})

    def _own_final(self, part: _PackedState) -> Value:
        """Where no output hands it on: the state at the end, or an h of the same step as its c."""
        way = self._cell_states.get(part.layer)
        if way is None or way.when == LAST:
            return part.final
        same_step = [value for value, held in part.trail.items() if held == (part.position, way.when)]
        return same_step[-1] if same_step else part.final

    def _chosen(
        self, name: str, parts: Mapping[Value, _PackedState], packed: Value
    ) -> tuple[str | None, dict[Value, Way]]:
        """The graph's own output for the next state, if it has one."""
        outputs = self._program.outputs
        found = {key: self._ways(name, parts, outputs[key]) for key in outputs if key not in self._taken}
        fitting = {key: ways for key, ways in found.items() if ways}
        exact = [key for key in found if outputs[key] is packed]
        likely = [key for key in fitting if all(self._is_likely(parts[x], way) for x, way in fitting[key].items())]
        waits_for_a_pick = any(self._when(part) == PICKED for part in parts.values())
        if exact and not waits_for_a_pick:
            if rival := next((key for key in likely if key not in exact), None):
                self._assume(f"The next value of '{name}' is '{exact[0]}', and not '{rival}'", "it is the final state")
            return exact[0], fitting.get(exact[0], {})
        least = min((max(way.change for way in fitting[key].values()) for key in likely), default=Change.NONE)
        likely = [key for key in likely if max(way.change for way in fitting[key].values()) == least]
        if len({outputs[key] for key in likely}) > 1:
            raise _UnpairedError(f"both '{likely[0]}' and '{likely[1]}' could hand it on")
        if likely:
            evidence = f"it holds that state, {_how(fitting[likely[0]])}"
            self._assume(f"'{likely[0]}' is the next value of '{name}'", evidence)
            return likely[0], fitting[likely[0]]
        if any(self._when(part) not in (None, LAST) and self._own_final(part) is part.final for part in parts.values()):
            raise _UnpairedError("no output holds it at the step at which its cell state is handed on")
        if rival := next(iter(fitting), None):
            what = f"The next value of '{name}' is its layer's final state, and not '{rival}'"
            self._assume(what, "that may be a prediction")
        return None, {}

    def _ways(self, name: str, parts: Mapping[Value, _PackedState], output: Value) -> dict[Value, Way]:
        placeholder, ways = self._program.inputs[name], {}
        fits = placeholder in parts if output.shape is None else may_equal(output.shape, placeholder.dims)
        if not fits or output.dtype != placeholder.dtype:
            return {}
        for value, part in parts.items():
            piece, change = cut_like(value, placeholder, output)
            if (way := way_of(piece, part.trail, part.position, value)) is None:
                return {}
            ways[value] = Way(way.when, max(way.change, change))
        return ways

    def _when(self, part: _PackedState) -> Hashable:
        """At which step an output must hold this state. None if any may do.

        An LSTM's h and c must be of one step. Its c is never a prediction, so its output is chosen first.
        """
        if part.layer.cell is None and len(part.layer.final) > 1:
            return LAST  # nothing tells which of them is a prediction, and all must be of one step
        if part.is_cell_state or part.layer not in self._cell_states:
            return None
        way = self._cell_states[part.layer]
        return LAST if way is None else way.when

    def _is_likely(self, part: _PackedState, way: Way) -> bool:
        """Whether an output that is made of a state in this way is meant as that state, and not as a prediction."""
        if self._when(part) not in (None, way.when) or (way.when == PICKED and part.layer.is_masked):
            return False
        cell_state = self._cell_states.get(part.layer)
        is_c_changed = cell_state is not None and cell_state.change == Change.ANY
        return part.is_cell_state or is_c_changed or way.change != Change.ANY


def _how(ways: Mapping[Value, Way]) -> str:
    times = {way.when for way in ways.values()}
    if PICKED in times:
        return "at a step that is picked at run time"
    return "after a change" if times == {LAST} else "as it is before the last step"


def _go_side_by_side(passes: Sequence[Pass]) -> bool:
    """Whether one cell takes a single step from several of these states, with no step feeding the next."""
    lone = [layer for layer in dict.fromkeys(passes) if layer.lone_inputs is not None]
    for first, second in itertools.pairwise(lone):
        read = walk.ordered(second.lone_inputs or ())
        if first.cell == second.cell and first.final[0] not in read:
            return True
    return False


def _run(layer: Pass, passes: Sequence[Pass], program: Program, name: str) -> list[Pass]:
    """A layer may be several passes, as where one step differs. One with other weights after it is a decoder."""
    following = {tuple(map(uncleared, other.initial)): other for other in passes if other.cell and layer.cell}
    run = [layer]
    while run[-1].final in following:
        run.append(following[run[-1].final])
    outputs = set(program.outputs.values())
    last = next(s for s in reversed(run) if s.cell == layer.cell or outputs.issuperset(s.final))
    what = f"The next value of '{name}' is the end of its own layer, not of the one that this starts"
    decision = Decision(what, "that one has other weights", f"--state {name}=OUT")
    if last is not run[-1] and decision not in program.decisions:
        program.decisions.append(decision)
    return run[: run.index(last) + 1]


def _name_variables(program: Program) -> None:
    """A cell's state is named for its layer, and any other for its variable."""
    for number, state in enumerate((state for state in program.states if state.variable), start=1):
        assert state.variable is not None
        words = state.holds.replace(",", "").split()
        own = re.sub(r"\W+", "_", state.variable, flags=re.ASCII).strip("_")
        if len(set(words[::2])) == 1 and not words[0].startswith(ROLLED):
            wish = f"{words[0]}_{''.join(words[1::2])}"
        else:
            wish = own if 0 < len(own) <= 24 else f"state{number}"
        name = program.fresh_name(wish)
        program.inputs[name] = program.inputs.pop(state.input)
        program.outputs[NEXT + name] = program.outputs.pop(state.output)
        state.input, state.output, state.holds = name, NEXT + name, state.holds or f"variable '{state.variable}'"
