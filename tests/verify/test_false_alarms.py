"""What the source itself does not determine is no mismatch, and excuses no fault."""

import numpy as np
import pytest

import rewriter
from support import Gru, Lstm, Rnn, assert_agrees, graph, loop, output, placeholder, save, tf, unroll, weights, zeros


def last(x):
    return unroll(Gru(), x)[1][0]


def through_bytes(x):
    return last(tf.cast(tf.cast(x * 255, "uint8"), "float32") / 255)


def saturated(x):
    return tf.sigmoid(x[:, 0] @ weights(3, 40) * 0.3) >= 1


def normalised_silence(x):
    level = tf.math.log(tf.tile(x * x, [1, 1, 7]) + 3e-6)
    mean, variance = tf.nn.moments(level, [2], keepdims=True)
    return last(((level - mean) * tf.math.rsqrt(variance + 1e-12))[..., :3])


def direction_of_a_tiny_state(x):
    cell = Rnn()
    cell.bias *= 0
    return tf.nn.l2_normalize(unroll(cell, x)[1][0], 1, 1e-20)


def cleared_at_each_step(x):
    cell, states, done = Lstm(), [zeros(x, 4)] * 2, placeholder("done", None, 12)
    for time in range(12):
        states = cell(x[:, time], [state * (1 - done[:, time : time + 1]) for state in states])
    return states[0]


RIGHT = [through_bytes, saturated, normalised_silence, direction_of_a_tiny_state, cleared_at_each_step]


@pytest.mark.parametrize("in_a_function", [False, True])
@pytest.mark.parametrize("model", RIGHT[:4])
def test_a_right_model_passes(convert, model, in_a_function):
    with graph() as made:
        output((tf.function(model, autograph=False) if in_a_function else model)(placeholder("x", None, 12, 3)))
    assert_agrees(convert(made), made, {"x:0": np.linspace(0.1, 0.9, 72).reshape(2, 12, 3) ** [1, 2, 3]})


@pytest.mark.parametrize("model", RIGHT)
def test_it_passes_and_a_fault_behind_it_does_not(convert, tmp_path, model):
    made = []
    for factor in (1, 1.002):
        with graph() as each:
            output(tf.cast(model(placeholder("x", None, 12, 3)), "float32") * factor + 0.5 * factor)
        made.append(each)
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(save(made[0], tmp_path / "source.pb"), convert(made[1]).target)


def test_a_sequence_shorter_than_a_pools_window(convert):
    with graph() as made:
        output(tf.nn.max_pool1d(loop(Gru(), placeholder("x", None, None, 3))[0], 5, 3, "VALID"))
    report = convert(made, outputs="y")
    assert "shorter than a window" in report.verification.caveats[0]
    assert_agrees(report, made, {"x:0": np.linspace(-1, 1, 54).reshape(2, 9, 3)})
