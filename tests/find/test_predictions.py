"""Training checkpoints, converted without flags."""

import numpy as np
import pytest

import rewriter
from support import (
    Gru,
    Lstm,
    assert_agrees,
    assert_close,
    checkpoint,
    graph,
    loop,
    output,
    placeholder,
    run_onnx,
    tf,
    trainable,
    unroll,
    v1,
    variable,
)

X = np.linspace(-2, 2, 24, dtype="float32").reshape(2, 4, 3)


def names(infos):
    return [info.name for info in infos]


def last_step(cell, x, run=unroll):
    return run(cell, x)[1][0]


def dense(h, classes=5):
    return tf.nn.bias_add(h @ variable(h.shape[-1], classes), variable(classes), name="logits")


def sparse_entropy(logits):
    labels = placeholder("labels", None, dtype="int64")
    v1.summary.scalar("hits", tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1, name="class"), labels), "float32")))
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def written_out_entropy(logits):
    shares = tf.nn.softmax(logits, name="shares")
    return -placeholder("labels", None, 5) * tf.math.log(tf.clip_by_value(shares, 1e-7, 1))


def rescaled_distance(logits):
    return tf.square(tf.add(logits * 20.0, 3.0, name="degrees") - placeholder("labels", None, 5))


def sampled(logits):
    tf.nn.softmax(logits / placeholder("temperature"), name="shares")
    return tf.nn.softmax_cross_entropy_with_logits(placeholder("labels", None, 5), logits)


LOSSES = {
    "entropy": (
        lambda y: tf.nn.sparse_softmax_cross_entropy_with_logits(placeholder("labels", None, dtype="int32"), y),
        ["logits:0"],
    ),
    "sigmoid": (lambda y: tf.nn.sigmoid_cross_entropy_with_logits(placeholder("labels", None, 5), y), ["logits:0"]),
    "huber": (lambda y: v1.losses.huber_loss(placeholder("labels", None, 5), y), ["logits:0"]),
    "accuracy": (sparse_entropy, ["class:0", "logits:0"]),
    "leaky": (lambda y: tf.square(tf.maximum(0.1 * y, y, "leaky") - placeholder("labels", None, 5)), ["leaky:0"]),
    "written out": (written_out_entropy, ["shares:0"]),
    "rescaled": (rescaled_distance, ["degrees:0"]),
}


@pytest.mark.parametrize("kind", LOSSES)
def test_the_outputs_are_the_predictions(convert, tmp_path, kind):
    loss, expected = LOSSES[kind]
    with graph(control_flow_v2=False) as made:
        cell = trainable(Gru())
        total = tf.reduce_mean(loss(dense(last_step(cell, placeholder("x", None, 4, 3))))) + tf.nn.l2_loss(cell.kernel)
        optimiser = v1.train.AdamOptimizer(placeholder("rate"))
        gradients, weights = zip(*optimiser.compute_gradients(total))
        optimiser.apply_gradients(zip(tf.clip_by_global_norm(gradients, 5)[0], weights))
    report = convert(checkpoint(made, tmp_path))
    assert (names(report.inputs), names(report.outputs), len(report.layers)) == (["x:0"], expected, 1)
    assert any("'labels:0'" in note for note in report.notes)
    assert_agrees(report, made, {"x:0": X})


def test_a_summary_that_nothing_merges_is_no_output(convert, tmp_path):
    with graph(control_flow_v2=False) as made:
        logits = dense(last_step(trainable(Gru()), placeholder("x", None, 4, 3)))
        v1.summary.histogram("seen", logits, collections=[])
        trained(tf.square(logits - placeholder("labels", None, 5)))
    assert names(convert(checkpoint(made, tmp_path)).outputs) == ["logits:0"]


def test_weights_of_a_training_that_diverged_are_named(convert):
    with graph() as made:
        tf.matmul(placeholder("x", None, 3), tf.fill([3, 2], float("nan")) * [[1.0, 2.0]], name="y")
    assert convert(made, "unavailable").verification.reason == "the source's weights hold NaN"


def trained(loss):
    v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(loss))


@pytest.mark.parametrize("as_functions", [False, True])
def test_a_trained_loop_folds_although_its_gradient_reads_its_lists(convert, tmp_path, as_functions):
    with graph(as_functions) as made:
        steps = loop(trainable(Lstm()), placeholder("x", None, None, 3))[0]
        trained(tf.square(dense(steps[:, -1]) - placeholder("labels", None, 5)))
    report = convert(checkpoint(made, tmp_path))
    assert (names(report.outputs), len(report.layers), report.unfolded) == (["logits:0"], 1, ())
    assert_agrees(report, made, {"x:0": X})


def test_a_temperature_is_no_label(convert, tmp_path):
    with graph() as made:
        trained(sampled(dense(last_step(trainable(Gru()), placeholder("x", None, 4, 3)))))
    report = convert(checkpoint(made, tmp_path))
    assert (names(report.inputs), names(report.outputs)) == (["temperature:0", "x:0"], ["shares:0"])
    assert_agrees(report, made, {"x:0": X, "temperature:0": 0.5})


def test_an_autoencoder_is_scored_against_its_input(convert, tmp_path):
    with graph() as made:
        x = placeholder("x", None, 4, 3)
        trained(tf.square(tf.reshape(dense(last_step(trainable(Gru()), x), 12), [-1, 4, 3], name="again") - x))
    assert names(convert(checkpoint(made, tmp_path)).outputs) == ["again:0"]


