"""Feeding a model from --stream with chunks of any size. `Stream` and the check both do it so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rewriter._base.errors import UsageError
from rewriter._base.timing import OutputTiming, Timing, length_at

Arrays: TypeAlias = dict[str, NDArray[Any]]

PREFIX = "stream/"  # of the names under which `save` keeps what lies outside the model


class Chunker:
    """It keeps the steps that do not fill a multiple yet, and drops the frames that are not real.

    `call` runs the model. Its second argument says whether the state is to be carried on.
    """

    def __init__(self, timing: Timing, call: Callable[[Arrays, bool], Arrays]) -> None:
        self._timing, self._call = timing, call
        self._timed = {name: each for name, each in timing.outputs.items() if each.axis is not None}
        self._first = next(iter(timing.inputs))
        self.reset()

    def reset(self) -> None:
        self._waiting: Arrays = {}  # by input: [rows, steps, ...], from the start of each row on
        self._counts: Arrays = {}  # by input: how many of those steps each row has
        self._others: Arrays = {}  # the inputs without time, as they were last given
        self._latest: Arrays = {}  # the last call's results
        self._is_level = False  # no step waits, and every delay has passed
        self._seen = np.zeros(0, np.int64)  # the steps of each row that the model has had

    def reset_rows(self, rows: NDArray[Any]) -> None:
        """The model's state must have been reset in these rows."""
        if not len(self._seen):
            return
        self._is_level = False
        for counts in (self._seen, *self._counts.values()):
            counts[rows] = 0
        fresh = self._before_any_step(self._waiting, self._others)
        for name, each in self._timing.outputs.items():
            if each.axis is None and each.rows is not None:
                self._latest[name][rows] = fresh[name][rows]

    def feed(self, given: Arrays) -> Arrays:
        if self._is_level and self._is_one_multiple(given):  # the usual call, for which the rest would be too slow
            results = self._call(given, True)
            self._keep(results)
            self._others = self._without_time(given)
            self._seen += self._timing.multiple
            return results
        chunks = {name: self._by_row(name, given[name]) for name in self._timing.inputs}
        rows = len(self._seen) or len(chunks[self._first])
        waiting, counts = {}, {}
        for name, chunk in chunks.items():
            if len(chunk) != rows:
                raise UsageError(f"The batch size changed from {rows} to {len(chunk)}.", "Call reset() first.")
            waiting[name], counts[name] = self._appended(name, chunk)
        others = self._without_time(given)
        multiples = min(int(counts[name].min()) // each.multiple for name, each in self._timing.inputs.items())
        seen = self._seen if len(self._seen) else np.zeros(rows, np.int64)
        results = self._run(waiting, others, multiples, seen, None)
        for name, each in self._timing.inputs.items():  # only now, since the model may have rejected the chunk
            self._waiting[name] = waiting[name][:, multiples * each.multiple :].copy()
            self._counts[name] = counts[name] - multiples * each.multiple
        self._others, self._seen = others, seen + multiples * self._timing.multiple
        passed = int(self._seen.min()) // self._timing.multiple
        is_late = any(passed * each.frames < each.delay for each in self._timed.values())
        self._is_level = not is_late and not any(counts.any() for counts in self._counts.values())
        return results

    def _without_time(self, given: Arrays) -> Arrays:
        """They are fed again at the end, by when the caller may have changed its arrays."""
        return {name: x.copy() for name, x in given.items() if name not in self._timing.inputs}

    def _is_one_multiple(self, given: Arrays) -> bool:
        for name, each in self._timing.inputs.items():
            shape = given[name].shape
            if shape[each.axis] != each.multiple or (each.rows is not None and shape[each.rows] != len(self._seen)):
                return False
        return True

    def finish(self) -> Arrays:
        timing = self._timing
        if not len(self._seen):
            raise UsageError("No signal has begun.", "Feed a chunk first.")
        lengths = self._seen + self._counts[self._first]
        self._check_end(lengths)
        multiples = -(-(int(self._counts[self._first].max()) + timing.tail) // timing.multiple)
        padded = {}
        for name, steps in self._waiting.items():
            padded[name] = _zeros(steps, multiples * timing.inputs[name].multiple)
            for row, count in enumerate(self._counts[name]):
                padded[name][row, :count] = steps[row, :count]
        told = {timing.length_state: lengths} if timing.length_state else {}
        return self._run(padded, self._others | told, multiples, self._seen, lengths)

    def _check_end(self, lengths: NDArray[Any]) -> None:
        timing = self._timing
        for length in map(int, lengths[lengths > 0]):
            if more := timing.next_end(length) - length:
                raise UsageError(
                    f"No stream can give the source's result for a signal of length {length}.",
                    f"Feed {more} more steps, and finish then.",
                )
        for name, each in timing.inputs.items():
            own_span, first_span = self._counts[name] * timing.multiple, self._counts[self._first] * each.multiple
            if (own_span != first_span).any():
                raise UsageError(f"'{name}' and '{self._first}' differ in length.", "Feed the rest of the shorter one.")

    def _axes(self, name: str) -> tuple[int, int]:
        """Of its rows and its steps. An input without rows gets a last axis for them."""
        each = self._timing.inputs[name]
        return -1 if each.rows is None else each.rows, each.axis

    def _by_row(self, name: str, chunk: NDArray[Any]) -> NDArray[Any]:
        has_rows = self._timing.inputs[name].rows is not None
        return np.moveaxis(chunk if has_rows else chunk[..., None], self._axes(name), (0, 1))

    def _as_fed(self, name: str, steps: NDArray[Any]) -> NDArray[Any]:
        chunk = np.moveaxis(steps, (0, 1), self._axes(name))
        return np.ascontiguousarray(chunk[..., 0] if self._timing.inputs[name].rows is None else chunk)

    def _appended(self, name: str, chunk: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """A row that was reset has fewer steps waiting than the others."""
        counts, more = self._counts.get(name, np.zeros(len(chunk), np.int64)), chunk.shape[1]
        if not counts.any():
            return chunk, counts + more
        steps = _zeros(chunk, int(counts.max()) + more)
        for row, count in enumerate(counts):
            steps[row, : count + more] = np.concatenate([self._waiting[name][row, :count], chunk[row]])
        return steps, counts + more

    def _run(
        self, steps: Arrays, others: Arrays, multiples: int, seen: NDArray[Any], lengths: NDArray[Any] | None
    ) -> Arrays:
        timing, calls = self._timing, []
        if not multiples:
            self._latest = self._latest or self._before_any_step(steps, others)
            return self._without_frames(self._latest)
        size = 1 if timing.is_static else multiples
        for first in range(0, multiples, size):
            feed = dict(others)
            for name, fed in timing.inputs.items():
                feed[name] = self._as_fed(name, steps[name][:, first * fed.multiple : (first + size) * fed.multiple])
            calls.append(self._call(feed, True))
        results = dict(calls[-1])
        self._keep(results)
        for name, each in self._timed.items():
            frames = results[name] if len(calls) == 1 else np.concatenate([call[name] for call in calls], each.axis)
            results[name] = _real_frames(frames, each, seen // timing.multiple * each.frames - each.delay, lengths)
        return results

    def _before_any_step(self, steps: Arrays, others: Arrays) -> Arrays:
        """The results of a signal of no length."""
        timing, feed = self._timing, dict(others)
        for name, each in timing.inputs.items():
            feed[name] = self._as_fed(name, _zeros(steps[name], each.multiple))
        if timing.length_state:
            feed[timing.length_state] = np.zeros(len(steps[self._first]), np.int64)
        return self._without_frames(self._call(feed, False))

    def _keep(self, results: Arrays) -> None:
        """The caller may change what it gets. Of frames, only the shape is needed."""
        self._latest = {name: x if name in self._timed else x.copy() for name, x in results.items()}

    def _without_frames(self, results: Arrays) -> Arrays:
        timed = self._timed
        return {name: x.take([], timed[name].axis) if name in timed else x.copy() for name, x in results.items()}

    def save(self) -> Arrays:
        saved = {f"{PREFIX}seen/": self._seen.copy()} if len(self._seen) else {}
        for part, arrays in self._parts().items():
            saved |= {f"{PREFIX}{part}/{name}": x.copy() for name, x in arrays.items()}
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.reset()
        self._seen = np.array(saved.get(f"{PREFIX}seen/", ()), np.int64)
        for part, arrays in self._parts().items():
            start = f"{PREFIX}{part}/"
            arrays.update({key.removeprefix(start): np.array(saved[key]) for key in saved if key.startswith(start)})

    def _parts(self) -> dict[str, Arrays]:
        return {"waiting": self._waiting, "counts": self._counts, "others": self._others, "latest": self._latest}


def _zeros(like: NDArray[Any], steps: int) -> NDArray[Any]:
    return np.full((len(like), steps, *like.shape[2:]), "" if like.dtype == object else 0, like.dtype)


def _real_frames(
    frames: NDArray[Any], each: OutputTiming, firsts: NDArray[Any], lengths: NDArray[Any] | None
) -> NDArray[Any]:
    """`firsts` numbers each row's first frame. Where only some rows have a real frame, the others get zeros."""
    assert each.axis is not None
    if lengths is None and firsts.min() >= 0:
        return frames
    numbers = firsts[:, None] + np.arange(frames.shape[each.axis])
    is_real = numbers >= 0
    if lengths is not None:
        is_real &= numbers < length_at(each.length, lengths)[:, None]
    if each.rows is not None:
        frames = frames.copy()
        np.moveaxis(frames, (each.rows, each.axis), (0, 1))[~is_real] = 0
    return frames.compress(is_real.any(0), each.axis)
