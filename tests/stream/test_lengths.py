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


def lengths(x):
    return tf.cast(tf.reduce_sum(tf.cast(x[:, :, 0] > -0.3, "float32"), 1), "int32") + 6


DOUBTFUL = {
    "mean": lambda x, y, n: tf.reduce_sum(y, 1) / float(n),
    "share of each step": lambda x, y, n: tf.reduce_sum(y * (1 / n), 1),
    "variance": lambda x, y, n: tf.reduce_sum(y * y, 1) / (n - 1.0),
    "size": lambda x, y, n: tf.reduce_sum(y, [1, 2]) / (n * 4.0),
    "root": lambda x, y, n: tf.reduce_sum(y, 1) * n**-0.5,
    "slope": lambda x, y, n: (y[:, -1] - y[:, 0]) / (n - 1.0),
    "last index": lambda x, y, n: tf.gather(y, tf.minimum(lengths(x), n - 1), batch_dims=1),
    "position": lambda x, y, n: y[:, -1] * tf.cast(tf.argmax(y, 1), "float32") / (n - 1.0),
    "window": lambda x, y, n: tf.nn.avg_pool2d(y[:, :, None], [n, 1], 1, "VALID"),
    "cap": lambda x, y, n: tf.slice(y, [0, 0, 0], [-1, n, -1]),
}


@pytest.mark.parametrize("run", [unroll, loop])
@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_number_that_may_be_the_length_is_refused_with_flags_for_both_readings(convert, name, run):
    def with_number(number, steps):
        return model(lambda x, y: DOUBTFUL[name](x, y, number), None, steps, run)

    with pytest.raises(rewriter.UsageError, match="step count cannot be changed") as refusal:
        convert(with_number(9, 9), outputs="y", dynamic_time=True)
    assert [list(flags) for flags in refusal.value.suggestions] == [["as_length"], ["as_number"]]
    for flags, number in zip(refusal.value.suggestions, (13, 9)):
        report, feed = convert(with_number(9, 9), outputs="y", dynamic_time=True, **flags), {"x:0": normal(2, 13, 3)}
        assert_close(run_onnx(report.target, feed)["y:0"], run_tensorflow(with_number(number, 13), "y:0", feed))


def test_a_number_that_does_not_act_on_the_steps_stays(convert):
    made = model(lambda x, y: tf.tanh(tf.reduce_mean(y + 8.0, 1)) * 8.0, None, 8, unroll)
    assert convert(made, dynamic_time=True).inputs[0].shape[1] == "time"
    with pytest.raises(rewriter.UsageError, match="'mul' has no number that may mean the length"):
        convert(made, dynamic_time=True, as_length="mul")


def test_batch_size_fixes_the_batch_axis_alone(convert):
    with graph() as made:
        h = unroll(Gru(), placeholder("x", None, 5, 3))[1][0]
        output(tf.matmul(h, placeholder("candidates", None, 4), transpose_b=True))
    report, feed = convert(made, batch_size=2), {"x:0": normal(2, 5, 3), "candidates:0": normal(7, 4)}
    assert report.inputs[1].shape == (2, 5, 3) and any("keeps its free number" in note for note in report.notes)
    assert_close(run_onnx(report.target, feed)["y:0"], run_tensorflow(made, "y:0", feed))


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


@pytest.mark.parametrize(
    "head", [lambda x, y: tf.reduce_sum(y, 1) > 2.7, lambda x, y: tf.reduce_sum(y, 1) / 1.59, lambda x, y: y[:, 7:] * 2]
)
def test_a_number_that_the_authors_code_may_have_made_of_the_length(convert, head):
    with pytest.raises(rewriter.UsageError, match="The step count cannot be changed") as refusal:
        convert(model(head, None, 8, loop), outputs="y", dynamic_time=True)
    report, feed = (
        convert(model(head, None, 8, loop), outputs="y", dynamic_time=True, **refusal.value.suggestions[-1]),
        {"x:0": normal(2, 11, 3)},
    )
    assert_close(run_onnx(report.target, feed)["y:0"], run_tensorflow(model(head, None, 11, loop), "y:0", feed))


def test_of_two_layers_rows_the_batch_is_that_of_the_outputs(convert):
    with graph() as made:
        examples, queries = (unroll(Gru(), placeholder(name, None, 2, 3))[0][-1] for name in ("examples", "queries"))
        output(tf.matmul(queries, examples, transpose_b=True))
    assert [info.shape[0] for info in convert(made, batch_size=2).inputs] == ["batch", 2]
