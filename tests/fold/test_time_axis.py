import pytest

from rewriter.testing import assert_folds
from support import Lstm, graph, output, placeholder, tf, unroll, weights


def embedded(batch, steps):
    ids, table = placeholder("x", batch, steps, dtype="int32"), weights(9, 3)
    return [tf.gather(table, ids[:, time]) for time in range(steps)]


def dense_with_context(batch, steps):
    x, context, kernel = placeholder("x", batch, steps, 3), placeholder("context", batch, 2), weights(5, 3)
    return [tf.nn.relu(tf.concat([step, context], 1) @ kernel) for step in tf.unstack(x, axis=1)]


def convolved(batch, steps):
    x, kernel = placeholder("x", batch, steps, 4, 4, 2), weights(2, 2, 2, 3)
    return [tf.reduce_mean(tf.nn.conv2d(step, kernel, 1, "VALID"), [1, 2]) for step in tf.unstack(x, axis=1)]


BEFORE = {
    "split_and_squeeze": lambda n, t: [tf.squeeze(s, 1) for s in tf.split(placeholder("x", n, t, 3), t, 1)],
    "split_rows": lambda n, t: tf.split(tf.reshape(tf.transpose(placeholder("x", n, t, 3), [1, 0, 2]), [-1, 3]), t),
    "split_columns": lambda n, t: tf.split(placeholder("x", n, t * 3), t, 1),
    "slice_and_reshape": lambda n, t: (lambda x: [tf.reshape(x[:, k : k + 1], [-1, 3]) for k in range(t)])(
        placeholder("x", n, t, 3)
    ),
    "time_last": lambda n, t: tf.unstack(placeholder("x", n, 3, t), axis=2),
    "every_other": lambda n, t: tf.unstack(placeholder("x", n, 2 * t, 3), axis=1)[::2],
    "repeated": lambda n, t: [placeholder("x", n, 3)] * t,
    "embedded": embedded,
    "dense_with_context": dense_with_context,
    "convolved": convolved,
}
AFTER = {
    "rows": lambda hs: tf.concat(hs, 0),
    "columns": lambda hs: tf.reshape(tf.concat(hs, 1), [-1, 4]),
    "expanded": lambda hs: tf.concat([h[:, None] for h in hs], 1),
    "add_n": tf.add_n,
    "python_sum": sum,
    "argmax": lambda hs: (lambda kernel: tf.stack([tf.argmax(tf.nn.softmax(h @ kernel), 1) for h in hs], 1))(
        weights(4, 3)
    ),
    "later_half_reversed": lambda hs: tf.stack(hs[: len(hs) // 2 : -1]),
}


def sizes(before, after, batch):
    counts = []
    for steps in (8, 14):
        with graph() as made:
            output(after(unroll(Lstm(), before(batch, steps))[0]))
        counts.append(assert_folds(made, "LSTM").onnx_nodes)
    return counts


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("name", BEFORE)
def test_steps_cut_from_one_tensor(name, batch):
    short, long = sizes(BEFORE[name], tf.stack, batch)
    assert short == long < 25


@pytest.mark.parametrize("name", AFTER)
def test_steps_joined_again(name):
    short, long = sizes(BEFORE["time_last"], AFTER[name], None)
    assert short == long < 20


def test_a_placeholder_for_each_step():
    with graph() as made:
        output(unroll(Lstm(), [placeholder(f"x{time}", None, 3) for time in range(3)])[1][0])
    assert len(assert_folds(made, "LSTM").inputs) == 3
