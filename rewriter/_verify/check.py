"""Calling both models in the same way, several times in a row and at two batch sizes."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from rewriter._errors import MismatchError
from rewriter._ir.value import Array
from rewriter._load.model import Model
from rewriter._metadata import Origin
from rewriter._report import TensorInfo, Verification
from rewriter._tensorflow import quiet
from rewriter._verify.candidate import Candidate
from rewriter._verify.judge import Observation, judge
from rewriter._verify.reference import Reference, UnavailableError
from rewriter._verify.samples import Domain, draw, read_samples

Feed: TypeAlias = dict[str, Array]

CALLS = 3
_SIZES = ((5, 7), (1, 4))  # the batch size, and the size of any other free axis


@dataclass
class Check:
    model: Model
    candidate: Candidate
    origin: Origin
    domains: Mapping[str, Domain]
    step_counts: Sequence[int] = ()  # an input may hold all steps along its first axis

    def run(self, samples_file: Path | None) -> Verification:
        states = [pair.input for pair in self.candidate.pairs]
        samples = read_samples(samples_file, [*map(self.origin.in_source, self._fed)], states) if samples_file else []
        self.candidate.load()
        try:
            for info in self._fed:
                sizes = zip(info.shape or (), self.origin.in_source(info).shape or ())
                if any(isinstance(ours, int) and ours != theirs for ours, theirs in sizes):
                    raise UnavailableError(
                        f"--steps changed the length of '{info.name}', which only a conversion can check"
                    )
            with quiet:
                with contextlib.closing(self._reference()) as reference:
                    runs, observations = self._observe_all(reference, samples)
                comparisons = judge(observations, lambda: self._observe_jittered(runs), self.candidate.random)
        except UnavailableError as reason:
            return Verification("unavailable", str(reason))
        largest = max(comparison.error for comparison in comparisons)
        return Verification("passed", "", sum(map(len, runs)), largest, tuple(comparisons))

    def same_as(self, fixed: Candidate) -> None:
        """Check a model of fixed sizes against this verified one, whose sizes are free."""
        fixed.load()
        origin = replace(self.origin, lengths={})
        domains = {name: replace(domain, longest=1) for name, domain in self.domains.items()}
        feed = replace(self, candidate=fixed, origin=origin, domains=domains)._drawn(0, 5, 7, 1, False, {})
        feed = fixed.start(self._rows(feed)) | feed
        expected = self.candidate.call(feed)
        seen = [Observation(name, got, expected[name]) for name, got in fixed.call(feed).items()]
        judge([each for each in seen if each.label not in fixed.random], lambda: seen, ())

    @property
    def _fed(self) -> list[TensorInfo]:
        """The inputs that TensorFlow has too. The others are its variables, or its constant states."""
        return [info for info in self.candidate.inputs.values() if info.name in self.origin.tensors]

    def _reference(self, jitter: bool = False) -> Reference:
        tensors, candidate = self.origin.tensors, self.candidate
        fed = {tensors[info.name]: np.dtype(info.dtype) for info in self._fed}
        fed |= {tensor: np.dtype(pin["dtype"]) for tensor, pin in self.origin.pinned.items()}
        outputs = [tensors[name] for name in candidate.outputs if name in tensors]
        finals = [tensor for pairs in self.origin.finals.values() for pair in pairs for tensor in pair]
        reference = Reference(self.model, fed, [*outputs, *finals], jitter)
        for tensor in set(outputs) - set(reference.fetchable):
            raise UnavailableError(f"TensorFlow cannot fetch '{tensor}', which lies inside a function")
        return reference

    def _observe_all(self, reference: Reference, samples: Sequence[Feed]) -> tuple[list[list[Feed]], list[Observation]]:
        """TensorFlow may reject some sizes, or give nothing but NaN for negative inputs. Then others are tried."""
        runs, observations, reasons = [], [], []
        for attempts in self._plans(samples):
            for feeds in attempts:
                try:
                    observations += self._observe(reference, feeds)
                except UnavailableError as reason:
                    reasons.append(reason)
                else:
                    runs.append(feeds)
                    break
        if not runs:
            raise UnavailableError(f"{reasons[0]}" + ("" if samples else "; real inputs from --samples may help"))
        return runs, observations

    def _observe_jittered(self, runs: Sequence[Sequence[Feed]]) -> list[Observation]:
        with contextlib.closing(self._reference(jitter=True)) as reference:
            return [seen for feeds in runs for seen in self._observe(reference, feeds)]

    def _plans(self, samples: Sequence[Feed]) -> Iterator[Iterator[list[Feed]]]:
        if samples:
            calls = itertools.islice(itertools.cycle(samples), max(CALLS, len(samples)))
            yield iter([[self._drawn(k, self._rows(feed), 1, 1, False, feed) for k, feed in enumerate(calls)]])
            return
        for plan, (batch, other) in enumerate(_SIZES):
            numbers = range(plan * CALLS, (plan + 1) * CALLS)
            choices = itertools.product((1, *self.step_counts), (False, True))
            yield ([self._drawn(k, batch, other, *choice, {}) for k in numbers] for choice in choices)

    def _rows(self, feed: Feed) -> int:
        sizes = [
            (size, n) for name in feed for size, n in zip(self.candidate.inputs[name].shape or (), feed[name].shape)
        ]
        return next((n for size, n in sizes if size == "batch"), next((n for size, n in sizes if size != n), 1))

    def _drawn(self, call: int, batch: int, other: int, stretch: int, positive: bool, given: Feed) -> Feed:
        random, feed = np.random.default_rng(call), dict(given)
        states = {pair.input for pair in self.candidate.pairs}
        steps = min((length for _, length in self.origin.lengths.values()), default=other)
        for info in (self.origin.in_source(info) for info in self._fed if info.name not in given):
            if info.shape is None or info.dtype in (None, "object"):
                raise UnavailableError(f"no input can be made up for '{info.name}'; give one with --samples")
            free = [axis for axis, size in enumerate(info.shape) if not isinstance(size, int)]
            rows = next((axis for axis in free if not str(info.shape[axis]).startswith("time")), None)
            shape = [size if isinstance(size, int) else other for size in info.shape]
            if rows is not None:
                shape[rows] = batch * (1 if info.name in states else stretch)
            feed[info.name] = draw(
                random, info.dtype, shape, self.domains.get(info.name, Domain()), call, steps, positive
            )
        for name in (name for name, domain in self.domains.items() if domain.is_batch_size and name not in given):
            widest = max(feed, key=lambda other: feed[other].ndim)
            is_free = "batch" in (self.candidate.inputs[widest].shape or ())
            feed[name] = np.array(batch if is_free else len(np.atleast_1d(feed[widest])), feed[name].dtype)
        return feed

    def _observe(self, reference: Reference, feeds: Sequence[Feed]) -> list[Observation]:
        origin, candidate = self.origin, self.candidate
        pinned = {tensor: np.array(pin["value"], pin["dtype"]) for tensor, pin in origin.pinned.items()}
        outputs = {name: origin.tensors[name] for name in candidate.outputs if name in origin.tensors}
        finals = {
            name: [pair for pair in pairs if set(pair) <= set(reference.fetchable)]
            for name, pairs in origin.finals.items()
        }
        fetches = [*outputs.values(), *(final for pairs in finals.values() for _, final in pairs)]
        reference.reset()
        start = candidate.start(self._rows(feeds[0]))
        state, seen = start, []
        for feed in feeds:
            given = {origin.tensors[name]: value for name, value in feed.items()} | pinned
            expected = reference.call(fetches, given)
            if any(np.isnan(array).any() for array in expected.values() if array.dtype.kind == "f"):
                raise UnavailableError("TensorFlow's results hold NaN")
            inputs = state | {name: start[name] for name in origin.exposed} | feed
            results = candidate.call(inputs)
            state = candidate.next_state(results)
            seen += [Observation(name, results[name], np.asarray(expected[tensor])) for name, tensor in outputs.items()]
            for pair in candidate.pairs:
                got = state[pair.input]
                if pair.input in origin.variables:
                    if (stored := reference.variable(origin.variables[pair.input])) is None:
                        raise MismatchError(f"TensorFlow has no state like '{pair.input}'.", "Check the source model.")
                    seen.append(Observation(pair.output, got, np.asarray(stored)))
                for initial, final in finals.get(pair.input, ()):  # fed back, it must unpack to the final state
                    unpacked = reference.call([initial], given | {origin.tensors[pair.input]: got}, update=False)
                    seen.append(Observation(pair.output, unpacked[initial], expected[final]))
            if origin.streams:
                seen += self._in_chunks(inputs, results | {name: expected[tensor] for name, tensor in outputs.items()})
        return seen

    def _in_chunks(self, inputs: Feed, whole: Feed) -> list[Observation]:
        candidate = self.candidate

        def time_axis(info: TensorInfo) -> int | None:
            return next((axis for axis, size in enumerate(info.shape or ()) if str(size).startswith("time")), None)

        timed = {name: axis for name, info in candidate.inputs.items() if (axis := time_axis(info)) is not None}
        steps = min((inputs[name].shape[axis] for name, axis in timed.items()), default=1)
        steps = min([steps, *self.step_counts])
        edges = sorted({0, 1, (steps + 1) // 2, steps})
        state: Feed = {}
        pieces = []
        for first, last in itertools.pairwise(edges):
            chunk = {}
            for name, axis in timed.items():
                length = inputs[name].shape[axis]
                chunk[name] = inputs[name].take(range(first * length // steps, last * length // steps), axis)
            pieces.append(candidate.call(inputs | state | chunk))
            state = candidate.next_state(pieces[-1])
        seen = []
        for name, info in candidate.outputs.items():
            parts = [piece[name] for piece in pieces]
            if parts[-1].shape == whole[name].shape and time_axis(info) is None:
                seen.append(Observation(f"{name} in chunks", parts[-1], whole[name]))
            elif time_axis(info) is not None:
                seen.append(Observation(f"{name} in chunks", np.concatenate(parts, time_axis(info)), whole[name]))
        return seen