def test_both_heads_are_outputs(convert, tmp_path):
    with graph() as made:
        h = last_step(trainable(Gru()), placeholder("x", None, 4, 3))
        trained(sum(tf.reduce_sum(tf.square(dense(h, n) - placeholder(f"label{n}", None, n))) for n in (1, 2)))
    assert names(convert(checkpoint(made, tmp_path)).outputs) == ["logits:0", "logits_1:0"]


def test_a_part_that_the_checkpoint_lacks_is_no_output(convert, tmp_path):
    with graph() as made, v1.Session() as session:
        h = last_step(trainable(Gru()), placeholder("x", None, 4, 3))
        first, saver = dense(h), v1.train.Saver()
        trained(tf.square(tf.tanh(dense(h)) @ variable(5, 5) - placeholder("labels", None, 5)))
        session.run(v1.global_variables_initializer())
        saver.save(session, str(tmp_path / "model"))
    report = convert(tmp_path / "model.meta")
    assert names(report.outputs) == [first.name]
    assert_agrees(report, made, {"x:0": X})


def test_a_loop_that_only_normalises_the_loss_is_no_prediction(convert, tmp_path):
    with graph(control_flow_v2=False) as made:
        steps = tf.stack(unroll(trainable(Gru()), placeholder("x", None, 4, 3))[0])
        scores, moves = output(steps @ variable(4, 5), "scores"), variable(5, 5, name="moves")
        paths = tf.scan(lambda a, x: x + tf.reduce_logsumexp(a[:, :, None] + moves, 1), scores)
        tf.transpose(paths, [1, 0, 2])
        trained(tf.reduce_logsumexp(paths[-1], 1) - tf.reduce_sum(scores * placeholder("tags", 4, None, 5), [0, 2]))
    report = convert(checkpoint(made, tmp_path))
    assert names(report.outputs) == ["scores:0", "moves/read:0"]
    assert_agrees(report, made, {"x:0": X})


def test_the_decoder_that_is_not_fed_the_answers_is_taken(convert, tmp_path):
    with graph() as made:
        encoder, decoder, head = trainable(Gru()), trainable(Gru()), variable(4, 3)
        x, answers = placeholder("x", None, 4, 3), placeholder("answers", None, 4, 3)
        start = unroll(encoder, x)[1]
        trained(tf.square(tf.stack([h @ head for h in unroll(decoder, answers, start)[0]], 1) - answers))
        steps, state = [x[:, -1]], start
        for _ in range(3):
            state = decoder(steps[-1], state)
            steps.append(state[0] @ head)
        tf.stack(steps[1:], 1, name="generated")
    report = convert(checkpoint(made, tmp_path))
    assert (names(report.inputs), names(report.outputs)) == (["x:0"], ["generated:0"])
    assert any("is fed the answers" in note for note in report.notes)
    assert_agrees(report, made, {"x:0": X})


def towers(folder, *untrained):
    with graph() as made:
        cell, head = trainable(Gru()), variable(4, 5)
        for name in ("train", *untrained):
            y = tf.matmul(last_step(cell, placeholder(f"{name}_x", None, 4, 3)), head, name=name)
            loss = tf.reduce_mean(tf.square(y - placeholder(f"{name}_label", None, 5)))
            if name == "train":
                trained(loss)
    return checkpoint(made, folder)


def test_the_tower_that_is_not_trained_is_taken(convert, tmp_path):
    report = convert(towers(tmp_path, "test"))
    assert (names(report.inputs), names(report.outputs)) == (["test_x:0"], ["test:0"])


def test_equal_towers_are_listed(convert, tmp_path):
    source = towers(tmp_path, "test", "valid")
    with pytest.raises(rewriter.UsageError, match="3 separate parts") as refusal:
        convert(source)
    assert refusal.value.suggestions == ({"outputs": ["test:0"]}, {"outputs": ["valid:0"]})
    assert names(convert(source, **refusal.value.suggestions[1]).inputs) == ["valid_x:0"]


@pytest.mark.parametrize("as_functions", [False, True])
@pytest.mark.parametrize("awaited", [False, True])
def test_fused_batch_normalisation_behind_a_switch(convert, tmp_path, as_functions, awaited):
    with graph(as_functions) as made:
        x, training = placeholder("x", None, 4, 3), placeholder("training", dtype="bool")
        scale, offset, mean = (variable(3) for _ in range(3))
        variance = v1.Variable(np.float32([0.5, 2, 3]), use_resource=False, trainable=False)
        y, *statistics = tf.cond(
            training,
            lambda: v1.nn.fused_batch_norm(x[:, None], scale, offset),
            lambda: v1.nn.fused_batch_norm(x[:, None], scale, offset, mean, variance, is_training=False),
        )
        decay = tf.cond(training, lambda: 0.01, lambda: 0.0)
        updates = [v1.assign_sub(old, (old - new) * decay) for old, new in zip((mean, variance), statistics)]
        with tf.control_dependencies(updates if awaited else []):
            y = tf.identity(y)
        loss = tf.square(dense(last_step(trainable(Gru()), y[:, 0])) - placeholder("labels", None, 5))
        with tf.control_dependencies(updates):
            trained(loss)
    report = convert(checkpoint(made, tmp_path))
    assert (names(report.inputs), report.pinned, report.states) == (["x:0"], {"training:0": False}, ())
    with v1.Session(graph=made) as session:
        session.run([each.initializer for each in made.get_collection("variables")])
        expected = session.run("logits:0", {"x:0": X, "training:0": False})
    assert_close(run_onnx(report.target, {"x:0": X})["logits:0"], expected)
