import pytest

from rewriter.testing import assert_does_not_fold, assert_folds
from support import ROOT, Cell, Gru, Rnn, graph, loop, output, placeholder, simple_model, tf, unroll, weights, zeros


def blend(gate, old, new):
    gate = tf.sigmoid(gate)
    return gate * old + (1.0 - gate) * new


class Ugrnn(Cell):
    gates = 2

    def __call__(self, x, states):
        z, n = self.products(x, states[0])
        return [blend(z, states[0], tf.tanh(n))]


class MinimalRnn(Cell):
    def __init__(self, inputs=3):
        super().__init__(inputs=4)
        self.encoder = weights(inputs, 4)

    def __call__(self, x, states):
        n = tf.tanh(x @ self.encoder)
        return [blend(self.products(n, states[0])[0], states[0], n)]


class Sru(Cell):
    """Its first state is only its output."""

    states = 2

    def __init__(self, inputs=3, units=4):
        self.units, self.kernel, self.bias = units, weights(inputs, 4 * units), weights(2 * units)

    def __call__(self, x, states):
        n, f, r, skip = tf.split(x @ self.kernel, 4, 1)
        f, r = tf.split(tf.concat([f, r], 1) + self.bias, 2, 1)
        c = blend(f, states[1], n)
        return [blend(r, tf.tanh(c), skip), c]


CELLS = {"ugrnn": Ugrnn, "minimal_rnn": MinimalRnn, "sru": Sru}
GREEDY = """
from rewriter.patterns import *

@cell
def greedy(x, h):
    u = gate(affine(x, h))
    n = activation(affine(x))
    return GRU(h=u * h + (1 - u) * n, update=u, reset=0, candidate=n)
"""


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("looped", [False, True])
def test_two_layers(name, looped):
    with graph() as made:
        x = placeholder("x", None, 5, 4)
        for cell in (CELLS[name](4), CELLS[name](4)):
            x = loop(cell, x)[0] if looped else tf.stack(unroll(cell, x)[0], 1)
        output(x)
    assert [(layer.pattern, layer.steps) for layer in assert_folds(made, {"GRU": 2}).layers] == [(name, 5)] * 2


@pytest.mark.parametrize("name", CELLS)
def test_the_work_around_the_cell_is_done_once(name):
    short, long = (assert_folds(simple_model(CELLS[name], steps), "GRU") for steps in (3, 12))
    assert short.onnx_ops == long.onnx_ops


@pytest.mark.parametrize("form", ["unrolled", "loop", "one_step", "one_step_from_zero"])
def test_a_pattern_that_cannot_fold_gives_way(form, tmp_path):
    (mine := tmp_path / "mine.py").write_text(GREEDY)
    with graph() as made:
        x = placeholder("x", None, 1 if form.startswith("one_step") else 5, 3)
        states = [placeholder("h", None, 4)] if form == "one_step" else None
        output(loop(Gru(), x)[0] if form == "loop" else unroll(Gru(), x, states)[0][-1])
    assert assert_folds(made, "GRU", patterns=mine).layers[0].pattern == "gru_reset_before"


def test_the_recurrent_weights_that_a_huge_sru_lacks_are_not_written_out():
    left = assert_does_not_fold(simple_model(lambda: Sru(units=50_000), steps=3, batch=1)).unfolded[0]
    assert (left.steps, "limit of 4096 by 4096" in left.reason) == (3, True)


def test_a_given_pattern_may_have_the_name_of_a_built_in_one(tmp_path):
    text = (ROOT / "docs/examples/update_gate_rnn.py").read_text()
    (mine := tmp_path / "mine.py").write_text(text.replace("update_gate_rnn", "sru"))
    assert assert_folds(simple_model(Ugrnn), "GRU", patterns=mine).layers[0].pattern == "sru"


@pytest.mark.parametrize("name", CELLS)
def test_a_feed_forward_gate_is_no_cell(name):
    with graph() as made:
        output(CELLS[name]()(placeholder("context", None, 3), [placeholder("features", None, 4)] * 2)[0])
    report = assert_does_not_fold(made)
    assert not report.states
    assert not report.unfolded


def test_one_step_folds_if_its_state_is_named():
    with graph() as made:
        output(Ugrnn()(placeholder("x", None, 3), [placeholder("h", None, 4)])[0])
    assert_folds(made, "GRU", state={"h": "y"})


def test_highway_layers_that_share_weights_are_no_cell():
    with graph() as made:
        x, kernel = placeholder("x", None, 4), weights(4, 8)
        for _ in range(4):
            gate, new = tf.split(tf.nn.relu(x) @ kernel, 2, 1)
            x = blend(gate, x, tf.tanh(new))
        output(x)
    assert not assert_does_not_fold(made).unfolded


def test_a_highway_around_a_cell_does_not_hide_it():
    with graph() as made:
        steps, kernel = tf.unstack(placeholder("x", None, 5, 4), axis=1), weights(4, 4)
        output(tf.stack([blend(h @ kernel, x, h) for x, h in zip(steps, unroll(Rnn(4), steps)[0])]))
    assert assert_folds(made, "RNN").layers[0].steps == 5


def test_a_normalised_gru_is_not_taken_for_a_cell_without_recurrent_weights():
    class Normalised(Gru):
        def products(self, x, h):
            return [tf.math.l2_normalize(part, 1) for part in super().products(x, h)]

    with graph() as made:
        output(unroll(Normalised(), placeholder("x", 2, 5, 3), [placeholder("h", 2, 4)])[0][-1])
    assert assert_does_not_fold(made).unfolded[0].reason.startswith("the gru_reset_before pattern expects")


def test_a_state_that_is_changed_between_steps_is_reported():
    with graph() as made:
        x, cell = placeholder("x", None, 5, 3), Ugrnn()
        h = zeros(x, 4)
        for step in tf.unstack(x, axis=1):
            h = tf.clip_by_value(cell(step, [h])[0], -0.3, 0.3)
        output(h)
    [left] = assert_does_not_fold(made).unfolded
    assert (left.steps, "changed between steps" in left.reason) == (5, True)
