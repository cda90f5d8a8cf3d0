"""Ops are put in normal form and written out again. TensorFlow is the judge of both."""

import numpy as np
import onnx
import pytest

import rewriter
from support import FIXTURES, graph, output, placeholder, python, run_onnx, simple_model, tf, weights

OPS = {
    "slices": lambda x: [x[:, 1], x[:, -2:], x[..., ::-1], x[:, None, 1:5:2, 0], x[:, 4:1:-1], x[-1], x[:, :0]],
    "slice": lambda x: [tf.slice(x, [0, 1, 0], [-1, 2, -1]), tf.slice(x, [0, 0, 0], [tf.shape(x)[0], 1, 2])],
    "splits": lambda x: [*tf.split(x, [1, -1, 2], 1), *tf.split(x, 2, -1)],
    "layout": lambda x: [tf.reshape(x, [-1, 8]), tf.squeeze(x[:, :1], 1), tf.reverse(x, [0, 2]), tf.tile(x, [1, 2, 1])],
    "joins": lambda x: [tf.concat([x, x * 2], -1), tf.stack([x, -x], -1), tf.concat(tf.unstack(x, axis=1)[::-1], 0)],
    "reductions": lambda x: [tf.reduce_mean(x, [1]), tf.reduce_max(x), tf.reduce_any(x > 1, -1), tf.argmax(x, 1)],
    "tensordot": lambda x: [tf.tensordot(x, weights(4, 5), 1), tf.matmul(x, x, transpose_b=True)],
    "select": lambda x: [tf.compat.v1.where(x[:, 0, 0] > 0, x, -x), tf.where(x > 0, 1.0, x)],
    "window": lambda x: [tf.nn.max_pool1d(tf.nn.conv1d(x, weights(3, 4, 2), 1, "VALID") + weights(2), 2, 2, "SAME")],
    "batch_norm": lambda x: tf.compat.v1.nn.fused_batch_norm(
        x[:, None], weights(4), weights(4), weights(4), weights(4) ** 2, is_training=False
    )[:1],
    "unknown_to_us": lambda x: [*tf.math.top_k(x, 2), tf.einsum("nti,nsi->nts", x, x), tf.cumsum(x, 1, reverse=True)],
    "one_hot": lambda x: [
        tf.one_hot(tf.argmax(x, 2), 4),
        tf.gather(x, [3, 0], axis=1),
        tf.pad(x, [[0, 0], [1, 2], [0, 0]]),
    ],
    "the_input_itself": lambda x: [x, x, tf.shape(x)],
}


@pytest.mark.parametrize("name", OPS)
def test_agrees_with_tensorflow(convert, name):
    with graph() as made:
        count = len([output(result) for result in OPS[name](placeholder("x", None, 6, 4))])
    assert len(convert(made).outputs) == count


def test_nan_on_the_side_that_is_not_selected_does_not_leak(convert):
    with graph() as made:
        x = placeholder("x", 2)
        output(tf.where(x > 0, tf.sqrt(x), 0.0))
    assert run_onnx(convert(made).target, {"x:0": np.float32([-1, 4])})["y:0"].tolist() == [0, 2]


@pytest.mark.parametrize("functional", [False, True])
def test_a_branch_runs_only_when_it_is_taken(convert, functional):
    with graph(control_flow_v2=functional) as made:
        x = placeholder("x", None, 3)
        output(tf.cond(tf.shape(x)[0] > 2, lambda: x[2] * 2, lambda: x[0]))
    report = convert(made)
    assert report.onnx_ops["If"] == 1
    assert run_onnx(report.target, {"x:0": np.ones((1, 3), "f")})["y:0"].tolist() == [1, 1, 1]


def test_an_unsupported_op_is_named_with_its_node(convert):
    with graph() as made:
        output(tf.math.lgamma(placeholder("x", 2), name="odd/one"))
    with pytest.raises(rewriter.ConversionError, match=r"'odd/one' \(Lgamma\) has no ONNX form"):
        convert(made)


@pytest.mark.parametrize("opset", range(13, 19))
def test_opsets(convert, opset):
    report = convert(FIXTURES / "tf1" / "keras_masked_dropout.pb", opset=opset)
    assert [(entry.domain, entry.version) for entry in onnx.load(report.target).opset_import] == [("", opset)]


def test_weights_are_initializers_stored_once(convert):
    model = onnx.load(convert(simple_model()).target)
    floats = {t.name: list(t.dims) for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    assert floats == {"LSTM_1.W": [1, 16, 3], "LSTM_1.R": [1, 16, 4], "LSTM_1.B": [1, 32]}


def test_the_last_step_is_read_from_the_final_state(convert):
    nodes = onnx.load(convert(FIXTURES / "classifier.pb").target).graph.node
    assert [node.op_type for node in nodes].count("Transpose") == 1
    read = {name for node in nodes for name in node.input}
    assert [node.output[0] in read for node in nodes if node.op_type == "LSTM"] == [True, False]


def test_the_same_input_gives_the_same_bytes_in_any_process(tmp_path, monkeypatch):
    sources = [FIXTURES / "tf1" / f"{name}.pb" for name in ("dynamic_cell_clip", "keras_masked_dropout")]
    script = (
        "import sys, rewriter\nfor a in sys.argv[2:]: rewriter.convert(a, sys.argv[1] + a[-8:] + '.onnx', verify=False)"
    )
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    assert python("-c", script, f"{tmp_path}/", *reversed(sources)).returncode == 0
    for source in sources:
        rewriter.convert(source, tmp_path / "here.onnx", verify=False)
        assert (tmp_path / "here.onnx").read_bytes() == (tmp_path / f"{source.name[-8:]}.onnx").read_bytes()
