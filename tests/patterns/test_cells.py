import numpy as np
import pytest

from rewriter.testing import assert_does_not_fold, assert_folds
from support import (
    Gru,
    Lstm,
    Rnn,
    assert_agrees,
    graph,
    normal,
    output,
    placeholder,
    simple_model,
    tf,
    unroll,
    weights,
    zeros,
)

KINDS = {"LSTM": Lstm, "GRU": Gru, "RNN": Rnn}
ACTIVATIONS = {
    "relu": tf.nn.relu,
    "sigmoid": tf.sigmoid,
    "softsign": tf.nn.softsign,
    "elu": tf.nn.elu,
    "leaky_relu": lambda x: tf.nn.leaky_relu(x, 0.3),
    "thresholded_relu": lambda x: x * tf.cast(x > 0.1, tf.float32),
    "scaled_tanh": lambda x: 1.7 * tf.tanh(0.6 * x),
    "hard_sigmoid_of_keras_2": lambda x: tf.clip_by_value(x * 0.2 + 0.5, 0.0, 1.0),
    "hard_sigmoid_of_keras_3": lambda x: tf.nn.relu6(x + 3.0) / 6.0,
    "none": lambda x: x,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_cell_takes_every_activation_in_both_directions(kind, activation):
    with graph() as made:
        steps = tf.unstack(placeholder("x", None, 4, 3), axis=1)
        forward, backward = (
            unroll(KINDS[kind](activation=ACTIVATIONS[activation]), s)[0] for s in (steps, steps[::-1])
        )
        output(tf.stack([a + b for a, b in zip(forward, backward[::-1])]))
    assert assert_folds(made, kind).layers[0].direction == "bidirectional"


@pytest.mark.parametrize("kind", KINDS)
def test_the_node_count_does_not_grow_with_the_steps(kind):
    short, long = (assert_folds(simple_model(KINDS[kind], steps), kind) for steps in (3, 40))
    assert short.onnx_ops == long.onnx_ops
    assert long.inputs[0].shape == ("batch", 40, 3)


@pytest.mark.parametrize("tied", ["input", "forget"])
def test_coupled_gates(tied):
    class Coupled(Lstm):
        def __call__(self, x, states):
            _, g, gate, o = self.products(x, states[0])
            gate = tf.sigmoid(gate)
            f, i = (gate, 1.0 - gate) if tied == "input" else (1.0 - gate, gate)
            c = f * states[1] + i * tf.tanh(g)
            return [tf.sigmoid(o) * tf.tanh(c), c]

    assert assert_folds(simple_model(Coupled), "LSTM").layers[0].pattern == "coupled_lstm"


def test_a_complement_of_an_unsymmetric_gate_is_not_negated_weights():
    class Coupled(Lstm):
        def __call__(self, x, states):
            _, g, f, o = self.products(x, states[0])
            c = tf.tanh(f) * states[1] + (1.0 - tf.tanh(f)) * tf.tanh(g)
            return [tf.tanh(o) * tf.tanh(c), c]

    assert assert_does_not_fold(simple_model(Coupled)).unfolded


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("backwards", [False, True])
def test_projection(fed, backwards):
    with graph() as made:
        x, cell, projection = placeholder("x", None, 5, 3), Lstm(inputs=3 + 2 - 4), weights(4, 2)
        h = placeholder("h", None, 2) if fed else zeros(x, 2)
        c = placeholder("c", None, 4) if fed else zeros(x, 4)
        outputs = []
        for step in tf.unstack(x, axis=1)[:: -1 if backwards else 1]:
            h, c = cell(step, [h, c])
            h = h @ projection
            outputs.append(h)
        output(tf.stack(outputs))
    assert len(assert_folds(made, "LSTM").states) == 2 * fed


@pytest.mark.parametrize("shared", [False, True])
def test_a_stack_of_dense_layers_is_no_rnn(shared):
    with graph() as made:
        x, kernel = placeholder("x", None, 4), weights(4, 4)
        for _ in range(5):
            x = tf.tanh(x @ (kernel if shared else weights(4, 4)) + weights(4))
        output(x)
    assert not assert_does_not_fold(made).unfolded


def test_a_gated_dense_layer_is_not_reported_as_a_cell():
    with graph() as made:
        x = placeholder("x", None, 4)
        for _ in range(3):
            carry = tf.sigmoid(x @ weights(4, 4))
            x = carry * x + (1.0 - carry) * tf.tanh(x @ weights(4, 4))
        output(x)
    assert not assert_does_not_fold(made).unfolded


def test_cell_clip_is_not_onnx_clip():
    class Clipped(Lstm):
        def __call__(self, x, states):
            i, g, f, o = self.products(x, states[0])
            c = tf.clip_by_value(states[1] * tf.sigmoid(f) + tf.sigmoid(i) * tf.tanh(g), -0.2, 0.2)
            return [tf.tanh(c) * tf.sigmoid(o), c]

    [left] = assert_does_not_fold(simple_model(Clipped, steps=7)).unfolded
    assert left.node.startswith("clip_by_value")
    assert left.steps == 7


def test_an_activation_that_onnx_lacks_is_named():
    [left] = assert_does_not_fold(simple_model(lambda: Rnn(activation=tf.nn.selu), steps=9)).unfolded
    assert "an activation that ONNX has" in left.reason
    assert "Selu" in left.reason


def test_float64_stays_as_ordinary_ops():
    with graph() as made:
        cell = Gru()
        cell.kernel, cell.bias = tf.cast(cell.kernel, tf.float64), tf.cast(cell.bias, tf.float64)
        output(unroll(cell, placeholder("x", 2, 3, 3, dtype="float64"), [tf.zeros([2, 4], tf.float64)])[1][0])
    assert "float64" in assert_does_not_fold(made).unfolded[0].reason


@pytest.mark.parametrize("mode", ["MIN_FIRST", "MIN_COMBINED"])
def test_weights_stored_in_eight_bits(mode):
    def quantised():
        cell = Lstm()
        codes = tf.constant(np.arange(7 * 16).reshape(7, 16) * 37 % 256, tf.quint8)
        cell.kernel = tf.raw_ops.Dequantize(input=codes, min_range=-0.83, max_range=0.61, mode=mode)
        return cell

    assert_folds(simple_model(quantised), "LSTM")


def test_weights_that_are_no_constant_are_reported():
    def fed():
        cell = Lstm()
        cell.kernel = placeholder("kernel", 7, 16)
        return cell

    [left] = assert_does_not_fold(simple_model(fed, steps=8)).unfolded
    assert "constant weights" in left.reason


@pytest.mark.parametrize(("clipped", "folded"), [("all at once", 1), ("each", 1), ("one", 0)])
def test_a_clip_folds_only_if_every_gate_has_it(convert, clipped, folded):
    class Clipping(Lstm):
        def products(self, x, h):
            whole = tf.concat([x, h], 1) @ self.kernel + self.bias
            parts = tf.split(tf.clip_by_value(whole, -0.5, 0.5) if clipped == "all at once" else whole, 4, 1)
            count = {"all at once": 0, "each": 4, "one": 1}[clipped]
            return [tf.clip_by_value(part, -0.5, 0.5) for part in parts[:count]] + parts[count:]

        def __call__(self, x, states):
            i, g, f, o = self.products(x, states[0])
            c = states[1] * tf.sigmoid(f) + tf.sigmoid(i) * tf.tanh(g)
            return [tf.tanh(c) * tf.sigmoid(o), c]

    report = convert(made := simple_model(Clipping))
    assert len(report.layers) == folded
    assert_agrees(report, made, {"x:0": 9 * normal(2, 6, 3)})
