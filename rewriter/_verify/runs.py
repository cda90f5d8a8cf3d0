"""The runs of one check: ordinary inputs at several sizes, the model's own range, then the edges."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import MismatchError, first_line
from rewriter._base.report import Comparison, Verification
from rewriter._base.workers.worker import WorkerError
from rewriter._source.reference import Reference, UnavailableError
from rewriter._verify import power, tables, valid_inputs
from rewriter._verify.draws import Drawer, Feed, Sizes, Style
from rewriter._verify.in_pieces import long_enough
from rewriter._verify.judge import Finding, findings
from rewriter._verify.levels import Levels
from rewriter._verify.rig import Call, Rig
from rewriter._verify.runner import Runner
from rewriter._verify.structure import pools
from rewriter._verify.subject import Subject
from rewriter._verify.verdict import Verdict, verdict

CALLS = 3
CALLS_WITH_VARIABLES = 9  # so that a counter or a ring buffer comes round
REPORT = "Nothing was written. Report the model."
_OR_SAMPLES = f"{REPORT} If it never gets such inputs, --samples checks it on real ones."
_SCALES = (30, 1 / 30, 1e3, 1e-3, 3e4)  # for inputs whose range cannot be worked out
_TOO_SHORT = "On a sequence that is shorter than a window of the model, onnxruntime fails or gives another result."


class Runs(contextlib.ExitStack):
    def __init__(self, subject: Subject, runner: Runner) -> None:
        super().__init__()
        self._subject, self._runner = subject, runner
        model, origin = subject.model, subject.origin
        states, lengths = {pair.input for pair in model.pairs}, [length for _, length in origin.lengths.values()]
        scalars = {name: x for name, x in model.defaults.items() if not x.ndim}
        self._drawer = Drawer(subject.fed, subject.domains, states, scalars, min(lengths, default=None))
        self._free = [info.name for info in subject.fed if self._drawer.takes_any_number(info)]
        self._levels = Levels(model, self._free)
        self._pools = pools(model.nodes) if self._drawer.has_free_length and not model.timing else []
        stored = [name for table in subject.tables for name in tables.rivals(model, table)]
        others = [*power.needs(model), *self._levels.needs, *stored, *(pool.operand for pool in self._pools)]
        self.rig = self.enter_context(Rig(subject.open_reference, runner, model, origin, origin.probes, others))
        self.calls = 0
        self._hint = REPORT
        self.seconds: float = limits.CALL_SECONDS  # an edge may make a loop endless, so it gets less
        self.agreed: dict[str, Finding] = {}  # on ordinary inputs
        self.unstable: list[str] = []
        self.random: dict[str, Feed] = {}  # by output: inputs on which it is
        self.caveats: list[str] = []
        self.alive: list[Sequence[Feed]] = []  # the runs on which a layer's fault has shown, or else the first
        self._compared: list[Feed] = []  # the inputs of each call that was judged at the ordinary tolerance
        self._runs: dict[int, Sequence[Feed]] = {}  # by the id of such inputs: the ordinary run that had them
        self._infinite: set[str] = set()  # the results that hold an infinity on ordinary inputs
        self._sizes: Sizes | None = None  # the first that the source accepts

    def compare(self, samples: Sequence[Feed]) -> None:
        if samples:
            feeds = []
            for k in range(max(CALLS, len(samples))):
                given = samples[k % len(samples)]
                feeds.append(self._drawer.ordinary(Sizes(self._subject.model.rows(given), 1, apart=False), k, given))
            with self._runtime_must_succeed("the samples"):
                self._ordinary("the samples", feeds)
        else:
            self._drawn()
        self._compare_tables()

    def verification(self) -> Verification:
        """Raises `UnavailableError` if the runs that agreed prove too little."""
        inner = {probe.label for probe in self.rig.probes}
        if left := self._undecided():
            raise UnavailableError(f"on these inputs rounding alone changes '{left[0]}'; give real ones with --samples")
        self._prove_power()
        compared = [Comparison(label, found.error, found.tolerance) for label, found in self.agreed.items()]
        outputs = tuple(each for each in compared if each.output not in inner)
        layers = tuple(each for each in compared if each.output in inner)
        largest = max(each.error for each in outputs)
        caveats = tuple(dict.fromkeys(self.caveats))
        return Verification("passed", "", self.calls, largest, outputs, layers, caveats, self.rig.reference.name)

    def _undecided(self) -> list[str]:
        inner = {probe.label for probe in self.rig.probes}
        return [label for label in self.unstable if label not in inner and label not in self.agreed]

    def _compare_tables(self) -> None:
        model = self._subject.model
        for table in self._subject.tables:
            names = tables.rivals(model, table)
            rows = tables.wrong_rows(model, table, self.rig.inside.call(self._compared[0], names) if names else {})
            if rows:
                count = f"{len(rows):,} of its {len(table.rows):,} rows"
                raise MismatchError(f"The table at '{table.node}' differs in {count}, first in row {rows[0]}.", REPORT)
            if rows is None:
                self.caveats.append(f"The table at '{table.node}' has another form, so only some rows were compared.")

    def _prove_power(self) -> None:
        model = self._subject.model
        if not model.layers:
            return
        tensors = {probe.label: probe.onnx for probe in self.rig.probes} | {name: name for name in model.outputs}

        def compared() -> dict[str, Finding]:
            return {tensors[label]: finding for label, finding in self.agreed.items() if label in tensors}

        proof = power.Power(model, self.rig.inside, self._subject.origin.exposed)
        proof.try_on(self._compared, compared())
        for scale in _SCALES:
            if self._sizes and proof.unproved():
                count = len(self._compared)
                self._scaled(self._sizes, scale)
                proof.try_on(self._compared[count:], compared())
        alive = {id(run): run for feed in proof.telling if (run := self._runs.get(id(feed)))}
        self.alive = list(alive.values()) or self.alive
        if unproved := proof.unproved():
            node = unproved[0].node
            name, inputs = node.name or node.output[0], "any drawn inputs" if self._sizes else "the samples"
            raise UnavailableError(
                f"a fault in the layer '{name}' ({node.op_type}) would not have shown on {inputs}; "
                "give inputs of the model's own range with --samples"
            )

    def _drawn(self) -> None:
        drawer, failures, timing = self._drawer, [], self._subject.model.timing
        first = drawer.first_sizes
        if timing:
            first = replace(first, length=long_enough(timing, first.length), apart=False)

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
                first = self._sizes = valid_inputs.accepted(first, drawer, self._subject.step_counts, attempt)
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
                    self.caveats.append(_TOO_SHORT)
        self._hint = _OR_SAMPLES  # it agrees on ordinary inputs
        self.seconds = 5 + 5 * (time.monotonic() - started)
        self._at_the_models_level(first)
        for style in Style:  # past a cast's range, say, the source determines nothing
            if self._undecided() and style is not first.style:
                with contextlib.suppress(UnavailableError), self._runtime_must_succeed("small inputs"):
                    self._at(replace(first, style=style), 0, CALLS)
        base = drawer.ordinary(first, 0)
        lead = [drawer.ordinary(first, 1)] if self._subject.origin.variables else []  # so that the state is not zero
        for edge in itertools.chain(drawer.edges(first, base), drawer.sweeps(base)):
            with contextlib.suppress(UnavailableError), self._runtime_must_succeed(edge.what):
                self._edge(edge.what, [*lead, base | edge.feed], edge.scale)

    def _at_the_models_level(self, sizes: Sizes) -> None:
        drawn, what = self._compared[0], "inputs of the range that the model's first ops and weights suit"
        base = self._drawer.ordinary(sizes, 0)
        for found in self._levels.feeds(drawn, functools.partial(self.rig.inside.call, drawn)):
            with contextlib.suppress(UnavailableError), self._runtime_must_succeed(what):
                self._ordinary(what, [base | found] * (CALLS if self._subject.model.pairs else 1))

    def _scaled(self, sizes: Sizes, scale: float) -> None:
        what, feeds = f"inputs times {scale:g}", [self._drawer.ordinary(sizes, k) for k in range(CALLS)]
        for feed in feeds:
            feed |= {name: np.asarray(feed[name] * scale) for name in self._free if feed[name].dtype.kind == "f"}
        with contextlib.suppress(UnavailableError), self._runtime_must_succeed(what):
            self._ordinary(what, feeds)

    def _further_sizes(self, first: Sizes) -> Iterator[tuple[Sizes, int]]:
        """Each with its number of calls. One size changes at a time, since the graph may fix another."""
        drawer = self._drawer
        yield first, CALLS_WITH_VARIABLES if self._subject.origin.variables else 1
        if drawer.has_free_batch:
            yield replace(first, batch=1), CALLS if self._subject.model.pairs else 1
            yield from ((replace(first, batch=rows), 1) for rows in (2, 11))
        if drawer.has_free_length:
            # TensorFlow aborts on a transform of length 0.
            shortest = () if "DFT" in self._subject.model.ops else (2, 1)
            for length in dict.fromkeys((first.length + 1, first.length + 3, 2 * first.length, 4, *shortest)):
                yield replace(first, length=length), 1

    def _may_be_too_short(self, error: WorkerError) -> bool:
        """TensorFlow gives an empty result for an input just shorter than a window, and onnxruntime an error."""
        is_window = any(f"running {op}" in str(error) for op in ("Conv", "FusedConv", "MaxPool", "AveragePool"))
        return is_window and self._drawer.has_free_length

    def _misses_a_window(self, inputs: Feed) -> bool:
        """Where the source has no frame to pool, onnxruntime may make one."""
        if not self._pools:
            return False
        start = self._subject.model.start(self._subject.model.rows(inputs))
        try:
            operands = self.rig.inside.call(start | inputs, [pool.operand for pool in self._pools])
        except WorkerError:  # which counts only if the source takes this input
            return False
        return any(np.less(operands[pool.operand].shape[2:], pool.least).any() for pool in self._pools)

    def _text(self, sizes: Sizes) -> str:
        shapes = [f"{list(x.shape)}" for x in self._drawer.ordinary(sizes, 0).values() if x.ndim]
        return f"ordinary inputs of shape {', '.join(shapes[:4])}" if shapes else "ordinary inputs"

    def _at(self, sizes: Sizes, seed: int, count: int) -> None:
        self._ordinary(self._text(sizes), [self._drawer.ordinary(sizes, seed + k) for k in range(count)])

    def _ordinary(self, what: str, feeds: Sequence[Feed]) -> None:
        chunks = [0, *self._subject.step_counts] if self._subject.origin.streams else []
        if self._misses_a_window(feeds[0]):
            self.caveats.append(_TOO_SHORT)
            raise UnavailableError("the input is too short")
        calls = self.rig.observe(feeds, self.seconds, chunks=chunks)
        self._runs |= {id(call.inputs): feeds for call in calls}
        self.alive = self.alive or [feeds]
        self._infinite |= _infinite(calls)
        result = self._judge(what, feeds, calls, chunks, 1)
        self.unstable += result.unstable
        for label, finding in result.agreed.items():
            if label not in self.agreed or finding.error > self.agreed[label].error:
                self.agreed[label] = finding

    def _edge(self, what: str, feeds: Sequence[Feed], scale: float) -> None:
        calls = self.rig.observe(feeds, self.seconds)
        if _infinite(calls) <= self._infinite:  # what follows an overflow is anyone's guess
            self._judge(what, feeds, calls, [], scale)

    def _judge(self, what: str, feeds: Sequence[Feed], calls: list[Call], chunks: list[int], scale: float) -> Verdict:
        def rerun(feeds: Sequence[Feed], reference: Reference) -> list[Call]:
            return self.rig.observe(feeds, self.seconds, reference, chunks)

        result = verdict(self.rig, feeds, calls, rerun, scale)
        self.calls += len(calls)
        if self._subject.origin.weights:  # they are rounded, so only a shape can be wrong
            for label, finding in list(result.wrong.items()):
                if not finding.misfit:
                    result.agreed[label] = result.wrong.pop(label)
        if result.wrong:
            inner = [probe.label for probe in self.rig.probes if probe.label in result.wrong]
            label = next((label for label in result.wrong if label not in inner), next(iter(result.wrong)))
            first = self._first_difference(feeds, scale) or next(iter(inner), None)
            where = f" The first node that differs is '{first}'." if first else ""
            raise MismatchError(f"'{label}' {result.wrong[label].text}, on {what}.{where}", self._hint)
        self.random |= {label: feeds[-1] for label in result.random if label in self._subject.model.outputs}
        self._compared += [call.inputs for call in calls if scale == 1]
        return result

    def _first_difference(self, feeds: Sequence[Feed], scale: float) -> str | None:
        subject = self._subject
        if not subject.landmarks:
            return None
        with (
            contextlib.suppress(UnavailableError, WorkerError),
            Rig(subject.open_reference, self._runner, subject.model, subject.origin, subject.landmarks) as rig,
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
            raise MismatchError(
                f"onnxruntime fails on {what}, which the source accepts: {reason}.", self._hint
            ) from error


def _infinite(calls: Sequence[Call]) -> set[str]:
    floats = (each for call in calls for each in call.seen if each.expected.dtype.kind == "f")
    return {each.label for each in floats if not np.isfinite(each.expected).all()}
