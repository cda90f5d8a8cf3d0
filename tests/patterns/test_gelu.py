import math

import numpy as np
import onnx
import pytest

from support import assert_agrees, graph, output, placeholder, tf

FORMS = {
    "exact": (tf.nn.gelu, b"none"),
    "tanh": (lambda x: tf.nn.gelu(x, approximate=True), b"tanh"),
    "older_tensorflow": (lambda x: 0.5 * x * (1.0 + tf.math.erf(x / 1.4142135623730951)), b"none"),
    "bert_exact": (lambda x: x * (0.5 * (1.0 + tf.math.erf(x / tf.sqrt(2.0)))), b"none"),
    "bert_tanh": (
        lambda x: x * (0.5 * (1.0 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * tf.pow(x, 3))))),
        b"tanh",
    ),
}
FEED = {"x:0": np.concatenate([np.linspace(-6, 6, 49), [-1e4, -30, 1e-20, 30, 1e4]])}


def model(function, dtype="float32"):
    with graph() as made:
        output(function(placeholder("x", None, dtype=dtype)))
    return made


@pytest.mark.parametrize("form", FORMS)
def test_one_node_from_opset_20(convert, form):
    function, approximation = FORMS[form]
    report = convert(made := model(function), opset=20)
    assert report.onnx_ops == {"Gelu": 1}
    [node] = onnx.load(report.target).graph.node
    assert next((attribute.s for attribute in node.attribute), b"none") == approximation
    assert_agrees(report, made, FEED)


@pytest.mark.parametrize("form", ["exact", "tanh"])
def test_plain_ops_at_the_default_opset(convert, form):
    report = convert(made := model(FORMS[form][0]))
    assert (report.opset, "Gelu" in report.onnx_ops) == (15, False)
    assert_agrees(report, made, FEED)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(lambda x: 0.5 * x * (1.0 + tf.math.erf(x / 1.41)), "float32"), (FORMS["tanh"][0], "float64")],
    ids=["another_constant", "float64"],
)
def test_a_near_miss_is_left_alone(convert, function, dtype):
    report = convert(made := model(function, dtype), opset=20)
    assert "Gelu" not in report.onnx_ops
    assert_agrees(report, made, FEED)
