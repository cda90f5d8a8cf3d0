import json
import shutil

import numpy as np
import pytest

import rewriter
from rewriter._language.library import BUILT_IN, built_in_patterns, load_library
from support import Cell, assert_agrees, graph, loop, output, placeholder, save, tf, unroll, v1, weights


@pytest.fixture
def rule_file(tmp_path):
    def write(result, arguments="x", options=""):
        text = f"from rewriter.patterns import *\n@rule({options})\ndef mine({arguments}):\n    return {result}\n"
        (path := tmp_path / "mine.py").write_text(text)
        return path

    return write


@pytest.fixture
def explain(cli, tmp_path):
    return lambda made, *flags: json.loads(cli("explain", save(made, tmp_path / "m.pb"), "--json", *flags).out)


def applied_to_rows(function):
    with graph() as made:
        output(function(placeholder("x", None, 3)))
    return made


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("op.Sigmiod(x), onnx_op.Sigmoid(x)", "TensorFlow has no op 'Sigmiod'; the nearest name is 'Sigmoid'"),
        ("op.Lgama(x), onnx_op.Abs(x)", "the nearest name is 'Lgamma'"),
        ("op.Lgamma(x), onnx_op.SoftPlus(x)", "ONNX has no op 'SoftPlus'; the nearest name is 'Softplus'"),
        ("op['Custom'](x), onnx_op.Mul(x, lambda w: 1)", "'w' is none of the rule's arguments"),
    ],
)
def test_a_wrong_name_is_an_error(rule_file, result, message):
    with pytest.raises(rewriter.LoadError, match=f"mine.py:4 is broken: .*{message}"):
        load_library([rule_file(result)])


@pytest.mark.parametrize("form", ["op.AddV2(x, 1)", "op.AcmeWarpDrive(x)"])
def test_a_name_that_is_no_slip_loads(rule_file, form):
    assert len(load_library([rule_file(f"{form}, onnx_op.Abs(x)")]).rules) == len(load_library([]).rules) + 1


def test_the_built_in_patterns_pass_as_a_contributors(tmp_path):
    copy = shutil.copytree(BUILT_IN, tmp_path / "copy")
    assert len(load_library([copy]).patterns) == 2 * len(built_in_patterns())


def test_a_rule_computes_an_operand_and_an_attribute(rule_file, convert):
    replacement = "onnx_op.Gemm(x, lambda w: w.value.T, transB=1, alpha=lambda d: 1 / d.value)"
    mine = rule_file(f"op.MatMul(x, w) / d, {replacement}", "x, w, d")
    made = applied_to_rows(lambda x: x @ weights(3, 2) / 4)
    report = convert(made, patterns=mine)
    assert report.rules_applied == {"mine": 1}
    assert_agrees(report, made, {"x:0": [[1, -2, 3]]})
    assert not convert(applied_to_rows(lambda x: x @ tf.transpose(x) / 4), patterns=mine).rules_applied


def test_explain_covers_rules(rule_file, explain):
    def finding(function, options=""):
        mine = rule_file("op.Log(op.Exp(x) + 1), onnx_op.Softplus(x)", options=options)
        [found] = explain(applied_to_rows(function), "--patterns", mine, "--pattern", "mine")["rules"]
        return found

    def softplus(x):
        return tf.math.log(tf.exp(x) + 1)

    assert finding(softplus)["applied"] == ["Log"]
    assert finding(softplus, "opset=19")["skipped"] == ["Log"]
    assert finding(softplus, "where=lambda x: False")["miss"]["refused"]
    [stop] = finding(lambda x: tf.math.log(tf.exp(x) + 2))["miss"]["stops"]
    assert (stop["node"], stop["expected"]) == ("add", "1 in place of 2")


class SquaredState(Cell):
    def __call__(self, x, states):
        return [tf.nn.relu(x @ self.kernel[:3] + self.bias * tf.square(states[0]))]


class ClippedGru(Cell):
    gates = 3

    def __call__(self, x, states):
        r, z = map(tf.sigmoid, self.products(x, states[0])[:2])
        n = tf.tanh(tf.clip_by_value(self.products(x, r * states[0])[2], -0.5, 0.5))
        return [z * states[0] + (1 - z) * n]


@pytest.mark.parametrize("form", ["unrolled", "while", "frames"])
@pytest.mark.parametrize(("cell", "closest"), [(SquaredState, "rnn"), (ClippedGru, "gru_reset_before")])
def test_only_the_closest_cell_is_named(explain, cell, closest, form):
    with graph(control_flow_v2=form != "frames") as made:
        x = placeholder("x", None, 6, 3)
        output(tf.stack(unroll(cell(), x)[0], 1) if form == "unrolled" else loop(cell(), x)[0])
    assert [(miss["pattern"], miss["in_loop"]) for miss in explain(made)["misses"]] == [(closest, form != "unrolled")]


@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize("shape", [(1, 6), (None, 6), (2, 5, 6), (None, None, 6)])
def test_layer_norm_by_fused_batch_norm(convert, shape, is_fresh):
    with graph() as made:
        x = placeholder("x", *shape)
        rows = tf.reduce_prod(tf.shape(x)[:-1])
        packed = tf.reshape(x, [1, rows, 6, 1])
        y = v1.nn.fused_batch_norm(packed, tf.ones([rows]), tf.zeros([rows]), data_format="NCHW")[0]
        scale, offset = (tf.ones(6), tf.zeros(6)) if is_fresh else (weights(6), weights(6))
        output(tf.reshape(y, tf.shape(x)) * scale + offset)
    report = convert(made, opset=17)
    assert report.onnx_ops == {"LayerNormalization": 1}
    assert_agrees(report, made, {"x:0": np.random.default_rng(1).normal(size=[size or 3 for size in shape])})
