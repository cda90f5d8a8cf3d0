"""A placeholder that starts a layer is a state, and that layer's end is its next value."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rewriter._fold.chains import VIEWS, viewed
from rewriter._ir import build, kinds, walk
from rewriter._ir.sizes import fixed, may_equal
from rewriter._ir.value import Array, Value
from rewriter._load.graph import Port
from rewriter._match.weights import Cell
from rewriter._program import NEXT, Program, State

STATE_NAMES = ("h", "c")


@dataclass(frozen=True, eq=False)
class Span:
    """A layer from its first to its last state, whether or not it gets folded."""

    cell: Cell
    initial: tuple[Value | None, ...]
    final: tuple[Value, ...]
    guessed: bool = False
    goes_on: Callable[[], bool] = bool  # its final state is not the end of the layer


class _UnpairedError(Exception):
    pass


def labelled(spans: Sequence[Span]) -> dict[Span, str]:
    """lstm1, lstm2, gru3: layers are numbered in the order of the data flow."""
    return {span: f"{span.cell.kind.lower()}{number}" for number, span in enumerate(spans, start=1)}


def pair_states(program: Program, spans: Sequence[Span], names: Callable[[], Mapping[Value, Port]]) -> None:
    labels = labelled(spans)
    starts: dict[Value, list[tuple[Span, int]]] = {}
    for span in spans:
        for position, initial in enumerate(span.initial):
            if initial is not None and viewed(initial).op == "Input":
                starts.setdefault(initial, []).append((span, position))
    known = {program.inputs[state.input]: state for state in program.states}
    for name, placeholder in list(program.inputs.items()):
        parts = {part: uses for part, uses in starts.items() if viewed(part) is placeholder}
        holds = ", ".join(f"{labels[span]} {STATE_NAMES[k]}" for uses in parts.values() for span, k in uses)
        if placeholder in known:
            known[placeholder].holds = holds
        elif parts:
            try:
                program.states.append(_pair(program, name, holds, parts, spans, names()))
            except _UnpairedError as reason:
                note = f"'{name}' is not paired with an output: {reason}. Pair it with --state {name}=OUT."
                program.notes.append(note)
    row_axes = {viewed(part): _row_axis(part) for part in starts}
    for state in program.states:
        state.row_axis = row_axes.get(program.inputs[state.input])
        state.initial = _default(program, state) if state.initial is None else state.initial
    order = {viewed(part): position for position, part in reversed(list(enumerate(starts)))}
    lifted = [state for state in program.states if state.variable]
    lifted.sort(key=lambda state: (order.get(program.inputs[state.input], len(starts)), state.variable))
    program.states = [state for state in program.states if not state.variable] + lifted
    _name_variables(program)


def _default(program: Program, state: State) -> Array | None:
    """What the state's placeholder was in TensorFlow if nobody fed it, in the shape that the metadata wants."""
    placeholder = program.inputs[state.input]
    default = program.defaults.get(placeholder.attrs["name"])
    if default is None or placeholder.shape is None or default.ndim > len(placeholder.shape):
        return None
    shape = [fixed(size) or 1 for size in placeholder.shape]
    with contextlib.suppress(ValueError):  # the shapes may not fit at all
        first = default[tuple(slice(size) for size in shape[len(shape) - default.ndim :])]
        if (default == first).all():
            return np.broadcast_to(first, shape).astype(placeholder.dtype)
    program.notes.append(f"The default of '{state.input}' differs by row, so it is not kept: the state starts at zero.")
    return None


def _pair(
    program: Program,
    name: str,
    holds: str,
    parts: Mapping[Value, Sequence[tuple[Span, int]]],
    spans: Sequence[Span],
    names: Mapping[Value, Port],
) -> State:
    if any(len(uses) > 1 for uses in parts.values()):
        raise _UnpairedError("it starts more than one state")
    ends = {part: (_last(span, spans, program, name), k) for part, [(span, k)] in parts.items()}
    if any(span.goes_on() for span, _ in ends.values()):
        raise _UnpairedError("its layer goes on past ops that match no pattern")
    finals = {part: span.final[k] for part, (span, k) in ends.items()}
    placeholder = program.inputs[name]
    packed = _packed(placeholder, finals)
    if packed is None or not may_equal(packed.dims, placeholder.dims):
        raise _UnpairedError("the final states do not fill its shape")
    if any(span.guessed and k == 0 for span, k in ends.values()):
        program.notes.append(
            f"Assumed that '{name}' is the state h and not the input, as the libraries order them: one step of "
            "equal sizes cannot tell. Overrule that with --state IN=OUT."
        )
    taken = {state.output for state in program.states}
    output = next((key for key, value in program.outputs.items() if value is packed and key not in taken), None)
    if output is None:
        _check_not_altered(program, name, finals)
        output = program.fresh_name(NEXT + name)
        program.outputs[output] = packed
    tensors = [(str(names[part]), str(names[final])) for part, final in finals.items() if {part, final} <= names.keys()]
    return State(name, output, holds, tensors=tensors)


