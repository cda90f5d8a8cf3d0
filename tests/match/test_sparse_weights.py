"""Diagonal and block-diagonal weights, in the ops that tf.contrib.rnn writes for them."""

import pytest

import rewriter
from rewriter._match import blocks
from rewriter.testing import assert_does_not_fold, assert_folds
from support import assert_agrees, graph, loop, normal, output, placeholder, save, simple_model, tf, unroll, weights


class IndRnn:
    kind, gates, states = "RNN", 1, 1

    def __init__(self, inputs=3, units=4):
        self.units, width = units, self.gates * units
        self.kernel, self.diagonal, self.bias = weights(inputs, width), weights(width), weights(width)

    def products(self, x, h):
        return tf.split(x @ self.kernel + tf.tile(h, [1, self.gates]) * self.diagonal + self.bias, self.gates, 1)

    def __call__(self, x, states):
        return [tf.nn.relu(self.products(x, states[0])[0])]


class IndyGru(IndRnn):
    kind, gates = "GRU", 3

    def __call__(self, x, states):
        r, z = map(tf.sigmoid, self.products(x, states[0])[:2])
        return [z * states[0] + (1.0 - z) * tf.tanh(self.products(x, r * states[0])[2])]


class IndyLstm(IndRnn):
    kind, gates, states = "LSTM", 4, 2

    def __call__(self, x, states):
        i, g, f, o = self.products(x, states[0])
        c = states[1] * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(g)
        return [tf.tanh(c) * tf.sigmoid(o), c]


class PeepingIndyLstm(IndyLstm):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.peepholes = [weights(self.units) for _ in "ifo"]

    def __call__(self, x, states):
        i, g, f, o = self.products(x, states[0])
        i, f = (tf.sigmoid(gate + states[1] * p) for gate, p in zip((i, f), self.peepholes))
        c = states[1] * f + i * tf.tanh(g)
        return [tf.tanh(c) * tf.sigmoid(o + c * self.peepholes[2]), c]


class GroupedLstm(IndyLstm):
    def __init__(self, inputs):
        self.units, self.share = 4, inputs // 2
        self.kernels, self.bias = [weights(self.share + 2, 8) for _ in range(2)], weights(4, 4)

    def products(self, x, h):
        rows, groups = x.shape[0] or tf.shape(x)[0], []
        for k, kernel in enumerate(self.kernels):
            parts = [tf.slice(whole, [0, k * n], [rows, n]) for whole, n in ((x, self.share), (h, 2))]
            groups.append(tf.split(tf.concat(parts, 1) @ kernel, 4, 1))
        return [tf.concat(parts, 1) + self.bias[k] for k, parts in enumerate(zip(*groups))]


CELLS = [IndRnn, IndyGru, IndyLstm, PeepingIndyLstm, GroupedLstm]


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("batch", "inputs"), [(None, 4), (1, 6), (2, 4)])
def test_all_steps_fold_from_a_zero_state(cell, batch, inputs):
    with graph() as made:
        output(tf.stack(unroll(cell(inputs), placeholder("x", batch, 5, inputs))[0]))
    [layer] = assert_folds(made, cell.kind).layers
    assert layer.steps == 5


@pytest.mark.parametrize("cell", CELLS)
def test_a_loop(cell):
    with graph() as made:
        output(loop(cell(4), placeholder("x", None, None, 4))[0])
    assert "Loop" not in assert_folds(made, cell.kind).onnx_ops


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("start", ["fed", "learned", "encoded"])
def test_other_initial_states(cell, start):
    with graph() as made:
        x = placeholder("x", 2, 4, 4)
        make = {
            "fed": lambda name: placeholder(name, 2, 4),
            "learned": lambda name: tf.tile(weights(1, 4), [2, 1]),
            "encoded": lambda name: x[:, 0] @ weights(4, 4) + weights(4),
        }[start]
        output(tf.stack(unroll(cell(4), x, [make(name) for name in "hc"[: cell.states]])[0]))
    [layer] = assert_folds(made, cell.kind).layers
    assert layer.steps == 4


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("batch", [None, 3])
def test_masked_steps_from_a_zero_state(cell, batch):
    with graph() as made:
        x, live, step = placeholder("x", batch, 4, 6), placeholder("live", batch, 4, dtype="bool"), cell(6)
        states = [tf.zeros([batch or tf.shape(x)[0], 4])] * cell.states
        for time in range(4):
            states = [tf.where(live[:, time, None], *pair) for pair in zip(step(x[:, time], states), states)]
        output(states[0])
    [layer] = assert_folds(made, cell.kind).layers
    assert (layer.steps, layer.masked) == (4, True)


