"""ONNX skips only trailing steps. For any other mask, a row's live steps move to the front and back again."""

from __future__ import annotations

import functools

from rewriter._emit import native
from rewriter._fold.directions import lengths_of
from rewriter._fold.recurrence import live_so_far
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.value import FLOAT32, INT32, INT64, Value


class Packing:
    def __init__(self, live: Value) -> None:
        self._live, self._graph = live, live.graph
        self._steps = build.size_value(live.graph, live.dims[0])
        lengths = lengths_of(live)
        self.is_packed = lengths is not None
        self._lengths = build.take(live_so_far(live), 0, -1) if lengths is None else lengths
        at_least_one = apply(ops.Maximum, self._lengths, 1)  # runtimes disagree about empty rows
        self.sequence_lens = apply(ops.Minimum, at_least_one, self._steps) if self.is_packed else at_least_one

    def pack(self, sequence: Value) -> Value:
        return sequence if self.is_packed else self._rows(sequence, self._live_first)

    @functools.cached_property
    def _live_first(self) -> Value:
        times = build.expand_dims(build.arange(self._graph, self._live.dims[0]), 1)
        keys = build.cast(apply(ops.Where, self._live, times, times + self._steps), FLOAT32)
        count = build.cast(build.shape_value(self._graph, self._live.dims[:1]), INT64)
        results = [(dtype, self._live.dims) for dtype in (FLOAT32, INT64)]
        return build.cast(native.onnx_op(self._graph, "TopK", [keys, count], results, axis=0, largest=0)[1], INT32)

    def spread(self, packed: Value, backwards: bool) -> Value:
        """A skipped step gets the result of the last live step that ran before it."""
        so_far = live_so_far(self._live)
        if not backwards:
            return self._rows(packed, apply(ops.Maximum, so_far - 1, 0))
        before = so_far - build.cast(self._live, INT32)
        return self._rows(packed, apply(ops.Minimum, before, self._steps - 1))

    def if_any_live(self, final: Value, initial: Value) -> Value:
        has_steps = apply(ops.Less, self._graph.const(0, INT32), self._lengths)
        return apply(ops.Where, build.expand_dims(has_steps, 1), final, initial)

    def _rows(self, sequence: Value, times: Value) -> Value:
        """result[t, n] = sequence[times[t, n], n]"""
        _, batch, width = sequence.dims
        first = times * build.size_value(self._graph, batch)
        return build.gather(build.reshape(sequence, (-1, width)), first + build.arange(self._graph, batch))
