import pytest

from rewriter.testing import assert_does_not_fold, assert_folds
from support import graph, output, placeholder, tf, weights


def normalised(axis=-1, scale_shape=(4,), by_hand=False):
    with graph() as made:
        x, scale, offset = placeholder("x", None, 4, 4), weights(*scale_shape), weights(4)
        mean, variance = tf.nn.moments(x, [axis], keepdims=True)
        if by_hand:
            output((x - mean) * tf.math.rsqrt(variance + 1e-3) * scale + offset)
        else:
            output(tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3))
    return made


@pytest.mark.parametrize("by_hand", [False, True])
def test_becomes_one_node(by_hand):
    report = assert_folds(normalised(by_hand=by_hand), "LayerNormalization", opset=17)
    assert (report.onnx_nodes, report.rules_applied) == (1, {"layer_norm": 1})


def test_near_misses_stay():
    assert_does_not_fold(normalised(axis=1), opset=17)
    assert_does_not_fold(normalised(scale_shape=(4, 1)), opset=17)
    assert_does_not_fold(normalised(), opset=16)
