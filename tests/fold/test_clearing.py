"""States that the graph clears where an episode begins."""

import numpy as np
import pytest

from rewriter.runtime import Stream
from support import Lstm, assert_close, graph, normal, output, placeholder, run_tensorflow, tf, unroll, weights

CLEARS = {
    "where": lambda state, begins: tf.where(begins > 0, tf.zeros_like(state), state),
    "product": lambda state, begins: state * (1 - begins),
}


def assert_handed_on(report, made, pairs, **inputs):
    assert {pair.input: pair.output for pair in report.states} == pairs
    stream, state = Stream(report.target), {name: np.zeros(made.get_tensor_by_name(name).shape, "f") for name in pairs}
    for begins in ([[0], [0]], [[1], [0]], [[0], [0]]):
        feed = {"begins:0": np.float32(begins), **{f"{name}:0": normal(*shape) for name, shape in inputs.items()}}
        expected, state = run_tensorflow(made, ("y:0", pairs), feed | state)
        assert_close(stream(feed)["y:0"], expected)


@pytest.mark.parametrize("clear", CLEARS)
@pytest.mark.parametrize("steps", [1, 3, 8])
def test_before_each_step(convert, clear, steps):
    with graph() as made:
        cell, begins = Lstm(), placeholder("begins", 2, 1)
        states = [placeholder(name, 2, 4) for name in "hc"]
        for x in tf.unstack(placeholder("x", 2, steps, 3), axis=1):
            states = cell(x, [CLEARS[clear](state, begins) for state in states])
        output(states[0] @ weights(4, 2)), output(states[0], "a"), output(states[1], "b")
    assert_handed_on(convert(made), made, {"h:0": "a:0", "c:0": "b:0"}, x=(2, steps, 3))


@pytest.mark.parametrize("clear", CLEARS)
def test_before_it_is_unpacked(convert, clear):
    with graph() as made:
        cleared = CLEARS[clear](placeholder("state", 2, 8), placeholder("begins", 2, 1))
        states = unroll(Lstm(), placeholder("x", 2, 3, 3), tf.split(cleared, 2, 1))[1]
        output(states[0] @ weights(4, 2)), output(tf.concat(states, 1), "last")
    assert_handed_on(convert(made), made, {"state:0": "last:0"}, x=(2, 3, 3))


def test_no_pair_is_suggested_for_a_state_that_only_goes_into_another(convert):
    with graph() as made:
        h, c = (tf.sin(placeholder(name, 2, 4)) for name in "hc")
        states = Lstm()(placeholder("x", 2, 3), [h, c])
        output(states[0], "a"), output(states[1], "b")
    assert not any("--state" in note for note in convert(made).notes)
