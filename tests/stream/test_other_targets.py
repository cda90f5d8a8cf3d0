"""tract, MNN and plain ops, small weights, and the state outside Python."""

import json

import numpy as np
import onnx
import pytest

import rewriter
from rewriter._base.targets import TARGETS, Target
from rewriter.runtime import Stream
from support import (
    FIXTURES,
    Gru,
    Lstm,
    Rnn,
    assert_agrees,
    assert_close,
    graph,
    imported,
    normal,
    output,
    placeholder,
    run_tensorflow,
    simple_model,
    tf,
    unroll,
)


def backwards():
    with graph() as made:
        output(tf.stack(unroll(Lstm(), placeholder("x", None, 6, 3)[:, ::-1])[0][::-1], 1))
    return made


def masked():
    with graph() as made:
        x = placeholder("x", None, 6, 3)
        output(simple_head(x) * tf.cast(tf.reduce_any(x > 0, 2, keepdims=True), "float32"))
    return made


def simple_head(x):
    return tf.stack(unroll(Lstm(), x)[0], 1)


MODELS = {
    "an early reset": lambda: simple_model(Gru),
    "a ReLU": lambda: simple_model(lambda: Rnn(activation=tf.nn.relu)),
    "backwards": backwards,
    "a mask": masked,
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("target", "runtime"), [("tract", "tract"), ("mnn", "MNN")])
def test_the_check_runs_in_the_target(convert, name, target, runtime):
    report = convert(made := MODELS[name](), runtime=target)
    assert [each.split()[0] for each in report.verification.runtimes] == [runtime]
    assert_agrees(report, made, {"x:0": normal(2, 6, 3)})


def test_what_the_target_gets_wrong_is_not_written(convert, monkeypatch, tmp_path):
    monkeypatch.setitem(TARGETS, "mnn", Target("MNN", packages=("MNN",)))
    with pytest.raises(rewriter.MismatchError, match="In MNN"):
        convert(simple_model(Gru), runtime="mnn")
    assert not (tmp_path / "model.onnx").exists()


def test_the_default_file_names_its_risks_and_all_outputs(convert):
    report = convert(simple_model(Gru))
    assert [each.otherwise for each in report.decisions if "in silence" in each.what] == ["--target mnn"]
    report = convert(simple_model(Lstm))
    [node] = (node for node in onnx.load(report.target).graph.node if node.op_type == "LSTM")
    assert len(node.output) == 3 and all(node.output) and not any("in silence" in note for note in report.notes)


def test_one_plain_step_with_its_state(convert):
    source, x = FIXTURES / "classifier.pb", normal(1, 32, 6)
    report = convert(source, runtime="plain", stream=True, steps=1, batch_size=1)
    assert report.opset == 13 and not {"LSTM", "Loop", "Scan", "If", "Shape"} & set(report.onnx_ops)
    assert len(report.verification.runtimes) == 2
    stream = Stream(report.target)
    scores = [stream(step)["scores:0"] for step in np.split(x, 32, 1)]
    assert_close(scores[-1], run_tensorflow(imported(source), "scores:0", {"x:0": x, "keep_prob:0": 1}))
    with pytest.raises(rewriter.RewriterError, match="static shapes"):
        convert(source, runtime="plain")


def test_tensorrt_gets_no_dft_and_no_late_opset(convert):
    with graph() as made:
        output(tf.abs(tf.signal.rfft(placeholder("x", None, 2048))))
    with pytest.raises(rewriter.ConversionError, match="TensorRT takes no DFT"):
        convert(made, runtime="tensorrt")
    with pytest.raises(rewriter.RewriterError, match="TensorRT ends at opset 24"):
        convert(simple_model(), runtime="tensorrt", opset=25)


@pytest.mark.parametrize(("dtype", "share", "error"), [("float16", 0.52, 0.002), ("int8", 0.28, 0.03)])
@pytest.mark.parametrize("cell", [Lstm, Gru])
def test_small_weights(convert, tmp_path, cell, dtype, share, error):
    with graph() as made:
        x = tf.nn.conv1d(placeholder("x", None, 3, 32), normal(1, 32, 96) / 6, 1, "VALID")
        layer = cell(96, 96)
        layer.kernel = normal(*layer.kernel.shape) / 14
        output(unroll(layer, x)[1][0] @ (normal(96, 64) / 10))
    exact = convert(made, expose_state=True)
    size, x = (tmp_path / "model.onnx").stat().st_size, normal(2, 3, 32)
    small = convert(made, "unavailable", expose_state=True, weights=dtype)
    assert (tmp_path / "model.onnx").stat().st_size < share * size and small.states == exact.states
    assert {node.domain for node in onnx.load(small.target).graph.node} == {""}
    difference = np.abs(Stream(small.target)(x)["y:0"] - run_tensorflow(made, "y:0", {"x:0": x})).max()
    assert 0 < difference < error and small.verification.max_error > 0


def test_the_sidecar_holds_the_pairs_and_the_timing(convert, tmp_path):
    report = convert(FIXTURES / "classifier.pb", stream=True, sidecar=tmp_path / "model.json")
    written = json.loads((tmp_path / "model.json").read_text())
    assert [(s["input"], s["output"], s["shape"]) for s in written["states"]] == [
        (pair.input, pair.output, [None, 16]) for pair in report.states
    ]
    assert written["stream"]["inputs"]["x:0"]["multiple"] == 1


def test_mnn_keeps_an_output_that_a_relu_reads(convert):
    with graph() as made:
        x = placeholder("x", 2, 3)
        output(tf.nn.relu(tf.add(x, x * x, name="total")))
    report = convert(made, runtime="mnn", outputs="total,y")
    assert len(report.verification.runtimes) == 1
    assert_agrees(report, made, {"x:0": normal(2, 3)})


def test_a_stream_that_must_know_its_end_runs_without_int64(convert):
    with graph() as made:
        x = tf.nn.conv1d(placeholder("x", None, None, 3), normal(3, 3, 3), 1, "SAME")
        output(tf.reduce_mean(tf.nn.max_pool1d(tf.tanh(x), 2, 2, "VALID"), 1))
    report = convert(made, runtime="plain", stream=True, steps=2, batch_size=1)
    assert "length" in [pair.input for pair in report.states]
    assert (len(report.verification.runtimes), report.verification.caveats) == (2, ())
