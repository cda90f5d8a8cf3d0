"""Greedy CTC and the end of a beam search, as formulas of defined ops."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, loop, ops
from rewriter._ir.build import apply
from rewriter._ir.value import INT32, INT64, Value
from rewriter._source.graph import Node

GATHER_TREE = ("GatherTree", "Addons>GatherTree")


@translates("CTCGreedyDecoder")
def _greedy(node: Node, logits: Value, lengths: Value) -> list[Value]:
    """A sparse tensor's indices, values and shape, and each row's score."""
    graph, logits = logits.graph, build.transpose(build.with_rank(logits, 3), (1, 0, 2))
    batch, steps, classes = logits.dims
    blank = graph.const(node.attrs.get("blank_index", -1), INT32)
    blank = build.size_value(graph, classes) + blank if blank.scalar < 0 else blank
    best = apply(ops.ArgMax, logits, axis=2, dtype=INT64)
    is_live = apply(ops.Less, build.arange(graph, steps), build.expand_dims(build.with_rank(lengths, 1), 1))
    is_kept = apply(ops.LogicalAnd, is_live, apply(ops.NotEqual, best, build.cast(blank, INT64)))
    if node.attrs.get("merge_repeated"):
        shifted = apply(ops.PadV2, best, graph.const([[0, 0], [1, 0]], INT32), graph.const(-1, INT64))
        before = build.narrow(shifted, 1, 0, -1)
        is_kept = apply(ops.LogicalAnd, is_kept, apply(ops.NotEqual, best, before))
    counts, places = build.cast(is_kept, INT64), apply(ops.Coordinates, is_kept)
    columns = apply(ops.GatherNd, apply(ops.Cumsum, counts, graph.const(1, INT32), exclusive=True), places)
    widest = build.reduce(ops.Max, build.reduce(ops.Sum, counts, [1]), [0])
    scores = apply(ops.Where, is_live, build.reduce(ops.Max, logits, [2]), 0)
    indices, labels = build.stack([build.take(places, 1, 0), columns], 1), apply(ops.GatherNd, best, places)
    dense_shape = build.stack([build.cast(build.size_value(graph, batch), INT64), widest])
    return [indices, labels, dense_shape, -build.reduce(ops.Sum, scores, [1], keep_dims=True)]


@translates(*GATHER_TREE)
def _gather_tree(node: Node, ids: Value, parents: Value, lengths: Value, end: Value) -> Value:
    """Each beam is followed back from its last step. All after its first `end` is `end` too."""
    graph, ids, parents = ids.graph, build.with_rank(ids, 3), build.with_rank(parents, 3)
    steps, batch, beams = ids.dims
    count, lengths = build.size_value(graph, steps), build.expand_dims(build.with_rank(lengths, 1), 1)

    def step(iteration: Value, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        time = count - 1 - iteration
        is_live, [beam] = apply(ops.Less, time, lengths), states
        picks = build.expand_dims(beam, 2)
        token, parent = (apply(ops.GatherNd, build.gather(x, time), picks, batch_dims=1) for x in (ids, parents))
        return [apply(ops.Where, is_live, parent, beam)], [apply(ops.Where, is_live, token, end)]

    start = build.broadcast_to(build.cast(build.arange(graph, beams), parents.dtype), (batch, beams))
    tokens = build.reverse(loop.scan(step, count, [start])[1], 0)
    ends = apply(ops.Cumsum, build.cast(apply(ops.Equal, tokens, end), INT32), 0)
    return apply(ops.Where, apply(ops.Equal, ends, 0), tokens, end)
