"""The opset is 15 unless it is given, or an op needs more."""

import onnx
import pytest

import rewriter
from rewriter._base.targets import OPSETS
from support import assert_agrees, graph, normal, output, placeholder, save, simple_model, tf, weights


def versions(report):
    model = onnx.load(report.target)
    [entry] = model.opset_import
    assert entry.version == report.opset
    return entry.version, model.ir_version


def bitwise_model():
    with graph() as made:
        ids = placeholder("ids", None, 3, dtype="int32")
        output(tf.reduce_max(tf.bitwise.bitwise_and(ids, 6, name="bits"), 1))
    return made


def test_the_default_is_15(convert):
    report = convert(simple_model())
    assert versions(report) == (15, 8)
    assert not any("opset" in note for note in report.notes)


@pytest.mark.parametrize(("opset", "ir_version"), [(13, 7), (14, 7), (18, 8), (19, 9), (20, 9), (21, 10), (23, 11)])
def test_the_ir_version_is_the_oldest_that_the_opset_allows(convert, opset, ir_version):
    report = convert(made := simple_model(), opset=opset)
    assert versions(report) == (opset, ir_version)
    assert_agrees(report, made, {"x:0": normal(2, 6, 3)})


@pytest.mark.parametrize("opset", [OPSETS[0], *OPSETS[4:]])
def test_ops_whose_form_changes_with_the_opset(convert, opset):
    with graph() as made:
        x = placeholder("x", None, 6, 4)
        pooled = tf.nn.avg_pool1d(tf.nn.conv1d(x, weights(3, 4, 2), 1, "SAME"), 2, 2, "SAME")
        for result in (pooled, tf.reduce_mean(x, 1), tf.reduce_any(x > 1, 2), *tf.split(x, 2, 1), *tf.math.top_k(x, 2)):
            output(result)
    assert_agrees(convert(made, status="skipped", verify=False, opset=opset), made, {"x:0": normal(2, 6, 4)})


def test_an_op_that_needs_more_raises_it_with_a_note(convert):
    report = convert(made := bitwise_model())
    assert versions(report) == (18, 8)
    assert "Raised the opset from 15: 'bits' (BitwiseAnd) needs 18." in report.notes
    assert_agrees(report, made, {"ids:0": [[1, 2, 3], [-1, 8, 9]]})


def test_comparing_strings_needs_19(convert):
    with graph() as made:
        output(tf.equal(tf.gather(["a", "bc"], placeholder("ids", None, dtype="int32")), "a"))
    report = convert(made)
    assert versions(report) == (19, 9)
    assert_agrees(report, made, {"ids:0": [0, 1, 0]})


def test_an_opset_that_is_given_is_never_raised(cli, tmp_path):
    result = cli(save(bitwise_model(), tmp_path / "model.pb"), tmp_path / "out.onnx", "--opset", 15)
    assert (result.status, (tmp_path / "out.onnx").exists()) == (1, False)
    assert "'bits' (BitwiseAnd) needs opset 18" in result.err
    assert "--opset 18" in result.err


def test_an_opset_past_the_last_is_refused(convert):
    with pytest.raises(rewriter.UsageError, match="is not supported"):
        convert(simple_model(), opset=OPSETS[-1] + 1)
