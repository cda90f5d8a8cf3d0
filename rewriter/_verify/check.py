"""The check of a converted model against its source."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import MismatchError
from rewriter._base.metadata import with_size
from rewriter._base.report import Verification
from rewriter._base.timing import Timing
from rewriter._source.reference import Reference, Request, UnavailableError
from rewriter._verify.approximations import measured
from rewriter._verify.candidate import Session
from rewriter._verify.draws import Drawer, Feed, Sizes
from rewriter._verify.final import difference
from rewriter._verify.fixed_draws import with_fixed_draws
from rewriter._verify.in_pieces import long_enough
from rewriter._verify.runner import Runner, running
from rewriter._verify.runs import REPORT, Runs
from rewriter._verify.samples import read_samples
from rewriter._verify.subject import Subject

_REPEATS = 6  # calls with one input, of which two differ if an output is random at all


def check(subject: Subject, samples_file: Path | None) -> Verification:
    model = subject.model
    may_lack = [*(pair.input for pair in model.pairs), *model.defaults]
    samples = read_samples(samples_file, subject.fed, may_lack) if samples_file else []
    with running() as runner:
        try:
            _check_lengths(subject)
            verification, subject.runs = _compared(subject, runner, samples)
            if model.timing and subject.origin.lengths:
                _check_a_longer_signal(subject, runner, model.timing)
            if subject.doubts:
                reason = f"the result agrees with {verification.reference}, but {'; and '.join(subject.doubts)}"
                return replace(verification, status="unavailable", reason=reason)
            if subject.approximation or subject.small or subject.origin.weights:
                return measured(subject, verification, runner)
            return verification
        except UnavailableError as reason:
            Session(runner, model)  # it must load, at the least
            return Verification("unavailable", str(reason))


def _check_lengths(subject: Subject) -> None:
    for info in subject.fed:
        sizes = zip(subject.model.whole_input(info.name).shape or (), info.shape or ())
        if any(isinstance(ours, int) and ours != theirs for ours, theirs in sizes):
            raise UnavailableError(f"--steps changed the length of '{info.name}', which only a conversion can check")


def _compared(subject: Subject, runner: Runner, samples: Sequence[Feed]) -> tuple[Verification, list[Sequence[Feed]]]:
    """With the runs on which it is alive. A model that draws is run as it is, and then with its draws fixed."""
    with Runs(subject, runner) as runs:
        runs.compare(samples)
        if not runs.random:
            return runs.verification(), runs.alive
        label, feed = next(iter(runs.random.items()))
        calls = runs.rig.observe([feed] * _REPEATS, limits.CALL_SECONDS)
    seen = [each for call in calls for each in call.seen if each.label == label]
    is_repeated = all(np.array_equal(each.expected, seen[0].expected) for each in seen)
    if is_repeated and not all(np.array_equal(each.got, seen[0].got) for each in seen):
        raise UnavailableError(f"'{label}' depends on random numbers that a seed fixes in the source, but not in ONNX")

    def open_fixed(request: Request) -> Reference:
        return subject.open_reference(request._replace(variation=request.variation._replace(fixes_draws=True)))

    try:
        fixed = Runs(replace(subject, open_reference=open_fixed, model=with_fixed_draws(subject.model)), runner)
    except UnavailableError as reason:
        raise UnavailableError(
            f"'{label}' depends on random numbers, and {reason}; any other output agrees"
        ) from reason
    with fixed:
        fixed.compare(samples)
        fixed.caveats.append(f"'{label}' is random. It was compared with the same fixed draws on both sides.")
        return fixed.verification(), fixed.alive


def _check_a_longer_signal(subject: Subject, runner: Runner, timing: Timing) -> None:
    """The source runs only its own length, perhaps one step. Beyond that, the size of the chunks must not matter."""
    model, fed = subject.model, []
    steps = long_enough(timing, 2 * subject.origin.lengths.get(next(iter(timing.inputs)), [0, 0])[1])
    for info in subject.fed:
        if (each := timing.inputs.get(info.name)) and info.shape:
            info = with_size(info, each.axis, -(-steps * each.multiple // timing.multiple))
        fed.append(info)
    drawer = Drawer(fed, subject.domains, model.state_names, model.defaults, steps)
    feed = drawer.ordinary(Sizes(5, steps, apart=False), 0)
    sessions = Session(runner, model, is_ragged=False), Session(runner, model)
    with contextlib.suppress(UnavailableError):  # inputs of different rates may not fit at this length
        if fault := difference(*sessions, model, [feed]):
            raise MismatchError(f"On a longer signal in other chunks, {fault}.", REPORT)
