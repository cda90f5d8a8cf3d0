"""Ops whose ONNX namesakes differ where ordinary draws do not look."""

import math

import numpy as np
import pytest

import rewriter
from support import Gru, Lstm, assert_agrees, graph, loop, normal, output, placeholder, run_onnx, tf, unroll


def test_erfc_keeps_its_tail(convert):
    with graph() as made:
        output(tf.math.erfc(placeholder("x", None)))
    x = np.float32([*np.linspace(-9, 9, 721), -np.inf, np.inf, 40])
    got = run_onnx(convert(made).target, {"x:0": x})["y:0"]
    np.testing.assert_allclose(got, np.float32([math.erfc(each) for each in x]), rtol=6e-6)


@pytest.mark.parametrize("change", [tf.strings.lower, tf.strings.upper])
def test_case_changes_only_for_ascii(convert, change):
    with graph() as made:
        output(change(placeholder("x", None, 3, dtype="string")))
    words = [["École", "STRAßE", ""], ["İi", "éa 日本", "MiXed"]]
    assert_agrees(convert(made), made, {"x:0": words})


def test_the_case_of_other_letters_is_refused(convert):
    with graph() as made:
        output(tf.strings.lower(placeholder("x", None, dtype="string"), "utf-8"))
    with pytest.raises(rewriter.ConversionError, match="StringLower"):
        convert(made)


LAYERS = {
    "last step": lambda x: unroll(Lstm(), x)[0][-1],
    "loop": lambda x: loop(Gru(), x)[0],
    "backwards": lambda x: loop(Gru(), x[:, ::-1])[0][:, ::-1],
    "stacked and pooled": lambda x: tf.reduce_max(tf.stack(unroll(Gru(4), unroll(Lstm(), x)[0])[0]), 0),
    "from a state": lambda x: unroll(Gru(), x[:, 2:], [tf.tile(x[:, 1, :2], [1, 2])])[0][-1],
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_test_for_nan_behind_a_layer_gets_tensorflows_answer(convert, name):
    with graph() as made:
        y = LAYERS[name](placeholder("x", None, 5, 3))
        output(tf.where(tf.math.is_nan(y), -7.0, y))
    report, x = convert(made, outputs="y"), normal(4, 5, 3)
    x[0, 1, 0] = x[2, 4, 2] = np.nan
    assert report.layers and -7 in run_onnx(report.target, {"x:0": x})["y:0"]
    assert_agrees(report, made, {"x:0": x})
