"""Free sizes share a name exactly where the graph ties them."""

import numpy as np
import pytest

import rewriter
from rewriter.runtime import Stream
from support import (
    Lstm,
    Rnn,
    assert_agrees,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_tensorflow,
    tf,
    unroll,
)


def shapes(report):
    return {info.name: info.shape for info in (*report.inputs, *report.outputs)}


def test_unrelated_axes_are_named_apart(convert):
    with graph() as made:
        output(tf.matmul(placeholder("queries", None, 3), placeholder("keys", None, 3), transpose_b=True))
    report = convert(made)
    found = shapes(report)
    assert {found["queries:0"][0], found["keys:0"][0]} == {"batch", "batch2"}
    assert found["y:0"] == (found["queries:0"][0], found["keys:0"][0])
    assert_agrees(report, made, {"queries:0": normal(2, 3), "keys:0": normal(5, 3)})


TIES = {
    "concat": lambda a, b: tf.concat([a, b], 1),
    "stack": lambda a, b: tf.stack([a, b], 1),
    "sum": lambda a, b: a + b,
    "contraction": lambda a, b: tf.matmul(a, b, transpose_a=True),
}


@pytest.mark.parametrize("tie", TIES)
def test_tied_axes_share_a_name(convert, tie):
    with graph() as made:
        output(TIES[tie](placeholder("a", None, 3), placeholder("b", None, 3)))
    assert [info.shape for info in convert(made).inputs] == [("batch", 3)] * 2


def test_joined_rows_take_the_name_of_neither_part(convert):
    with graph() as made:
        output(tf.concat([placeholder("a", None, 3), placeholder("b", None, 3)], 0))
    report = convert(made)
    assert len({shape[0] for shape in shapes(report).values()}) == 3
    assert_agrees(report, made, {"a:0": normal(2, 3), "b:0": normal(5, 3)})


def test_two_sequences_share_their_rows_but_not_their_lengths(convert):
    with graph() as made:
        states = loop(Lstm(), placeholder("source", None, None, 3))[1]
        output(loop(Lstm(), placeholder("target", None, None, 3), states)[0])
    report = convert(made)
    source, target, y = (shapes(report)[name] for name in ("source:0", "target:0", "y:0"))
    assert source[0] == target[0] == y[0] == "batch"
    assert source[1] != target[1] == y[1]
    assert_agrees(report, made, {"source:0": normal(2, 3, 3), "target:0": normal(2, 5, 3)})


@pytest.fixture
def two_streams(convert):
    with graph() as made:
        for name in "ab":
            start = placeholder(f"h_{name}", None, 4)
            output(unroll(Rnn(), placeholder(name, None, 3, 3), [start])[1][0], f"y_{name}")
    report = convert(made)
    assert {shapes(report)[pair.input][0] for pair in report.states} == {"batch", "batch2"}
    return made, Stream(report.target)


@pytest.mark.parametrize("rows", [(2, 2), (2, 5)])
def test_stream_starts_each_state_at_the_size_of_its_own_axis(two_streams, rows):
    made, stream = two_streams
    state = {f"h_{name}:0": np.zeros((count, 4), "f") for name, count in zip("ab", rows)}
    for _ in range(2):
        feed = {f"{name}:0": normal(count, 3, 3) for name, count in zip("ab", rows)}
        results, expected = stream(feed), run_tensorflow(made, ["y_a:0", "y_b:0"], feed | state)
        assert_close(results["y_a:0"], expected[0])
        assert_close(results["y_b:0"], expected[1])
        stream.reset([0])
        state = {name: np.concatenate([0 * h[:1], h[1:]]) for name, h in zip(state, expected)}


@pytest.mark.parametrize("changed", ["a:0", "b:0"])
def test_stream_notices_that_either_size_changed(two_streams, changed):
    _, stream = two_streams
    stream(feed := {"a:0": normal(1, 3, 3), "b:0": normal(1, 3, 3)})
    with pytest.raises(rewriter.UsageError, match="changed from 1 to 3"):
        stream(feed | {changed: normal(3, 3, 3)})
