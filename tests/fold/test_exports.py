"""Layers and ops as particular libraries export them."""

import numpy as np
import pytest

import rewriter
from support import (
    Gru,
    Lstm,
    assert_agrees,
    graph,
    loop,
    normal,
    output,
    placeholder,
    tf,
    trainable,
    unroll,
    v1,
    variable,
    weights,
    zeros,
)


@pytest.mark.parametrize("cell", [Lstm, Gru])
@pytest.mark.parametrize("steps", [6, None])
def test_a_first_step_before_the_loop_is_part_of_the_layer(convert, cell, steps):
    with graph() as made:
        step, x = cell(), placeholder("x", None, steps, 3)
        first = step(x[:, 0], [zeros(x, 4)] * step.states)
        output(tf.concat([first[0][:, None], loop(step, x[:, 1:], first)[0]], 1))
    report = convert(made, outputs="y", require_fold=True)
    assert len(report.layers) == 1
    assert_agrees(report, made, {"x:0": normal(2, 6, 3)})


def test_a_layer_that_must_stay_in_two_nodes_is_not_called_folded(convert):
    with graph() as made:
        step, x = Lstm(), placeholder("x", None, 6, 3)
        first = step(x[:, 0], [zeros(x, 4)] * 2)
        output(loop(step, x[:, 1:], first)[0] * first[1][:, None])
    with pytest.raises(rewriter.ConversionError, match="goes on in a second node"):
        convert(made, outputs="y", require_fold=True)


def test_a_state_that_is_kept_in_a_list(convert):
    with graph() as made:
        step, x = Gru(), placeholder("x", 6, 2, 3)

        def body(time, kept):
            return time + 1, kept.write(0, step(x[time], [kept.read(0)])[0])

        start = tf.TensorArray(tf.float32, 1, element_shape=(2, 4), clear_after_read=False).write(0, tf.zeros([2, 4]))
        output(tf.while_loop(lambda time, _: time < 6, body, (0, start))[1].read(0))
    report = convert(made, outputs="y", require_fold=True)
    assert_agrees(report, made, {"x:0": normal(6, 2, 3)})


@pytest.mark.parametrize("order", [1, -1])
def test_a_min_gru_of_which_only_the_last_step_is_read(convert, order):
    with graph() as made:
        x, gate, candidate = placeholder("x", None, 5, 3), weights(3, 4), weights(3, 4)
        h = zeros(x, 4)
        for step in tf.unstack(x, axis=1):
            z = tf.sigmoid(step @ gate)
            h = tf.add(*[(1.0 - z) * h, z * (step @ candidate)][::order])
        output(h)
    report = convert(made)
    assert [(layer.kind, layer.steps) for layer in report.layers] == [("GRU", 5)]
    assert_agrees(report, made, {"x:0": normal(2, 5, 3)})


def test_a_stack_of_shifted_windows_is_one_gather(convert):
    with graph() as made:
        twice = tf.concat([x := placeholder("x", None, 8), x], 1)
        output(tf.stack([twice[:, k : k + 8] for k in range(8)], 2))
    report = convert(made)
    assert report.onnx_ops == {"Concat": 1, "Gather": 1, "Transpose": 1}
    assert_agrees(report, made, {"x:0": normal(2, 8)})


REPEATED = np.array([2, 0, 2, 2, 0], "int32")
OPS = {
    "scatter": lambda x: tf.scatter_nd(REPEATED[:, None], x, [4, 3]),
    "unsorted": lambda x: tf.math.unsorted_segment_sum(x, REPEATED - 1, 3),
    "sum": lambda x: tf.math.segment_sum(x, np.sort(REPEATED)),
    "mean": lambda x: tf.math.segment_mean(x, np.sort(REPEATED)),
    "log_space": lambda x: tf.math.cumulative_logsumexp(200 * x),
    "log_space_backwards": lambda x: tf.exp(tf.math.cumulative_logsumexp(x, 1, exclusive=True, reverse=True)),
    "broadcast": lambda x: tf.broadcast_to(x[:, :1], tf.broadcast_dynamic_shape([2, 1, 4], tf.shape(x[:, :1] + 1))),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_of_policies_and_scans(convert, name):
    with graph() as made:
        output(OPS[name](placeholder("x", None if name == "broadcast" else 5, 3)))
    assert_agrees(convert(made), made, {"x:0": normal(5, 3)})


def test_widths_that_show_only_behind_a_normalisation(convert):
    with graph() as made:
        x, side = placeholder("x", None, None, None), placeholder("side", None, None)
        h = loop(Gru(), tf.ensure_shape(x * weights(3) + weights(3), [None, None, 3]))[1][0]
        output(tf.concat([h, (side - weights(17)) * weights(17)], 1))
    assert [info.shape[-1] for info in convert(made, outputs="y").inputs] == [17, 3]


def test_a_checkpoint_of_some_weights_gets_the_cut_that_works(convert, tmp_path):
    with graph():
        encoded = output(unroll(trainable(Gru()), placeholder("x", None, 4, 3))[0][-1], "encoded")
        saver = v1.train.Saver()
        output(tf.tanh(encoded @ variable(4, 2) + variable(2)) @ variable(2, 2))
        for each in v1.global_variables()[2:]:
            v1.train.GradientDescentOptimizer(0.1).apply_gradients([(tf.ones_like(each), each)])
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            source = tmp_path / f"{saver.save(session, str(tmp_path / 'model'))}.meta"
    with pytest.raises(rewriter.LoadError, match="does not hold it") as refusal:
        convert(source, outputs="y")
    assert [list(each["outputs"]) for each in refusal.value.suggestions] == [["encoded:0"]]


def test_a_signature_that_takes_no_data_is_not_suggested(convert, tmp_path):
    module = tf.Module()
    module.step = tf.Variable(3)
    signatures = {
        "action": tf.function(lambda x: tf.tanh(x)).get_concrete_function(tf.TensorSpec([None, 3])),
        "get_train_step": tf.function(lambda: module.step.read_value()).get_concrete_function(),
    }
    tf.saved_model.save(module, str(tmp_path / "policy"), signatures)
    with pytest.raises(rewriter.UsageError) as refusal:
        convert(tmp_path / "policy")
    assert list(refusal.value.suggestions) == [{"signature_def": "action"}]


@pytest.mark.parametrize("given", ["model.json", "."])
def test_a_tensorflow_js_model_is_named(convert, tmp_path, given):
    (folder := tmp_path / "web").mkdir()
    (folder / "model.json").write_text('{"format": "layers-model", "modelTopology": {}, "weightsManifest": []}')
    with pytest.raises(rewriter.LoadError, match=r"TensorFlow\.js.*Ask for the Keras file"):
        convert(folder / given)
