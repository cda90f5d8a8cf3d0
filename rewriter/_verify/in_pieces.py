"""A model from --stream stands in for one on whole signals: it gets them in ragged chunks, and is then finished."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from rewriter._base.chunking import Arrays, Chunker
from rewriter._base.errors import UsageError
from rewriter._base.metadata import Pair
from rewriter._base.timing import Timing
from rewriter._ir.value import Array
from rewriter._source.reference import UnavailableError


def in_pieces(
    timing: Timing, pairs: Sequence[Pair], run: Callable[[Arrays], Arrays], feed: Arrays, is_ragged: bool
) -> Arrays:
    """Any tensor but the outputs and the states is that of one of the longest calls."""
    state = {pair.input: feed[pair.input] for pair in pairs}
    first, axis = next((name, each.axis) for name, each in timing.inputs.items())
    calls: list[tuple[int, Arrays]] = []

    def call(given: Arrays, carries: bool) -> Arrays:
        results = run(state | given)
        if carries:
            state.update({pair.input: results[pair.output] for pair in pairs})
        calls.append((given[first].shape[axis] * carries, results))
        return {name: results[name] for name in timing.outputs}

    chunker, steps, pieces = Chunker(timing, call), feed[first].shape[axis], []
    cuts = [1, timing.multiple, 2 * timing.multiple + 1, (steps + 1) // 2] if is_ragged else []
    try:
        for start, stop in itertools.pairwise([0, *sorted({cut for cut in cuts if cut < steps}), steps]):
            chunk = {name: x for name, x in feed.items() if name not in state}
            for name, each in timing.inputs.items():
                chunk[name] = share_of(feed[name], each.axis, start, stop, steps)
            pieces.append(chunker.feed(chunk))
        pieces.append(chunker.finish())
    except UsageError as error:  # no stream ends at this length
        raise UnavailableError(error.message) from error
    most = max(size for size, _ in calls)
    longest = [results for size, results in calls if size == most]
    results = longest[len(longest) // 2] | {pair.output: state[pair.input] for pair in pairs}
    for name, output in timing.outputs.items():
        parts = [piece[name] for piece in pieces]
        results[name] = parts[-1] if output.axis is None else np.concatenate(parts, output.axis)
    return results


def share_of(x: Array, axis: int, start: int, stop: int, steps: int) -> Array:
    """What goes with those of so many steps. An input may have another rate."""
    return x.take(range(start * x.shape[axis] // steps, stop * x.shape[axis] // steps), axis)


def long_enough(timing: Timing, least: int = 7) -> int:
    """A length at which the signal passes through every buffer, over several calls."""
    return timing.next_end(max(least, 2 * timing.warm_up + timing.tail + 4 * timing.multiple + 3))
