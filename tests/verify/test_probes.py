"""A wrong layer is caught even where the outputs hide it, and the message says where the models part."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rewriter
from rewriter._app import conversion
from rewriter._ir import ops
from support import Gru, Lstm, assert_agrees, graph, loop, normal, output, placeholder, tf, unroll, weights

HEADS = {"softmax": tf.nn.softmax, "argmax": lambda logits: tf.argmax(logits, 1)}
LAYERS = {"unrolled": lambda cell, x: tf.stack(unroll(cell, x)[0], 1), "loop": lambda cell, x: loop(cell, x)[0]}


def classifier(head, layer):
    """One class always wins by far, so the output says nothing of the layers."""
    with graph() as made:
        x = placeholder("x", None, 5, 3)
        with tf.name_scope("first"):
            x = LAYERS[layer](Lstm(), x)
        with tf.name_scope("second"):
            x = LAYERS[layer](Gru(4), x)[:, -1]
        output(HEADS[head](x @ weights(4, 3) + np.float32([200, 0, 0])))
    return made


def spoil(path, name):
    model = onnx.load(path)
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) * np.float32(1.05), name))
    onnx.save(model, path)


@pytest.mark.parametrize(("bias", "scope"), [("LSTM_1.B", "first"), ("GRU_1.B", "second")])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("head", HEADS)
def test_verify_catches_a_layer_that_the_output_hides(convert, cli, head, layer, bias, scope):
    report = convert(made := classifier(head, layer))
    spoil(report.target, bias)
    assert_agrees(report, made, {"x:0": normal(9, 5, 3)})
    result = cli("verify", report.source, report.target)
    assert result.status == 1
    assert f"The first node that differs is '{scope}/" in result.err


@pytest.mark.parametrize(("bias", "scope"), [("LSTM_1.B", "first"), ("GRU_1.B", "second")])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("head", HEADS)
def test_a_conversion_catches_it_and_writes_nothing(convert, monkeypatch, tmp_path, head, layer, bias, scope):
    def save_wrongly(model, path, external, save=conversion.save):
        proto = save(model, path, external)
        spoil(path, bias)
        return proto

    monkeypatch.setattr(conversion, "save", save_wrongly)
    with pytest.raises(rewriter.MismatchError, match=f"The first node that differs is '{scope}/"):
        convert(classifier(head, layer))
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("head", HEADS)
def test_a_wrong_ordinary_op_is_named_and_not_the_ones_after_it(convert, monkeypatch, head):
    with graph() as made:
        x = tf.sin(placeholder("x", None, 3) @ weights(3, 4), name="culprit")
        output(HEADS[head](tf.cos(x) @ weights(4, 3) + np.float32([200, 0, 0])))
    monkeypatch.setattr(ops.Sin, "onnx", lambda self, b, x: b.op("Tanh", x))
    with pytest.raises(rewriter.MismatchError, match="The first node that differs is 'culprit'") as caught:
        convert(made)
    assert "--no-fold" not in str(caught.value)
