"""Ops that TensorFlow spells in a roundabout way, or that tf2onnx gets wrong."""

import numpy as np
import pytest

import rewriter
from support import assert_agrees, graph, normal, output, placeholder, save, tf, weights


@pytest.mark.parametrize("length", [9, None])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("axes", [1, 2])
def test_a_dilated_convolution_is_one_conv(tmp_path, length, padding, axes):
    with graph() as made:
        x = placeholder("x", None, length, *[7] * (axes - 1), 4)
        output(tf.nn.convolution(x, weights(*[2] * axes, 4, 5), padding=padding, dilations=3))
    report = rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx")
    assert report.onnx_ops["Conv"] == 1
    assert length is None or (report.onnx_ops["Transpose"] == 2 and report.onnx_nodes <= 4)
    assert_agrees(report, made, *({"x:0": normal(2, length or n, *[7] * (axes - 1), 4)} for n in (5, 12, 13)))


def test_cross_entropy_holds_for_large_logits(tmp_path):
    with graph() as made:
        logits, labels = placeholder("x", None, 3), placeholder("n", None, dtype="int32")
        output(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        output(tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 3, 0.8, 0.1), logits), "z")
    report = rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx")
    assert_agrees(report, made, {"x:0": [[300, -300, 1], [0.5, 0, 2]], "n:0": [1, 2]})


@pytest.mark.parametrize(
    ("low", "high", "bits", "narrow"), [(-1, 1, 8, False), (0.3, 2.2, 4, True), (-3, 0.7, 8, True)]
)
def test_fake_quantisation_uses_tensorflows_grid(tmp_path, low, high, bits, narrow):
    with graph() as made:
        x = placeholder("x", None)
        output(tf.quantization.fake_quant_with_min_max_args(x, low, high, bits, narrow))
        output(tf.quantization.fake_quant_with_min_max_vars(x, float(low), float(high), bits, narrow), "z")
    report = rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx")
    assert_agrees(report, made, {"x:0": np.append(4 * normal(200), 0)})
