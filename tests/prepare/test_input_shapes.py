import numpy as np
import pytest

import rewriter
from support import Gru, Lstm, assert_agrees, graph, loop, output, placeholder, tf, unroll, v1, weights

X = np.linspace(-2, 2, 24, dtype="float32").reshape(2, 4, 3)


def shapeless(name="x", dtype="float32"):
    return v1.placeholder(dtype, None, name)


def through_a_loop():
    x = shapeless()
    return loop(Lstm(), x, [tf.zeros([tf.shape(x)[0], 4])] * 2)[0]


def unrolled_from_a_constant():
    return unroll(Gru(), tf.unstack(shapeless(), 4, 1), [tf.zeros([2, 4])])[0][-1]


def flattened_for_a_product():
    x = shapeless()
    rows = tf.reshape(tf.reshape(x, [-1, 3]) @ weights(3, 3), [-1, 4, 3])
    return loop(Gru(), rows, [tf.tile(tf.reduce_sum(tf.zeros_like(x), [1, 2])[:, None], [1, 4])])[1][0]


@pytest.mark.parametrize(
    ("model", "shape", "is_guess"),
    [
        (through_a_loop, ("batch", "time", 3), False),
        (unrolled_from_a_constant, (2, 4, 3), False),
        (
            lambda: unroll(Gru(), [tf.squeeze(x, 1) for x in tf.split(shapeless(), 4, 1)], [tf.zeros([2, 4])])[0][-1],
            (2, 4, 3),
            False,
        ),
        (flattened_for_a_product, ("batch", 4, 3), True),
        (lambda: unroll(Gru(), tf.reshape(shapeless(), [-1, 4, 3]))[0][-1], ("batch", 4, 3), True),
        (lambda: unroll(Gru(), placeholder("x", None, 4, None), [tf.zeros([2, 4])])[0][-1], (2, 4, 3), False),
    ],
)
def test_the_ops_tell_the_shape(convert, model, shape, is_guess):
    with graph() as made:
        output(model())
    report = convert(made)
    assert (report.inputs[0].shape, len(report.layers)) == (shape, 1)
    assert any("has the shape" in note for note in report.notes) == is_guess
    assert_agrees(report, made, {"x:0": X})


def test_lengths_are_a_vector_but_a_factor_may_have_any_shape(convert):
    with graph() as made:
        live = tf.cast(tf.range(4) < shapeless("lengths", "int32")[..., None], "float32")
        output(placeholder("x", None, 4, 3) * live[:, :, None] / shapeless("temperature"))
    with pytest.raises(rewriter.UsageError, match="shape of 'temperature:0'") as refusal:
        convert(made)
    assert refusal.value.suggestions == ({"inputs": ["temperature:0[]"]}, {"inputs": ["temperature:0[-1]"]})
    report = convert(made, **refusal.value.suggestions[0])
    assert [len(info.shape) for info in report.inputs] == [0, 1, 3]
    assert_agrees(report, made, {"x:0": X, "lengths:0": [1, 3], "temperature:0": 2})


def test_one_side_of_a_conditional_fixes_no_size(convert):
    with graph() as made:
        x = placeholder("x", None, 3)
        output(
            tf.cond(tf.equal(tf.shape(x)[0], 2), lambda: tf.concat([x, weights(2, 3)], 1), lambda: tf.tile(x, [1, 2]))
        )
    assert_agrees(convert(made), made, {"x:0": X[0]}, {"x:0": X[0, :2]})


def test_a_bare_squeeze_gives_an_output_of_changing_rank(convert):
    with graph() as made:
        output(tf.squeeze(placeholder("x", None, 3) @ weights(3, 1)))
    report = convert(made)
    assert report.outputs[0].shape == (None,)
    assert_agrees(report, made, {"x:0": X[0]}, {"x:0": X[0, :1]})
