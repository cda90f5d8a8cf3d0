import pytest

from rewriter.testing import assert_does_not_fold, assert_folds
from support import Gru, Lstm, Rnn, graph, output, placeholder, tf, unroll, v1, weights, zeros


def steps_of(report):
    return [layer.steps for layer in report.layers]


def test_stacked_layers_may_share_weights():
    with graph() as made:
        cell = Lstm(4, 4)
        output(tf.stack(unroll(cell, unroll(cell, placeholder("x", None, 5, 4))[0])[0]))
    assert steps_of(assert_folds(made, {"LSTM": 2})) == [5, 5]


def test_one_cell_over_two_inputs_is_two_chains():
    with graph() as made:
        cell = Lstm()
        output(unroll(cell, placeholder("a", None, 4, 3))[1][0] - unroll(cell, placeholder("b", None, 6, 3))[1][0])
    assert steps_of(assert_folds(made, {"LSTM": 2})) == [4, 6]


def test_an_encoder_starts_a_decoder():
    with graph() as made:
        states = unroll(Lstm(), placeholder("source", None, 4, 3))[1]
        output(tf.stack(unroll(Lstm(), placeholder("target", None, 3, 3), states)[0]))
    assert steps_of(assert_folds(made, {"LSTM": 2})) == [4, 3]


def test_a_mixed_stack_with_residual_connections():
    with graph() as made:
        steps = tf.unstack(placeholder("x", None, 12, 4), axis=1)
        for cell in (Lstm(4), Gru(4), Rnn(4)):
            steps = [x + h for x, h in zip(steps, unroll(cell, steps)[0])]
        output(tf.stack(steps, 1))
    assert assert_folds(made, {"LSTM": 1, "GRU": 1, "RNN": 1}).onnx_nodes < 15


@pytest.mark.parametrize("cell", [Lstm, Gru])
def test_all_sizes_one(cell):
    with graph() as made:
        output(unroll(cell(1, 1), placeholder("x", 1, 1, 1))[1][0])
    assert steps_of(assert_folds(made, cell.__name__.upper())) == [1]


@pytest.mark.parametrize("cell", [Lstm, Gru, Rnn])
def test_a_zero_state_that_the_optimiser_folded_away(cell):
    from tensorflow.python.grappler import tf_optimizer

    with graph() as made:
        made.add_to_collection("train_op", output(tf.stack(unroll(cell(), placeholder("x", 2, 6, 3))[0])).op)
        optimised = tf_optimizer.OptimizeGraph(v1.ConfigProto(), v1.train.export_meta_graph())
    assert len(optimised.node) < len(made.as_graph_def().node)
    assert steps_of(assert_folds(optimised, cell.__name__.upper())) == [6]


def test_a_first_step_with_other_weights_does_not_join_the_chain(convert):
    with graph() as made:
        first, *rest = tf.unstack(placeholder("x", 2, 5, 3), axis=1)
        i, g, _, o = Lstm().products(first, tf.zeros([2, 4]))
        c = tf.sigmoid(i) * tf.tanh(g)
        output(unroll(Lstm(), rest, [tf.sigmoid(o) * tf.tanh(c), c])[1][0])
    assert steps_of(convert(made)) == [4]


def test_one_learned_state_serves_the_whole_batch():
    with graph() as made:
        x, w, r, h, outputs = placeholder("x", None, 4, 3), weights(3, 4), weights(4, 4), weights(1, 4), []
        for step in tf.unstack(x, axis=1):
            h = tf.tanh(step @ w + h @ r)
            outputs.append(h)
        output(tf.stack(outputs))
    assert "stored, non-zero" in assert_folds(made, "RNN").notes[0]


