"""The check finds the model's own range, and says so where a fault could not have shown."""

import numpy as np
import onnx
import pytest

import rewriter
from support import Gru, Lstm, graph, loop, normal, output, placeholder, save, tf, unroll, v1, weights

MEAN, SPREAD = np.float32([1013, 288, 60]), np.float32([7, 0.02, 15])


def edited(report, name, change):
    model = onnx.load(report.target)
    [tensor] = (each for each in model.graph.initializer if each.name.startswith(name))
    array = onnx.numpy_helper.to_array(tensor).copy()
    change(array)
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    onnx.save(model, report.target)
    return report.source, report.target


def zero_the_first_gate(array):
    array[:, :4] = 0


def with_the_scaler_in_its_weights(x):
    cell = Lstm()
    kernel = cell.kernel[:3] / SPREAD[:, None]
    cell.kernel, cell.bias = tf.concat([kernel, cell.kernel[3:]], 0), cell.bias - (MEAN[None] @ kernel)[0]
    return unroll(cell, x)[1][0]


SCALED = {
    "standardised": lambda x: unroll(Lstm(), (x - MEAN) / SPREAD)[1][0],
    "in a loop": lambda x: loop(Lstm(), (x - MEAN) / SPREAD)[1][0],
    "tiny gain": lambda x: unroll(Lstm(), x * 1e-10)[1][0],
    "logarithm": lambda x: unroll(Lstm(), (tf.math.log(tf.abs(x) + 1) - 20) * 4)[1][0],
    "by column": lambda x: unroll(Lstm(), tf.concat([x[..., :1] - 500, x[..., 1:] / 3 + 900], 2))[1][0],
    "in the weights": with_the_scaler_in_its_weights,
}


@pytest.mark.parametrize("name", SCALED)
def test_a_fault_shows_behind_a_scaler(convert, name):
    with graph() as made:
        output(SCALED[name](placeholder("x", None, 6, 3)))
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(*edited(convert(made, outputs="y"), "LSTM_1.R", zero_the_first_gate))


def test_a_layer_that_no_draw_wakes_is_named_and_samples_wake_it(convert, tmp_path):
    with graph() as made:
        x = placeholder("x", None, 6, 3)
        output(unroll(Gru(), tf.sin(x) + tf.math.floormod(x - 1234.5, 1e9) * 50 - 50)[1][0])
    reason = convert(made, "unavailable").verification.reason
    assert "layer 'GRU_1'" in reason and "--samples" in reason
    np.savez(tmp_path / "real.npz", x=1235.5 + normal(4, 6, 3) / 50)
    assert convert(made, samples=tmp_path / "real.npz").verification.calls == 3
    np.savez(tmp_path / "unreal.npz", x=normal(4, 6, 3))
    assert "the samples" in convert(made, "unavailable", samples=tmp_path / "unreal.npz").verification.reason


def test_one_wrong_row_of_an_embedding(convert):
    with graph() as made:
        output(unroll(Gru(), tf.gather(weights(5000, 3), placeholder("ids", None, 4, dtype="int32")))[1][0])
    with pytest.raises(rewriter.MismatchError, match="1 of its 5,000 rows, first in row 4321"):
        rewriter.verify(*edited(convert(made), "Gather_1.in0", lambda table: table.__setitem__(4321, 0)))


def test_one_wrong_row_behind_a_one_hot(convert):
    with graph() as made:
        output(tf.one_hot(placeholder("ids", 2, dtype="int32"), 100) @ weights(100, 2))
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(*edited(convert(made), "MatMul_1.in1", lambda table: table.__setitem__(77, 0)))


def test_two_words_of_a_vocabulary_that_trade_places(convert):
    with graph() as made:
        keys = tf.lookup.KeyValueTensorInitializer([f"w{k}" for k in range(900)], np.arange(900))
        output(tf.lookup.StaticHashTable(keys, -1).lookup(placeholder("words", None, dtype="string")))
    report = convert(made)
    model = onnx.load(report.target)
    [keys] = (each.strings for node in model.graph.node for each in node.attribute if each.name == "keys_strings")
    keys[613], keys[614] = keys[614], keys[613]
    onnx.save(model, report.target)
    with pytest.raises(rewriter.MismatchError, match="2 of its 900 rows"):
        rewriter.verify(report.source, report.target)


def test_a_missing_output(convert):
    with graph() as made:
        x = placeholder("x", None, 3)
        tf.tanh(x, "first"), tf.sigmoid(x, "second")
    report = convert(made)
    model = onnx.load(report.target)
    model.graph.output.pop()
    onnx.save(model, report.target)
    with pytest.raises(rewriter.MismatchError, match="lacks 'second:0'"):
        rewriter.verify(report.source, report.target)
    del model.metadata_props[:]  # as from another converter, whose user may have chosen the outputs
    onnx.save(model, report.target)
    assert "output 'second:0'" in rewriter.verify(report.source, report.target).caveats[0]


SAMPLERS = {
    "noise": lambda x, k: x + k * tf.random.normal(tf.shape(x)),
    "seeded by a variable": lambda x, k: (
        x + k * tf.random.stateless_normal(tf.shape(x), v1.Variable([1, 2]).assign_add([0, 1]))
    ),
    "dropout": lambda x, k: x * tf.floor(0.3 * k + tf.random.uniform(tf.shape(x))),
    "choice": lambda x, k: tf.random.categorical(x * (3 - 2 * k), 2),
    "in a loop": lambda x, k: tf.while_loop(
        lambda t, h: t < 3, lambda t, h: (t + 1, h * k + tf.random.normal(tf.shape(h))), (0, x)
    )[1],
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_model_that_draws_is_checked_with_fixed_draws(convert, tmp_path, name):
    made = []
    for factor in (1.0, 2.0):
        with graph() as each:
            output(SAMPLERS[name](placeholder("x", None, 9), factor))
        made.append(each)
    report = convert(made[1], outputs="y")
    assert "same fixed draws" in report.verification.caveats[0]
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(save(made[0], tmp_path / "source.pb"), report.target)
