"""The file as it is delivered, against the model that was verified: at its fixed sizes, and in its target."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from rewriter._base.errors import ConversionError, MismatchError, first_line
from rewriter._base.report import Verification
from rewriter._base.targets import Target
from rewriter._base.workers.worker import WorkerError
from rewriter._verify import other_runtimes
from rewriter._verify.candidate import Candidate, Session
from rewriter._verify.draws import Drawer, Feed, Sizes
from rewriter._verify.in_pieces import long_enough
from rewriter._verify.judge import Observation, findings
from rewriter._verify.runner import running
from rewriter._verify.runs import CALLS, REPORT
from rewriter._verify.subject import Subject

# Times the usual tolerance, so 1e-3 of a result's magnitude. Other runtimes approximate exp and tanh more coarsely.
_IN_ANOTHER_RUNTIME = 50


def check_final(subject: Subject, final: Candidate, target: Target, verification: Verification) -> Verification:
    verified, caveats, runtimes = subject.small or subject.model, list(verification.caveats), []
    feeds = _feeds(subject, final)
    with running() as runner:
        right = Session(runner, verified)
        if final is not verified and (fault := difference(right, Session(runner, final), final, feeds)):
            shapes = [info.shape for info in verified.inputs.values()]
            has_other_steps = shapes != [info.shape for info in final.inputs.values()]
            raise MismatchError(f"As it is written, {fault}.", "Give other --steps." if has_other_steps else REPORT)
        for package in filter(other_runtimes.is_installed, target.packages):
            with running(other_runtimes.import_nothing, functools.partial(other_runtimes.OtherSession, package)) as own:
                name = own.sessions.name()
                try:
                    fault = difference(right, Session(own, final), final, feeds, _IN_ANOTHER_RUNTIME)
                except ConversionError as error:
                    fault = error.message.rstrip(".")
            if not fault:
                runtimes.append(name)
            elif target.is_plain:  # it need not be the runtime that is meant
                caveats.append(f"In {name}, {fault}.")
            else:
                hint = "Nothing was written. Fix every size, or give --target plain."
                raise MismatchError(f"In {name}, {fault}.", hint)
    if target.packages and not target.is_plain and not runtimes:
        caveats.append(f"{target.name} is not installed, so the file was run in onnxruntime alone.")
    return replace(verification, caveats=tuple(caveats), runtimes=tuple(runtimes))


def _feeds(subject: Subject, final: Candidate) -> Sequence[Feed]:
    """One of the runs that were compared with the source, if it still fits."""
    shapes = {name: final.whole_input(name).shape or () for name in final.inputs}
    for feeds in subject.runs:
        sizes = (pair for name, x in feeds[0].items() for pair in zip(shapes[name], x.shape))
        if all(not isinstance(size, int) or size == fed for size, fed in sizes):
            return feeds[:CALLS]
    domains = {name: replace(domain, longest=1) for name, domain in subject.domains.items()}
    inputs = subject.fed if final.timing else [x for name, x in final.inputs.items() if name in subject.origin.tensors]
    drawer = Drawer(inputs, domains, final.state_names, final.defaults, None)
    length = long_enough(final.timing) if final.timing else 7
    return [drawer.ordinary(Sizes(5, length, apart=False), k) for k in range(CALLS)]


def difference(right: Session, other: Session, model: Candidate, feeds: Sequence[Feed], scale: float = 1) -> str | None:
    """Each call starts from the state that the right one has reached."""
    start = model.start(model.rows(feeds[0]))
    state, seen = start, []
    for feed in feeds:
        inputs = model.defaults | state | feed
        try:
            expected, results = right.call(inputs), other.call(inputs)
        except WorkerError as error:
            return f"it fails: {first_line(error)}"
        seen += [Observation(name, results[name], expected[name]) for name in results if name not in model.random]
        state = start if model.timing else model.next_state(expected)
    return next((f"'{name}' {found.text}" for name, found in findings(seen, scale).items() if found.fails), None)
