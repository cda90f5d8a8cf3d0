"""onnxruntime lacks some ops for float64. Those alone are narrowed, and the summary says so."""

import numpy as np
import pytest

from support import assert_agrees, graph, normal, output, placeholder, run_onnx, run_tensorflow, tf


@pytest.mark.parametrize(("function", "op"), [(tf.math.erf, "Erf"), (tf.atan, "Atan"), (tf.nn.elu, "Elu")])
def test_a_narrowed_op_is_named(convert, function, op):
    with graph() as made:
        output(function(placeholder("x", None, 3, dtype="float64")))
    report = convert(made)
    assert report.notes == (f"onnxruntime has no {op} for float64, so that is computed in float32.",)
    assert_agrees(report, made, {"x:0": normal(2, 3)})


def test_other_ops_keep_every_digit(convert):
    with graph() as made:
        x = placeholder("x", None, 3, dtype="float64")
        output(tf.exp(x @ (normal(3, 3).astype("float64") / 3)) + 0.1)
    report, feed = convert(made), {"x:0": normal(2, 3).astype("float64") / 3}
    assert report.notes == ()
    np.testing.assert_allclose(run_onnx(report.target, feed)["y:0"], run_tensorflow(made, "y:0", feed), rtol=1e-13)
