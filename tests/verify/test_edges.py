"""A file that is right on tame inputs and wrong on others must not pass, and a right one must."""

import onnx
import pytest

import rewriter
from support import Gru, graph, output, placeholder, save, tf, v1, weights, zeros


def integers(*shape):
    return placeholder("n", *shape, dtype="int32")


def masked(lengths):
    return tf.cast(tf.sequence_mask(lengths, 6), tf.float32)


def flags():
    return [v1.placeholder(tf.bool, [], name) for name in "abc"]


def pick(a, b, c, odd):
    return tf.where(a & ~b & c, odd, 1.0)


# What the source computes, and a look-alike whose conversion stands in for a faulty one.
LOOK_ALIKES = {
    "negative": (lambda: tf.abs(integers(4)) + 1, lambda: integers(4) + 1),
    "large integers": (lambda: integers(4) + 1, lambda: tf.cast(tf.cast(integers(4), tf.float32), tf.int32) + 1),
    "id of -1": (lambda: tf.one_hot(integers(4), 20), lambda: tf.one_hot(tf.maximum(integers(4), 0), 20)),
    "id past the end": (lambda: tf.one_hot(integers(4), 20), lambda: tf.one_hot(tf.minimum(integers(4), 19), 20)),
    "flags": (lambda: pick(*flags(), 2.0), lambda: pick(*flags(), 3.0)),
    "threshold": (lambda: tf.where(integers() > 40, 1, 2), lambda: tf.where(integers() >= 40, 1, 2)),
    "count of 0": (lambda: integers() * 2, lambda: tf.maximum(integers(), 1) * 2),
    "short rows": (
        lambda: masked(n := integers(5)) * tf.cast(tf.reduce_max(n), tf.float32),
        lambda: masked(integers(5)) * 6,
    ),
    "large floats": (
        lambda: tf.nn.softplus(placeholder("x", 30)),
        lambda: tf.math.log(tf.exp(placeholder("x", 30)) + 1),
    ),
    "tiny floats": (lambda: tf.sign(placeholder("x", 3)), lambda: tf.tanh(placeholder("x", 3) * 1e4)),
    "another length": (lambda: placeholder("x", 2, None) * 2, lambda: placeholder("x", 2, None)[:, :9] * 2),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_fault_at_an_edge_is_caught(convert, tmp_path, name):
    made = []
    for build in LOOK_ALIKES[name]:
        with graph() as each:
            output(build())
        made.append(each)
    target = convert(made[1], status="skipped", verify=False).target
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(save(made[0], tmp_path / "source.pb"), target)


def asserted(x):
    with tf.control_dependencies([tf.debugging.assert_near(tf.reduce_sum(x, -1), 1.0, atol=1e-3)]):
        return x * 2


DEMANDS = {
    "tied lengths": lambda: (
        placeholder("a", None, None, 2)
        @ weights(2, 1)
        * tf.reduce_sum(tf.concat([placeholder(n, None, None, 1) for n in "bc"], 2))
    ),
    "a least length": lambda: tf.nn.conv1d(placeholder("x", None, None, 2), weights(45, 2, 3), 1, "VALID"),
    "a multiple": lambda: tf.reshape(placeholder("x", 1, None), [-1, 11]),
    "a fixed batch": lambda: tf.concat([placeholder("x", None, 2), tf.zeros([128, 3])], 1),
    "an assertion": lambda: asserted(placeholder("x", None, 4)),
    "a divisor": lambda: 7 // integers(None, 9),
}


@pytest.mark.parametrize("name", DEMANDS)
def test_rejected_inputs_are_drawn_again(convert, name):
    with graph() as made:
        output(DEMANDS[name]())
    assert convert(made).verification.calls >= 4


def test_an_abort_in_onnxruntime_is_an_error_message(convert):
    with graph() as made:
        x, cell = placeholder("x", 2, 6, 3), Gru()
        body = lambda t, h: (t + 1, cell(x[:, t], [h])[0])  # noqa: E731
        count = integers()
        output(tf.while_loop(lambda t, _: t < count, body, (0, zeros(x, 4)))[1])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(rewriter.MismatchError, match="ended its process"):
        patch.setattr("rewriter._emit.empty_runs.may_be_zero", lambda size: False)
        convert(made, outputs="y")
    assert convert(made, outputs="y").layers


def test_float16_on_the_way_sets_the_tolerance(convert):
    with graph() as made:
        x = tf.cast(placeholder("x", None, 40), tf.float16)
        output(tf.cast(tf.tanh(x @ tf.cast(weights(40, 9), tf.float16)) * x[:, :9], tf.float32))
    [comparison] = convert(made).verification.comparisons
    assert 2e-5 < comparison.error < comparison.tolerance < 0.05


def test_a_near_tie_in_an_argmax_is_no_mismatch_but_a_wrong_pick_is(convert):
    with graph() as made:
        x, kernel = placeholder("x", 50, 30), weights(30, 1)
        scores = [tf.sigmoid(x @ kernel), 0.5 + 0.5 * tf.tanh(x @ (kernel * 0.5)), tf.sigmoid(x[:, :1])]
        output(tf.argmax(tf.concat(scores, 1), 1))
    report = convert(made)
    model = onnx.load(report.target)
    next(node for node in model.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
    onnx.save(model, report.target)
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(report.source, report.target)


def test_randomness_that_the_conversion_lost_is_not_blamed_on_rounding(convert, tmp_path):
    made = []
    for noise in (tf.random.normal, tf.ones):
        with graph() as each:
            output(placeholder("x", 9) + noise([9]))
        made.append(each)
    with pytest.raises(rewriter.MismatchError, match="random in the source, but not in ONNX"):
        rewriter.verify(save(made[0], tmp_path / "source.pb"), convert(made[1]).target)
