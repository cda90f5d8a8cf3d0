"""Whatever in a checkpoint may be a prediction is an output."""

import numpy as np
import pytest

from support import (
    Gru,
    assert_agrees,
    checkpoint,
    graph,
    normal,
    output,
    placeholder,
    tf,
    trainable,
    unroll,
    v1,
    variable,
    weights,
)


def dense(h, width=3, name=None):
    return tf.nn.bias_add(h @ variable(h.shape[-1], width), variable(width), name=name)


def label(name="label", dtype="float32"):
    return placeholder(name, None, *[3] * (dtype == "float32"), dtype=dtype)


def entropy(logits, name="label"):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(label(name, "int32"), logits)


def clipped(h):
    return tf.square(tf.clip_by_value(dense(h), 0, 0.3, "wanted") - label())


def clipped_and_compared_as_logarithms(h):
    return tf.square(tf.math.log(tf.clip_by_value(tf.sigmoid(dense(h)), 0.3, 1, "wanted")) - label())


def head_on_a_head(h):
    first = dense(h, name="wanted")
    return tf.square(first - label()) + tf.square(dense(tf.concat([h, first], 1), name="also") - label("other"))


def shares_into_a_head(h):
    logits = dense(h)
    return entropy(logits) + entropy(dense(tf.nn.softmax(logits, name="wanted"), name="also"), "other")


def gaussian(h):
    mean, spread = dense(h, name="also"), tf.add(tf.nn.softplus(dense(h)), 0.01, "wanted")
    return tf.square(label() - mean) / (2 * tf.square(spread)) + tf.math.log(spread)


def two_parameters(h):
    mean, dispersion = (tf.nn.softplus(dense(h), name) for name in ("wanted", "also"))
    odds = mean * dispersion
    return tf.math.log(1 + odds) / dispersion - label() * tf.math.log(odds / (1 + odds))


def shares_for_a_metric(h):
    logits, truth = dense(h), label(dtype="int64")
    tf.reduce_mean(tf.cast(tf.argmax(tf.nn.softmax(logits, name="wanted"), 1) == truth, "float32"))
    return tf.nn.sparse_softmax_cross_entropy_with_logits(truth, logits)


def masked_softmax(h):
    shares = tf.nn.softmax(dense(h) - 1e9 * (1 - placeholder("side", None, 3)), name="wanted")
    return -label() * tf.math.log(shares + 1e-9)


def renormalised(h):
    allowed = tf.nn.softmax(dense(h)) * placeholder("side", None, 3)
    shares = tf.divide(allowed, tf.reduce_sum(allowed, 1, True), "wanted")
    return -tf.math.log(tf.reduce_sum(shares * tf.one_hot(label(dtype="int32"), 3), 1))


def above_a_baseline(h):
    return tf.square(tf.add(dense(h), placeholder("side", None, 3), "wanted") - label())


def in_decibels(h):
    return tf.square(tf.math.log(tf.nn.softplus(dense(h)) + 1e-3, "wanted") - label())


def with_an_embedding(h):
    tf.nn.l2_normalize(h, 1, name="wanted")
    return entropy(dense(h, name="also"))


def value_of_an_action(h):
    return tf.square(tf.reduce_sum(dense(h, name="wanted") * label("action"), 1) - placeholder("target", None))


def unrolled_crf(h):
    scores, moves = tf.reshape(dense(h, 9), [-1, 3, 3], "wanted"), variable(3, 3, name="also")
    paths, *later = tf.unstack(scores, axis=1)
    for step in later:
        paths = tf.reduce_logsumexp(paths[:, :, None] + moves, 1) + step
    tags = tf.one_hot(placeholder("tags", None, 3, dtype="int32"), 3)
    gold = tf.reduce_sum(scores * tags, [1, 2]) + tf.reduce_sum(
        tf.tensordot(tags[:, :-1], moves, 1) * tags[:, 1:], [1, 2]
    )
    return tf.reduce_logsumexp(paths, 1) - gold


LOSSES = [
    clipped, head_on_a_head, shares_into_a_head, gaussian, two_parameters, shares_for_a_metric, masked_softmax,
    renormalised, above_a_baseline, in_decibels, with_an_embedding, value_of_an_action, unrolled_crf,
    clipped_and_compared_as_logarithms,
]  # fmt: skip


def trained(loss, folder):
    with graph() as made:
        x = placeholder("x", None, 4, 3)
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(loss(unroll(trainable(Gru()), x)[1][0])))
    return made, checkpoint(made, folder)


@pytest.mark.parametrize("loss", LOSSES)
def test_it_is_kept_with_at_most_two_spares_and_needs_no_label(convert, tmp_path, loss):
    made, source = trained(loss, tmp_path)
    report, names = convert(source), {op.name for op in made.get_operations()}
    wanted, outputs = names & {"wanted", "also"}, {info.name.replace("/read", "")[:-2] for info in report.outputs}
    assert wanted <= outputs and len(outputs - wanted) <= 2
    feed = {"x:0": normal(2, 4, 3)} | ({"side:0": np.float32([[1, 0, 1], [0, 1, 1]])} if "side" in names else {})
    assert {info.name for info in report.inputs} == set(feed)
    assert_agrees(report, made, feed)


def test_a_layer_that_is_neither_read_nor_trained_is_none(convert, tmp_path):
    def loss(h):
        dense(h, name="abandoned")
        return tf.square(dense(h, name="wanted") - label())

    report = convert(trained(loss, tmp_path)[1])
    assert [info.name for info in report.outputs] == ["wanted:0"]
    assert any("'abandoned:0' is no output" in note for note in report.notes)


def test_a_frozen_softmax_that_only_feeds_another_head_is_mentioned(convert):
    with graph() as made:
        x = placeholder("x", None, 3)
        attended = tf.nn.softmax(x, name="attention") * x
        output(tf.concat([attended, tf.nn.softmax(x @ weights(3, 2), name="intent")], 1) @ weights(5, 1))
    [decision] = convert(made).decisions
    assert (decision.what, decision.otherwise) == ("The softmax 'intent:0' is no output", "--outputs y:0,intent:0")
