"""--dynamic-time: the step count is freed, also where it is baked into constants around the layers."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._fold.layers import Layer, layers
from rewriter._fold.recurrence import Recurrent
from rewriter._ir import build, ops, walk
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Value
from rewriter._stream.freeing import BakedError, Freeing, at_present_sizes
from rewriter._stream.old_length import Doubt, doubtful_numbers, doubtful_window
from rewriter._stream.timeline import Timeline, timeline

_BY_ROW = ops.ELEMENTWISE | {ops.MatMul, ops.Softmax, ops.LogSoftmax}


def free_time(program: Program, options: Options) -> dict[str, list[int]]:
    """Returns the time axis of each input that was freed, and the size that it had."""
    if not _fixed_layers(program):
        _settle(program, [], options)
        program.rewrite(make=at_present_sizes)
        return {}
    if any(layer.steps == 1 for layer in _fixed_layers(program)):
        program.change([ops.ExpandDims], _with_its_one_step)
    freed = _freeing(program)
    if _settle(program, _doubts(program, freed), options):
        freed = _freeing(program)
    for error in freed.objections:
        if error.value.name not in options.as_number or not doubtful_window(error.value, error.axis, error.reason):
            raise _refusal(error)
    program.adopt(freed.new)
    program.inputs = {name: freed.new[value] for name, value in program.inputs.items()}
    program.decisions += freed.decisions
    for layer in _fixed_layers(program):
        what = f"The rolled layer at '{layer.whole.name}' keeps its {layer.steps} steps"
        program.decisions.append(Decision(what, "they are not those of the cells"))
    return {name: [timed.axis, fixed(timed.steps * timed.inner) or 0] for name, timed in freed.choice.items()}


def _with_its_one_step(new: Value) -> Value | None:
    """A dense layer drops the axis of a single step and puts it back. With the axis, it serves any number of steps."""
    lifted: dict[Value, Value] = {}
    for part in walk.ordered(new.inputs, lambda x: x.inputs if x.op in _BY_ROW else ()):
        varying = [x for x in part.inputs if x.const is None]
        if part.op is ops.Squeeze and part.attrs["axis"] == 0 and isinstance(part.inputs[0].definition, Recurrent):
            lifted[part] = part.inputs[0]
        elif part.op in _BY_ROW and varying and all(x in lifted and x.rank == part.rank for x in varying):
            lifted[part] = part.definition.remade(*(lifted.get(x, x) for x in part.inputs))
    return build.move_axis(lifted[new.inputs[0]], 0, new.attrs["axis"]) if new.inputs[0] in lifted else None


def _fixed_layers(program: Program) -> list[Layer]:
    return [layer for layer in layers(program.values()) if fixed(layer.steps)]


def _freeing(program: Program) -> Freeing:
    bound = _fixed_layers(program)
    cells = [layer for layer in bound if layer.whole.op is Recurrent]
    try:
        return _freed_for(program, bound)
    except ConversionError:
        if len(cells) in (0, len(bound)):
            raise
    return _freed_for(program, cells)  # a rolled layer may run along another axis


def _freed_for(program: Program, bound: Sequence[Layer]) -> Freeing:
    timed = timeline(program.values(), [(x, 0) for layer in bound for x in layer.sequences])
    states = {state.input for state in program.states}
    chosen = {}
    for name, value in program.inputs.items():
        own = timed.get(value)
        if own and name not in states and fixed(value.dims[own.axis]) == own.steps * own.inner:
            chosen[name] = own
    freed = Freeing(program, chosen)
    try:
        walk.rewritten([*program.inputs.values(), *program.outputs.values()], {}, freed.make)
        freed.check(bound)
    except BakedError as error:
        raise _refusal(next(iter(freed.objections), error)) from error
    return freed


def _refusal(error: BakedError) -> ConversionError:
    return ConversionError(
        f"The step count cannot be changed: the node '{error.value.name}' {error.reason}.",
        "Keep the length fixed, or cut before that node with --outputs.",
    )


def _doubts(program: Program, freed: Freeing) -> list[Doubt]:
    windows = [doubtful_window(error.value, error.axis, error.reason) for error in freed.objections]
    needed = set(walk.ordered(freed.new[value] for value in program.outputs.values()))
    numbers = [doubt for doubt in doubtful_numbers(program.values(), freed.timed) if freed.new[doubt.value] in needed]
    return [*numbers, *filter(None, windows)]


def settle_old_length(program: Program, timed: Timeline, options: Options) -> None:
    """For --stream, which remakes the ops itself."""
    values, doubts = program.values(), []
    for value in values:
        if not value.inputs or value.inputs[0] not in timed or any(x.rank is None for x in (value, *value.inputs)):
            continue
        op, axis = value.definition, timed[value.inputs[0]].axis
        if op.fates(0)[axis].fate in (Fate.MIXED, Fate.PICKED) and (reason := op.needs_length(0, axis)):
            doubts.append(doubtful_window(value, axis, reason))
    _settle(program, [*doubtful_numbers(values, timed), *filter(None, doubts)], options)


def _settle(program: Program, doubts: Sequence[Doubt], options: Options) -> bool:
    """Give each number the meaning that the user chose. Returns whether that changed the program."""
    chosen = {*options.as_length, *options.as_number}
    if idle := chosen.difference(doubt.value.name for doubt in doubts):
        raise UsageError(
            f"The node '{min(idle)}' has no number that may mean the length.", "Leave it out of the flags."
        )
    if undecided := [doubt for doubt in doubts if doubt.value.name not in chosen]:
        names = list(dict.fromkeys(doubt.value.name for doubt in undecided))
        others = f", and {len(names) - 1} more nodes do likewise" if names[1:] else ""
        readings = [{"as_length": [*options.as_length, *names]}, {"as_number": [*options.as_number, *names]}]
        raise UsageError(
            f"The step count cannot be changed: the node '{names[0]}' {undecided[0].what}{others}.",
            "Nothing tells whether that means the length. Say so with --as-length, or keep it with --as-number.",
            readings if all(doubt.following for doubt in undecided) else readings[1:],
        )
    following = {}
    for doubt in doubts:
        name, means_it = doubt.value.name, doubt.value.name in options.as_length
        if means_it and not doubt.following:
            raise _refusal(BakedError(doubt.value, f"{doubt.what}, and that cannot follow the length"))
        if means_it and doubt.following:
            following[doubt.value] = doubt.following
        meaning, flag = ("follows the length", "--as-length") if means_it else ("stays as it is", "--as-number")
        program.decisions.append(Decision(f"The number at '{name}' {meaning}", f"{flag} names it"))

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        return following[value](inputs) if value in following else walk.rebuilt(value, inputs)

    if following:
        program.rewrite(make=make)
    return bool(following)
