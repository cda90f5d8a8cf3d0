"""States that the caller keeps, and that start no layer."""

import numpy as np
import pytest

import rewriter
from rewriter.runtime import Stream
from support import Gru, assert_close, graph, normal, output, placeholder, run_tensorflow, save, tf, unroll

UPDATES = {
    "shifted": lambda kept, x: tf.concat([kept[:, 2:], x], 1),
    "joined and cut": lambda kept, x: tf.concat([kept, x], 1)[:, -6:],
    "replaced at a position": lambda kept, x: tf.tensor_scatter_nd_update(kept, [[0, 1], [0, 4]], x[0]),
}


@pytest.mark.parametrize("update", UPDATES)
def test_a_buffer_is_paired(tmp_path, update):
    with graph() as made:
        following = output(UPDATES[update](placeholder("kept", 1, 6, 3), placeholder("x", 1, 2, 3)), "next")
        output(unroll(Gru(), following)[0][-1])
    report = rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx", outputs="y:0,next:0")
    assert [(state.input, state.output) for state in report.states] == [("kept:0", "next:0")]
    stream, kept = Stream(report.target), np.zeros((1, 6, 3), np.float32)
    for x in normal(4, 1, 2, 3):
        expected, kept = run_tensorflow(made, ["y:0", "next:0"], {"x:0": x, "kept:0": kept})
        assert_close(stream({"x:0": x})["y:0"], expected)


def test_what_only_may_be_a_state_gets_the_flag_that_would_pair_it(tmp_path):
    with graph() as made:
        h = unroll(Gru(), placeholder("x", 1, 5, 3))[0][-1]
        output(0.9 * placeholder("mean", 1, 4) + 0.1 * h)
    report = rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx")
    assert not report.states and any("--state mean:0=y:0" in note for note in report.notes)


def test_targets_shifted_behind_a_start_token_are_no_buffer(tmp_path):
    with graph() as made:
        x, start = placeholder("x", None, 5, 3), placeholder("like", None, 3)
        output(tf.concat([tf.ones([tf.shape(start)[0], 1, 3]), x[:, :-1]], 1))
    assert not rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx").states
