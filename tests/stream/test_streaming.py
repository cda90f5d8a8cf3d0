import numpy as np
import onnx
import pytest

import rewriter
from rewriter.runtime import Stream
from support import (
    FIXTURES,
    Gru,
    Lstm,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    simple_model,
    tf,
    unroll,
    v1,
    weights,
)

STREAM = {"expose_state": True, "dynamic_time": True}
STEPS = 6


def tagger(x):
    """The step count is baked into a Split, and into a Reshape on either side."""
    rows = tf.nn.relu(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 3]) @ weights(3, 3))
    outputs = unroll(Gru(4), unroll(Lstm(), tf.split(rows, STEPS))[0])[0]
    return tf.reshape(tf.reshape(tf.concat(outputs, 1), [-1, 4]) @ weights(4, STEPS), [-1, STEPS, STEPS])


def last_step(x):
    return tf.nn.softmax(tf.stack(unroll(Lstm(), x)[0], 1))[:, STEPS - 1]


def learned_start(x):
    start = tf.tile(weights(1, 4), [tf.shape(x)[0], 1])
    return tf.stack(unroll(Gru(), x, [start])[0], 1) * x[:, :, :1]


def looped(x):
    return loop(Lstm(), x)[0]


@pytest.mark.parametrize("batch", [None, STEPS])
@pytest.mark.parametrize("build", [tagger, last_step, learned_start, looped])
def test_chunks_give_the_results_of_the_whole_sequence(convert, build, batch):
    with graph() as made:
        output(build(placeholder("x", batch, STEPS, 3)))
    report, x = convert(made, **STREAM), normal(STEPS, STEPS, 3)
    assert report.inputs[0].shape == (batch or "batch", "time", 3)
    assert "y:0 in chunks" in [comparison.output for comparison in report.verification.comparisons]
    assert not any("--stream" in note for note in report.notes)
    stream = Stream(report.target)
    pieces = [stream(chunk)["y:0"] for chunk in np.split(x, [1, 4], 1)]
    assert_close(
        pieces[-1] if build is last_step else np.concatenate(pieces, 1), run_tensorflow(made, "y:0", {"x:0": x})
    )


def test_a_flat_input_and_a_length_input(convert):
    with graph() as made:
        output(unroll(Lstm(), tf.reshape(placeholder("x", None, 9), [-1, 3, 3]))[1][0])
    assert run_onnx(convert(made, dynamic_time=True).target, {"x:0": normal(2, 30)})["y:0"].shape == (2, 4)
    report = convert(FIXTURES / "tf1" / "static_lengths.pb", dynamic_time=True)
    y = run_onnx(report.target, {"x:0": normal(2, 9, 3), "lengths:0": np.int32([9, 7])})["y:0"]
    assert y.any(2).sum(1).tolist() == [9, 7]


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda y: tf.matmul(tf.reshape(y, [-1, 24]), weights(24, 2), name="culprit"), "has weights for each step"),
        (lambda y: tf.add(y, weights(6, 4), name="culprit"), "fixed length"),
        (lambda y: tf.gather(tf.tanh(y), 2, axis=1, name="culprit"), "by their position"),
    ],
)
def test_a_graph_that_depends_on_the_length_is_refused_by_name(convert, head, message):
    with graph() as made:
        output(head(tf.stack(unroll(Lstm(), placeholder("x", None, 6, 3))[0], 1)))
    with pytest.raises(rewriter.ConversionError, match=f"'culprit' .*{message}"):
        convert(made, dynamic_time=True)


@pytest.mark.parametrize(
    ("build", "warning"),
    [
        (lambda x: unroll(Gru(), x[:, ::-1])[1][0], "runs backwards"),
        (lambda x: unroll(Gru(), tf.nn.conv1d(x, weights(3, 3, 3), 1, "VALID"))[1][0], "convolution"),
        (lambda x: tf.reduce_mean(tf.stack(unroll(Gru(), x)[0]), 0), "pools over time"),
    ],
)
def test_a_warning_where_chunks_change_the_meaning(convert, build, warning):
    with graph() as made:
        output(build(placeholder("x", None, 6, 3)))
    assert warning in convert(made, **STREAM).notes[0]


def test_a_layer_that_is_not_folded_whole_cannot_be_exposed(convert):
    with pytest.raises(rewriter.ConversionError, match="needs every layer folded"):
        convert(FIXTURES / "original_lstm.pb", expose_state=True, roll=False)


@pytest.mark.parametrize("steps", [1, 32, 50])
def test_fixed_sizes_make_every_shape_static(convert, steps):
    report = convert(FIXTURES / "classifier.pb", expose_state=True, batch_size=2, steps=steps)
    model = onnx.shape_inference.infer_shapes(onnx.load(report.target))
    infos = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    assert all(dim.dim_value for info in infos for dim in info.type.tensor_type.shape.dim)
    assert report.inputs[0].shape == (2, steps, 6)
    assert rewriter.verify(report.source, report.target).status == ("passed" if steps == 32 else "unavailable")


def test_a_fixed_batch_size_cannot_be_changed(convert):
    with pytest.raises(rewriter.UsageError, match="fixed at 2"):
        convert(simple_model(batch=2), batch_size=3)


def test_a_state_that_counts_calls_gets_a_warning(convert):
    with graph() as made:
        calls = v1.Variable(0.0).assign_add(1.0)
        output(unroll(Gru(), placeholder("x", 2, 1, 3))[1][0] / calls)
    assert "advances with each call" in convert(made, outputs="y", **STREAM).notes[0]


def test_exposing_a_backward_state_warns_where_time_is_free_already(convert):
    with graph() as made:
        output(loop(Gru(), placeholder("x", None, None, 3)[:, ::-1])[1][0])
    assert "runs backwards" in convert(made, outputs="y", expose_state=True).notes[0]


def test_constant_lengths_pin_the_step_count(convert):
    with graph() as made:
        x, cell = placeholder("x", None, 4, 3), Gru()
        lengths, h = tf.fill([tf.shape(x)[0]], 4), tf.zeros([tf.shape(x)[0], 4])
        for time in range(4):
            h = v1.where(time < lengths, cell(x[:, time], [h])[0], h)
        output(h)
    with pytest.raises(rewriter.ConversionError, match="constant sequence lengths"):
        convert(made, dynamic_time=True)


def test_slices_from_the_end_survive_fixing_the_steps(convert):
    with graph() as made:
        outputs = loop(Gru(), placeholder("x", None, None, 3))[0]
        output(outputs[:, 1:][:, -1] + tf.concat([outputs, -outputs], 1)[:, -2:][:, 0])
    x = normal(2, 5, 3)
    assert_close(
        run_onnx(convert(made, outputs="y", steps=5).target, {"x:0": x})["y:0"], run_tensorflow(made, "y:0", {"x:0": x})
    )


def test_exposed_states_of_two_projected_directions(convert):
    with graph() as made:
        steps, ends = tf.unstack(placeholder("x", None, 4, 3), axis=1), []
        for name, order in (("f", steps), ("b", steps[::-1])):
            cell, projection = Lstm(inputs=3 + 2 - 4), weights(4, 2)
            h, c = placeholder(name, None, 2), tf.zeros([tf.shape(steps[0])[0], 4])
            for step in order:
                h, c = cell(step, [h, c])
                h @= projection
            ends.append(h)
        output(tf.concat(ends, 1))
    report = convert(made, expose_state=True)
    assert ([layer.direction for layer in report.layers], len(report.states)) == (["bidirectional"], 4)
