"""--dynamic-time: the step count is freed, also where it is baked into constants around the layers.

Each way to call one axis of some inputs "time" is tried. The one that frees every layer's steps is right.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._fold.layers import Layer, layers
from rewriter._fold.recurrence import Recurrent
from rewriter._ir import walk
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed, fixed_part
from rewriter._ir.value import Value
from rewriter._stream.old_length import Doubt, Timed, doubtful_numbers, doubtful_window
from rewriter._stream.trial import BakedError, Trial, resolved, untraced

_TRIALS = 512


def free_time(program: Program, options: Options) -> dict[str, list[int]]:
    """Returns the time axis of each input that was freed, and the size that it had."""
    if not _fixed_layers(program):
        _settle(program, [], options)
        program.rewrite(make=resolved)
        return {}
    trial = _freeing(program)
    if _settle(program, _doubts(program, trial), options):
        trial = _freeing(program)
    for error in trial.objections:
        if error.value.name not in options.as_number or not doubtful_window(error.value, error.axis, error.reason):
            raise _refusal(error)
    program.adopt(trial.new)
    program.inputs = {name: trial.new[value] for name, value in program.inputs.items()}
    program.decisions += trial.decisions
    for layer in _fixed_layers(program):
        what = f"The rolled layer at '{layer.whole.name}' keeps its {layer.steps} steps"
        program.decisions.append(Decision(what, "they are not those of the cells"))
    return {name: [timed.axis, timed.steps * (fixed(timed.inner) or 1)] for name, timed in trial.choice.items()}


def _fixed_layers(program: Program) -> list[Layer]:
    return [layer for layer in layers(program.values()) if fixed(layer.steps)]


def _freeing(program: Program) -> Trial:
    bound = _fixed_layers(program)
    cells = [layer for layer in bound if layer.whole.op is Recurrent]
    try:
        return _best_trial(program, bound)
    except ConversionError:
        if len(cells) in (0, len(bound)):
            raise
    return _best_trial(program, cells)  # a rolled layer may run along another axis


def _best_trial(program: Program, bound: Sequence[Layer]) -> Trial:
    failures: list[tuple[int, BakedError]] = []
    objected: list[Trial] = []
    for choice in itertools.islice(_choices(program, bound), _TRIALS):
        trial = Trial(program, choice)
        try:
            walk.rewritten([*program.inputs.values(), *program.outputs.values()], {}, trial.make)
            trial.check(bound)
        except BakedError as error:
            failures.append((len(trial.freed) * 1000 + len(trial.timed), next(iter(trial.objections), error)))
            continue
        if not trial.objections:
            return trial
        objected.append(trial)
    if objected:
        return objected[0]
    raise _refusal(max(failures, key=lambda failure: failure[0])[1] if failures else untraced(bound[0].whole))


def _refusal(error: BakedError) -> ConversionError:
    return ConversionError(
        f"The step count cannot be changed: the node '{error.value.name}' {error.reason}.",
        "Keep the length fixed, or cut before that node with --outputs.",
    )


def _doubts(program: Program, trial: Trial) -> list[Doubt]:
    windows = [doubtful_window(error.value, error.axis, error.reason) for error in trial.objections]
    needed = set(walk.ordered(trial.new[value] for value in program.outputs.values()))
    numbers = [doubt for doubt in doubtful_numbers(program.values(), trial.timed) if trial.new[doubt.value] in needed]
    return [*numbers, *filter(None, windows)]


def _settle(program: Program, doubts: Sequence[Doubt], options: Options) -> bool:
    """Give each number the meaning that the user chose. Returns whether that changed the program."""
    chosen = {*options.as_length, *options.as_number}
    for name in sorted(chosen.difference(doubt.value.name for doubt in doubts)):
        raise UsageError(f"The node '{name}' has no number that may mean the length.", "Leave it out of the flags.")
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


def _choices(program: Program, bound: Sequence[Layer]) -> Iterator[dict[str, Timed]]:
    counts = sorted({steps for layer in bound if (steps := fixed(layer.steps))})
    states = {state.input for state in program.states}
    options: dict[str, list[Timed]] = {}
    for name, value in program.inputs.items():
        sizes = [(axis, size) for axis, size in enumerate(fixed_part(value.dims)) if size and name not in states]
        options[name] = [Timed(axis, size) for axis, size in sizes if size >= counts[0]]
        options[name] += [
            Timed(axis, n, size // n) for axis, size in sizes for n in counts if size > n > 1 and not size % n
        ]
    for count in range(1, len(options) + 1):
        for names in itertools.combinations(options, count):
            yield from (dict(zip(names, axes)) for axes in itertools.product(*(options[name] for name in names)))
