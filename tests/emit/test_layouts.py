"""ONNX's windows want the channels first. A chain of them turns the data once on the way in, and once out."""

import pytest

from support import assert_agrees, graph, normal, output, placeholder, tf, weights


def conv(x):
    return tf.nn.convolution(x, normal(*[3] * (x.shape.rank - 2), x.shape[-1], 4) / 4, padding="SAME")


def batch_norm(x):
    return tf.nn.batch_normalization(x, weights(4), weights(4) ** 2 + 1, weights(4), weights(4), 1e-3)


BETWEEN = {
    "bias_and_relu": lambda x: tf.nn.relu(tf.nn.bias_add(x, weights(4))),
    "max_pool": lambda x: tf.nn.max_pool(x, 2, 2, "VALID"),
    "average_pool": lambda x: tf.nn.avg_pool(tf.tanh(x), 3, 2, "SAME"),
    "batch_norm": batch_norm,
    "residual": lambda x: x + conv(x),
    "gate": lambda x: tf.tanh(conv(x)) * tf.sigmoid(conv(x)),
    "split_gate": lambda x: (lambda a, b: a * tf.sigmoid(b))(*tf.split(x, 2, -1)),
    "crop": lambda x: x[:, 1:-1],
    "concat": lambda x: tf.concat([x, conv(x)], -1),
    "causal_pad": lambda x: tf.pad(x, [[0, 0], [2, 0]] + [[0, 0]] * (x.shape.rank - 2)),
    "gelu": tf.nn.gelu,
}


@pytest.mark.parametrize("sizes", [(8,), (8, 6)], ids=["1d", "2d"])
@pytest.mark.parametrize("between", BETWEEN)
def test_no_transpose_between_windows(convert, between, sizes):
    with graph() as made:
        output(conv(BETWEEN[between](conv(placeholder("x", None, *sizes, 3)))))
    report = convert(made)
    assert report.onnx_ops["Transpose"] == 2
    assert_agrees(report, made, {"x:0": normal(2, *sizes, 3)})


def test_a_residual_from_the_input_shares_its_transpose(convert):
    with graph() as made:
        x = placeholder("x", None, 8, 4)
        output(conv(x + conv(x)))
    report = convert(made)
    assert report.onnx_ops["Transpose"] == 2
    assert_agrees(report, made, {"x:0": normal(2, 8, 4)})
