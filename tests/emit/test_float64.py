"""float64 is never computed in float32 unasked."""

import numpy as np
import pytest

import rewriter
from support import assert_agrees, graph, normal, output, placeholder, run_onnx, run_tensorflow, tf

KEPT = {
    "product": lambda x: tf.exp(x[:, None] / 50 @ (normal(1, 3).astype("float64") / 3)) + 0.1,
    "acosh": lambda x: tf.acosh(1 + tf.abs(x)),
    "atanh": lambda x: tf.atanh(x / 41),
    "leaky": tf.nn.leaky_relu,
    **{each.__name__: each for each in (tf.tan, tf.sinh, tf.cosh, tf.asinh, tf.nn.selu, tf.nn.softsign, tf.nn.elu)},
    "softplus": lambda x: tf.nn.softplus(x / 4),
}
NARROWED = {
    "Erf": tf.math.erf,
    "Erfc": tf.math.erfc,
    "Atan": tf.atan,
    "Conv": lambda x: tf.nn.conv1d(x[..., None], np.ones((2, 1, 1)), 1, "VALID"),
}


@pytest.mark.parametrize("op", NARROWED)
def test_an_op_that_onnxruntime_lacks_for_it_needs_a_flag(convert, op):
    with graph() as made:
        output(NARROWED[op](placeholder("x", None, 3, dtype="float64")))
    with pytest.raises(rewriter.ConversionError, match=f"float64, for which onnxruntime has no {op}") as refusal:
        convert(made)
    report = convert(made, **refusal.value.suggestions[0])
    assert report.notes == (f"{op} is computed in float32: --allow-float32 is set.",)
    assert_agrees(report, made, {"x:0": normal(2, 3)})


@pytest.mark.parametrize("name", KEPT)
def test_other_ops_keep_every_digit(convert, name):
    with graph() as made:
        output(KEPT[name](placeholder("x", None, dtype="float64")))
    report, feed = convert(made), {"x:0": np.array([-40, -3.3, -0.01, 0, 1e-3, 0.4, 0.7, 1 / 3, 40])}
    assert report.notes == ()
    np.testing.assert_allclose(run_onnx(report.target, feed)["y:0"], run_tensorflow(made, "y:0", feed), rtol=1e-12)