def test_a_state_that_is_a_concat_of_two_others():
    with graph() as made:
        x, w, r = placeholder("x", None, 4, 3), weights(3, 8), weights(8, 8)
        h = tf.concat([unroll(Gru(), x)[1][0], unroll(Lstm(), x)[1][0]], 1)
        for step in tf.unstack(x, axis=1):
            h = tf.tanh(step @ w + h @ r)
        output(h)
    assert steps_of(assert_folds(made, {"GRU": 1, "LSTM": 1, "RNN": 1})) == [4, 4, 4]


def test_an_inner_cell_state_that_is_used_splits_the_chain(convert):
    with graph() as made:
        cell, steps = Lstm(), tf.unstack(placeholder("x", None, 7, 3), axis=1)
        middle = unroll(cell, steps[:3])[1]
        output(unroll(cell, steps[3:], middle)[1][0] + middle[1])
    report = convert(made)
    assert steps_of(report) == [3, 4]
    assert "split" in report.unfolded[0].reason


def test_only_the_steps_that_feed_themselves_are_left(convert):
    with graph() as made:
        cell = Lstm(4, 4)
        outputs, states = unroll(cell, placeholder("x", None, 5, 4))
        for _ in range(3):
            states = cell(tf.nn.softmax(states[0]), states)
            outputs.append(states[0])
        output(tf.stack(outputs))
    report = convert(made)
    assert steps_of(report) == [5]
    assert [(left.steps, "earlier step's result" in left.reason) for left in report.unfolded] == [(3, True)]


def test_two_layers_that_feed_each_other():
    with graph() as made:
        x, lower, upper = placeholder("x", None, 4, 3), Gru(3 + 4), Gru(4)
        a = b = zeros(x, 4)
        for step in tf.unstack(x, axis=1):
            [a] = lower(tf.concat([step, b], 1), [a])
            [b] = upper(a, [b])
        output(b)
    assert [left.steps for left in assert_does_not_fold(made).unfolded] == [4]  # they are rolled as one


def test_zoneout_is_not_folded_step_by_step():
    with graph() as made:
        cell = Lstm()

        def zoneout(x, states):
            return [0.9 * new + 0.1 * old for new, old in zip(cell(x, states), states)]

        x = placeholder("x", None, 5, 3)
        output(unroll(zoneout, x, [zeros(x, 4)] * 2)[1][0])
    [left] = assert_does_not_fold(made).unfolded
    assert (left.steps, left.reason) == (5, "the state is changed between steps, by Add")


def test_a_change_of_weights_is_told(convert):
    with graph() as made:
        cell, steps = Lstm(), tf.unstack(placeholder("x", None, 6, 3), axis=1)
        states = unroll(cell, steps[:3])[1]
        cell.bias += [0.0] * 8 + [0.05] * 4 + [0.0] * 4
        output(unroll(cell, steps[3:], states)[1][0])
    assert "forget biases differ by up to 0.05" in convert(made).notes[0]


def test_directions_of_unequal_size_are_two_nodes():
    with graph() as made:
        x = placeholder("x", None, 5, 3)
        output(tf.concat([unroll(Gru(), x)[1][0], unroll(Gru(units=2), x[:, ::-1])[1][0]], 1))
    assert [layer.direction for layer in assert_folds(made, {"GRU": 2}).layers] == ["forward", "reverse"]


def test_a_backward_run_that_starts_from_the_forward_one_stays_apart():
    with graph() as made:
        x = placeholder("x", None, 5, 3)
        output(unroll(Gru(), x[:, ::-1], unroll(Gru(), x)[1])[1][0])
    assert_folds(made, {"GRU": 2})


def test_a_masked_step_whose_raw_result_escapes_is_not_masked(convert):
    with graph() as made:
        x, live, cell = placeholder("x", None, 4, 3), placeholder("live", None, 4, dtype="bool"), Gru()
        h, raw = zeros(x, 4), []
        for time in range(4):
            raw += cell(x[:, time], [h])
            h = tf.where(live[:, time, None], raw[-1], h)
        output(tf.stack(raw))
    assert not any(layer.masked for layer in convert(made).layers)