def test_a_diagonal_that_an_optimiser_moved_onto_the_reset_gate():
    class Regrouped(IndyGru):
        def __call__(self, x, states):
            r, z = map(tf.sigmoid, self.products(x, states[0])[:2])
            n = tf.tanh(x @ self.kernel[:, 8:] + states[0] * (self.diagonal[8:] * r))
            return [z * states[0] + (1.0 - z) * n]

    assert assert_folds(simple_model(Regrouped), "GRU").layers[0].steps == 6


def test_a_stack_of_equal_sizes():
    with graph() as made:
        steps = tf.unstack(placeholder("x", None, 4, 4), axis=1)
        for cell in CELLS:
            steps = unroll(cell(4), steps)[0]
        output(tf.stack(steps))
    assert [layer.steps for layer in assert_folds(made, {"RNN": 1, "GRU": 1, "LSTM": 3}).layers] == [4] * 5


def test_one_step_whose_input_is_as_wide_as_its_state():
    with graph() as made:
        h, c = IndyLstm(4)(placeholder("x", None, 4), [placeholder(name, None, 4) for name in "hc"])
        output(h, "next_h"), output(c, "next_c")
    assert {pair.input for pair in assert_folds(made, "LSTM").states} == {"h:0", "c:0"}


def test_a_peephole_that_onnx_lacks_is_no_diagonal():
    class Peeping(IndyLstm):
        def products(self, x, h):
            i, g, f, o = super().products(x, h)
            return i, g + self.c * self.diagonal[:4], f, o

        def __call__(self, x, states):
            self.c = states[1]
            return super().__call__(x, states)

    with graph() as made:
        output(unroll(Peeping(), placeholder("x", 2, 4, 3), [placeholder(name, 2, 4) for name in "hc"])[0][-1])
    assert assert_does_not_fold(made).unfolded


@pytest.mark.parametrize("kind", ["moving_average", "running_sum"])
def test_a_scale_is_no_cell(kind):
    with graph() as made:
        kernel, scale, h = weights(4, 4), weights(4), placeholder("h", None, 4)
        for x in tf.unstack(placeholder("x", None, 4, 4), axis=1):
            h = h * (scale if kind == "moving_average" else 1.0) + x @ kernel
        output(h)
    assert not assert_does_not_fold(made).states


def test_a_slice_by_the_rows_of_another_tensor_still_cuts(tmp_path):
    with graph() as made:
        x, rows = placeholder("x", None, 4), placeholder("rows", None, 1)
        output(tf.slice(x, [0, 1], [tf.shape(rows)[0], 2]))
    report = rewriter.convert(save(made, tmp_path / "slice.pb"), tmp_path / "slice.onnx", verify=False)
    assert_agrees(report, made, {"x:0": normal(5, 4), "rows:0": normal(2, 1)})


def test_a_huge_diagonal_is_not_written_out():
    [left] = assert_does_not_fold(simple_model(lambda: IndRnn(units=50_000), steps=3, batch=1)).unfolded
    assert (left.steps, "limit of 4096 by 4096" in left.reason) == (3, True)


@pytest.mark.parametrize("cell", [IndyLstm, GroupedLstm])
def test_the_limit_for_a_whole_model(cell, monkeypatch):
    monkeypatch.setattr(blocks, "_TOTAL", 10)
    with graph() as made:
        output(unroll(cell(6), placeholder("x", None, 4, 6))[0][-1])
    assert assert_does_not_fold(made).unfolded
