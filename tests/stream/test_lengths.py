"""Numbers that are the length, and numbers that only equal it."""

import numpy as np
import pytest

import rewriter
from support import Gru, assert_close, graph, loop, normal, output, placeholder, run_onnx, run_tensorflow, tf, unroll


def length_of(x):
    return tf.cast(tf.shape(x)[1], tf.float32)


def model(head, batch, steps, run):
    with graph() as made:
        x = placeholder("x", batch, steps, 3)
        outputs = run(Gru(), x)[0]
        output(head(x, tf.stack(outputs, 1) if run is unroll else outputs))
    return made


MEASURED = {
    "mean_by_the_input": lambda x, y: tf.reduce_sum(y, 1) / length_of(x),
    "mean_by_the_outputs": lambda x, y: tf.reduce_sum(y, 1) / tf.sqrt(length_of(y)),
    "positions": lambda x, y: y + tf.sin(tf.range(length_of(x)))[:, None],
    "flat_index": lambda x, y: tf.gather(tf.reshape(y, [-1, 4]), tf.range(tf.shape(y)[0]) * tf.shape(y)[1] + 1),
    "repeated": lambda x, y: tf.tile(y[:, -1:], [1, tf.shape(x)[1], 1]),
    "itself": lambda x, y: tf.cast(y[0, -1, 0] * 0, tf.int32) + tf.shape(y)[1] - 1,
}


@pytest.mark.parametrize("run", [unroll, loop])
@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("name", MEASURED)
def test_a_length_that_comes_from_tf_shape_is_freed(convert, name, batch, run):
    made, feed = model(MEASURED[name], batch, 8, run), {"x:0": normal(2, 5, 3)}
    expected = run_tensorflow(model(MEASURED[name], batch, 5, run), "y:0", feed)
    for flag in ({"dynamic_time": True}, {"steps": 5}):
        report = convert(made, outputs="y", **flag)
        assert len(report.layers) == 1
        assert_close(run_onnx(report.target, feed)["y:0"], expected)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda x, y: tf.nn.max_pool2d(y[:, :, None], [8, 1], 1, "VALID", name="culprit"), "window as long as"),
        (lambda x, y: y[:, -1] / tf.minimum(tf.reduce_sum(tf.abs(x), 1)[:, :1], 8, name="culprit"), "cap of 8"),
        (lambda x, y: tf.slice(y, [0, 0, 0], [-1, 8, -1], name="culprit"), "cap of 8"),
    ],
)
def test_a_window_or_a_cap_of_the_length_is_refused_by_name(convert, head, message):
    with pytest.raises(rewriter.ConversionError, match=f"'culprit' .*{message}"):
        convert(model(head, None, 8, unroll), dynamic_time=True)


@pytest.mark.parametrize("number", [8.0, 0.125])
def test_any_other_constant_that_equals_the_length_is_mentioned(convert, number):
    made = model(lambda x, y: tf.reduce_sum(y, 1) * tf.constant(number, name="odd"), None, 8, unroll)
    assert "'odd' matches the old length of 8" in convert(made, dynamic_time=True).notes[0]


def test_a_flag_that_cannot_take_effect_is_an_error(convert):
    with graph() as made:
        x, count, cell = placeholder("x", 2, 6, 3), placeholder("n", dtype="int32"), Gru()
        output(
            tf.while_loop(
                lambda t, _: t < count, lambda t, h: (t + 1, cell(x[:, t], [h])[0]), (0, np.zeros((2, 4), "f"))
            )[1]
        )
    with pytest.raises(rewriter.ConversionError, match="step count cannot be changed"):
        convert(made, outputs="y", steps=3)
    with graph() as made:
        output(-placeholder("x", 2, 3))
    with pytest.raises(rewriter.ConversionError, match="no layer was found"):
        convert(made, expose_state=True)
