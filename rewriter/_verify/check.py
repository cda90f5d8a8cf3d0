"""The check: ordinary runs at several sizes, then the edges, wherever the source accepts them."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import MismatchError, first_line
from rewriter._base.metadata import Origin, Probe
from rewriter._base.report import Comparison, TensorInfo, Verification
from rewriter._base.workers.worker import WorkerError
from rewriter._front.interface import Approximation, OpenReference, Reference, UnavailableError
from rewriter._verify import search
from rewriter._verify.approximations import measured
from rewriter._verify.candidate import Candidate, Session
from rewriter._verify.domains import Domain
from rewriter._verify.draws import Drawer, Feed, Sizes
from rewriter._verify.judge import Finding, Observation, findings
from rewriter._verify.rig import Call, Rig
from rewriter._verify.runner import Runner, running
from rewriter._verify.samples import read_samples
from rewriter._verify.verdict import Verdict, verdict

CALLS = 3
CALLS_WITH_VARIABLES = 9  # so that a counter or a ring buffer comes round
_REPORT = "Nothing was written. Report the model; --samples checks it on your own inputs, and --no-verify not at all."


@dataclass
class Check:
    open_reference: OpenReference
    model: Candidate
    origin: Origin
    domains: Mapping[str, Domain]
    step_counts: Sequence[int] = ()
    landmarks: Sequence[Probe] = ()  # every tensor that both models have, in order: to find where they part
    approximation: Approximation | None = None
    doubts: Sequence[str] = ()  # why the reference itself may be wrong

    @property
    def fed(self) -> list[TensorInfo]:
        """The inputs that the source has too, at its sizes. The others are its variables, or its constant states."""
        return [self.origin.in_source(info) for name, info in self.model.inputs.items() if name in self.origin.tensors]

    def run(self, samples_file: Path | None) -> Verification:
        may_lack = [*(pair.input for pair in self.model.pairs), *self.model.defaults]
        samples = read_samples(samples_file, self.fed, may_lack) if samples_file else []
        with running() as runner:
            try:
                self._check_lengths()
                with Rig(self.open_reference, runner, self.model, self.origin, self.origin.probes) as rig:
                    runs = _Runs(self, runner, rig)
                    verification = runs.all(samples)
                if self.doubts:
                    reason = f"the result agrees with {verification.reference}, but {'; and '.join(self.doubts)}"
                    return replace(verification, status="unavailable", reason=reason)
                if self.approximation:
                    return measured(self.approximation, verification, runs.first_feeds, runner, self.model, self.origin)
                return verification
            except UnavailableError as reason:
                Session(runner, self.model)  # it must load, at the least
                return Verification("unavailable", str(reason))

    def _check_lengths(self) -> None:
        for info in self.fed:
            sizes = zip(self.model.inputs[info.name].shape or (), info.shape or ())
            if any(isinstance(ours, int) and ours != theirs for ours, theirs in sizes):
                raise UnavailableError(
                    f"--steps changed the length of '{info.name}', which only a conversion can check"
                )

    def same_as(self, fixed: Candidate) -> None:
        """Check a model of fixed sizes against this verified one, whose sizes are free."""
        domains = {name: replace(domain, longest=1) for name, domain in self.domains.items()}
        inputs = [info for name, info in fixed.inputs.items() if name in self.origin.tensors]
        feed = Drawer(inputs, domains, fixed.state_names, fixed.defaults, None).ordinary(Sizes(5, 7, apart=False), 0)
        with running() as runner:
            try:
                feed = fixed.start(5) | feed
                expected, results = (Session(runner, model).call(feed) for model in (self.model, fixed))
            except WorkerError as error:
                raise MismatchError(f"At this step count onnxruntime fails: {first_line(error)}.", _REPORT) from error
        for name, finding in findings(Observation(name, got, expected[name]) for name, got in results.items()).items():
            if finding.fails and name not in fixed.random:
                raise MismatchError(f"At this step count, '{name}' {finding.text}.", _REPORT)


@dataclass
class _Runs:
    check: Check
    runner: Runner
    rig: Rig
    calls: int = 0
    seconds: float = limits.CALL_SECONDS  # an edge may make a loop endless, so it gets less
    agreed: dict[str, Finding] = field(default_factory=dict)  # on ordinary inputs
    unstable: list[str] = field(default_factory=list)
    random: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    first_feeds: Sequence[Feed] = ()
    infinite: set[str] = field(default_factory=set)  # the results that hold an infinity on ordinary inputs

    def __post_init__(self) -> None:
        model, lengths = self.check.model, [length for _, length in self.check.origin.lengths.values()]
        states = {pair.input for pair in model.pairs}
        self._drawer = Drawer(self.check.fed, self.check.domains, states, model.defaults, min(lengths, default=None))

    def all(self, samples: Sequence[Feed]) -> Verification:
        if samples:
            given = itertools.islice(itertools.cycle(samples), max(CALLS, len(samples)))
            feeds = [
                self._drawer.ordinary(Sizes(self.rig.rows(feed), 1, apart=False), k, feed)
                for k, feed in enumerate(given)
            ]
            with self._runtime_must_succeed("the samples"):
                self._ordinary("the samples", feeds)
        else:
            self._drawn()
        inner = {probe.label for probe in self.rig.probes}
        for label in (label for label in self.random if label not in inner):
            raise UnavailableError(f"'{label}' depends on random numbers; any other output agrees")
        for label in (label for label in self.unstable if label not in inner and label not in self.agreed):
            raise UnavailableError(f"on these inputs rounding alone changes '{label}'; give real ones with --samples")
        compared = [Comparison(label, found.error, found.tolerance) for label, found in self.agreed.items()]
        outputs = tuple(each for each in compared if each.output not in inner)
        layers = tuple(each for each in compared if each.output in inner)
        largest = max(each.error for each in outputs)
        caveats = tuple(dict.fromkeys(self.caveats))
        return Verification("passed", "", self.calls, largest, outputs, layers, caveats, self.rig.reference.name)

    def _drawn(self) -> None:
        drawer, failures = self._drawer, []

        def attempt(sizes: Sizes) -> None:
            try:
                self._at(sizes, 0, CALLS)
            except WorkerError as error:
                failures.append(error)
                if not self._may_be_too_short(error):
                    raise
                raise UnavailableError("the input is too short") from error

        with self._runtime_must_succeed("ordinary inputs"):
            try:
                first = search.accepted(drawer.first_sizes, drawer, self.check.step_counts, attempt)
            except UnavailableError:
                if failures:
                    raise failures[0] from None
                raise
        started = time.monotonic()
        for number, (sizes, count) in enumerate(self._further_sizes(first), start=1):
            with contextlib.suppress(UnavailableError), self._runtime_must_succeed(self._text(sizes)):
                try:
                    self._at(sizes, number * CALLS, count)
                except WorkerError as error:
                    if sizes.length >= first.length or not self._may_be_too_short(error):
                        raise
                    self.caveats.append("onnxruntime rejects a sequence that is shorter than a window of the model.")
        self.seconds = 5 + 5 * (time.monotonic() - started)
        base = drawer.ordinary(first, 0)
        lead = [drawer.ordinary(first, 1)] if self.check.origin.variables else []  # so that the state is not zero
        for edge in drawer.edges(first, base):
            with contextlib.suppress(UnavailableError), self._runtime_must_succeed(edge.what):
                self._edge(edge.what, [*lead, base | edge.feed], edge.scale)

    def _further_sizes(self, first: Sizes) -> Iterator[tuple[Sizes, int]]:
        """Each with its number of calls. One size changes at a time, since the graph may fix another."""
        drawer = self._drawer
        yield first, CALLS_WITH_VARIABLES if self.check.origin.variables else 1
        if drawer.has_free_batch:
            yield replace(first, batch=1), CALLS if self.check.model.pairs else 1
            yield from ((replace(first, batch=rows), 1) for rows in (2, 11))
        if drawer.has_free_length:
            shortest = () if "DFT" in self.check.model.ops else (2, 1)  # TensorFlow aborts on a transform of length 0
            for length in dict.fromkeys((first.length + 1, first.length + 3, 2 * first.length, 4, *shortest)):
                yield replace(first, length=length), 1

    def _may_be_too_short(self, error: WorkerError) -> bool:
        """TensorFlow gives an empty result for an input just shorter than a window, and onnxruntime an error."""
        is_window = any(f"running {op}" in str(error) for op in ("Conv", "FusedConv", "MaxPool", "AveragePool"))
        return is_window and self._drawer.has_free_length

    def _text(self, sizes: Sizes) -> str:
        shapes = [f"{list(x.shape)}" for x in self._drawer.ordinary(sizes, 0).values() if x.ndim]
        return f"ordinary inputs of shape {', '.join(shapes[:4])}" if shapes else "ordinary inputs"

    def _at(self, sizes: Sizes, seed: int, count: int) -> None:
        self._ordinary(self._text(sizes), [self._drawer.ordinary(sizes, seed + k) for k in range(count)])

    def _ordinary(self, what: str, feeds: Sequence[Feed]) -> None:
        chunks = [0, *self.check.step_counts] if self.check.origin.streams else []
        calls = self.rig.observe(feeds, self.seconds, chunks=chunks)
        self.first_feeds = self.first_feeds or feeds
        self.infinite |= _infinite(calls)
        result = self._judge(what, feeds, calls, chunks, 1)
        self.random += result.random
        self.unstable += result.unstable
        for label, finding in result.agreed.items():
            if label not in self.agreed or finding.error > self.agreed[label].error:
                self.agreed[label] = finding

    def _edge(self, what: str, feeds: Sequence[Feed], scale: float) -> None:
        calls = self.rig.observe(feeds, self.seconds)
        if _infinite(calls) <= self.infinite:  # what follows an overflow is anyone's guess
            result = self._judge(what, feeds, calls, [], scale)
            for label in (label for label in result.random if label in self.check.model.outputs):
                self.caveats.append(f"On some inputs '{label}' is random, and there it was not compared.")

    def _judge(self, what: str, feeds: Sequence[Feed], calls: list[Call], chunks: list[int], scale: float) -> Verdict:
        def rerun(feeds: Sequence[Feed], reference: Reference) -> list[Call]:
            return self.rig.observe(feeds, self.seconds, reference, chunks)

        result = verdict(self.rig, feeds, calls, rerun, scale)
        self.calls += len(calls)
        if result.wrong:
            inner = [probe.label for probe in self.rig.probes if probe.label in result.wrong]
            label = next((label for label in result.wrong if label not in inner), next(iter(result.wrong)))
            first = self._first_difference(feeds, scale) or next(iter(inner), None)
            where = f" The first node that differs is '{first}'." if first else ""
            raise MismatchError(f"'{label}' {result.wrong[label].text}, on {what}.{where}", _REPORT)
        return result

    def _first_difference(self, feeds: Sequence[Feed], scale: float) -> str | None:
        check = self.check
        if not check.landmarks:
            return None
        with (
            contextlib.suppress(UnavailableError, WorkerError),
            Rig(check.open_reference, self.runner, check.model, check.origin, check.landmarks) as rig,
        ):
            labels = {probe.label for probe in rig.probes}
            for call in rig.observe(feeds, self.seconds):
                for label, finding in findings(call.seen, scale).items():
                    if finding.fails and label in labels:
                        return label
        return None

    @contextlib.contextmanager
    def _runtime_must_succeed(self, what: str) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            reason = first_line(error).removeprefix("[ONNXRuntimeError] : ")
            raise MismatchError(f"onnxruntime fails on {what}, which TensorFlow accepts: {reason}.", _REPORT) from error


def _infinite(calls: Sequence[Call]) -> set[str]:
    floats = (each for call in calls for each in call.seen if each.expected.dtype.kind == "f")
    return {each.label for each in floats if not np.isfinite(each.expected).all()}