def _check_not_altered(program: Program, name: str, finals: Mapping[Value, Value]) -> None:
    """An output that is a final state after some elementwise change may be the state that is meant."""
    ends = set(finals.values())

    def operands(value: Value) -> Sequence[Value]:
        return value.inputs if value not in ends and (value.op in kinds.ELEMENTWISE or value.op == "Concat") else ()

    for key, value in program.outputs.items():
        sources = set(walk.ordered([value], operands))
        if value.shape and may_equal(value.shape, program.inputs[name].dims) and sources & ends:
            if not sources.isdisjoint(finals):
                raise _UnpairedError(f"'{key}' blends it with its layer's final state")
            program.notes.append(
                f"Assumed that the next value of '{name}' is its layer's final state, and not '{key}', which "
                "alters that. Overrule that with --state IN=OUT."
            )
            return


def _row_axis(part: Value) -> int | None:
    """Which axis of a placeholder is the batch axis of a state that is cut from it."""
    axis = 0
    while part.op in VIEWS:
        if part.op == "Reshape":
            return None
        if part.op == "Transpose":
            axis = part.attrs["perm"][axis]
        elif part.op in ("Take", "Squeeze"):
            axis += axis >= part.attrs["axis"]
        elif part.op == "ExpandDims":
            if axis == part.attrs["axis"]:
                return None
            axis -= axis > part.attrs["axis"]
        part = part.inputs[0]
    return axis


def _last(span: Span, spans: Sequence[Span], program: Program, name: str) -> Span:
    """A layer may be several spans, as where one step differs. One with other weights after it is a decoder."""
    following = {other.initial: other for other in spans}
    run = [span]
    while run[-1].final in following:
        run.append(following[run[-1].final])
    outputs = set(program.outputs.values())
    last = next(s for s in reversed(run) if s.cell == span.cell or outputs.issuperset(s.final))
    note = f"Assumed that the next value of '{name}' is the end of its own layer, not of the one that this starts."
    if last is not run[-1] and note not in program.notes:
        program.notes.append(note)
    return last


def _packed(placeholder: Value, finals: Mapping[Value, Value]) -> Value | None:
    """The final states, packed as the placeholder packs the initial ones."""
    views = walk.ordered(finals, lambda value: value.inputs[:1] if value.op in VIEWS else ())
    packed: dict[Value, Value | None] = {}
    for whole in reversed(views):
        parts = [(view, packed[view]) for view in views if view.op in VIEWS and view.inputs[0] is whole]
        complete = [(view, new) for view, new in parts if new is not None]
        packed[whole] = finals.get(whole) or (_inverse(whole, complete) if len(complete) == len(parts) else None)
    return packed[placeholder]


def _inverse(whole: Value, parts: Sequence[tuple[Value, Value]]) -> Value | None:
    view, new = parts[0]
    if whole.shape is None or len({(part.op, part.attrs.get("axis")) for part, _ in parts}) > 1:
        return None
    if view.op in ("Take", "Narrow"):
        axis, key = view.attrs["axis"], "index" if view.op == "Take" else "start"
        ordered = sorted(parts, key=lambda part: part[0].attrs[key])
        ends = [part.attrs.get("stop", part.attrs[key] + 1) for part, _ in ordered]
        if [*(part.attrs[key] for part, _ in ordered), fixed(whole.size(axis))] != [0, *ends]:
            return None
        return (build.stack if view.op == "Take" else build.concat)([new for _, new in ordered], axis)
    if len(parts) > 1:
        return None
    if view.op == "Transpose":
        return build.transpose(new, [view.attrs["perm"].index(axis) for axis in range(len(whole.shape))])
    return build.reshape(new, whole.shape)


def _name_variables(program: Program) -> None:
    """A cell's state is named for its layer, and any other for its variable."""
    for number, state in enumerate((state for state in program.states if state.variable), start=1):
        assert state.variable is not None
        words = state.holds.replace(",", "").split()
        own = re.sub(r"\W+", "_", state.variable, flags=re.ASCII).strip("_")
        if len(set(words[::2])) == 1:
            wish = f"{words[0]}_{''.join(words[1::2])}"
        else:
            wish = own if 0 < len(own) <= 24 else f"state{number}"
        name = program.fresh_name(wish)
        program.inputs[name] = program.inputs.pop(state.input)
        program.outputs[NEXT + name] = program.outputs.pop(state.output)
        state.input, state.output, state.holds = name, NEXT + name, state.holds or f"variable '{state.variable}'"
