"""A file means what it meant to the Keras that wrote it."""

import json

import h5py
import numpy as np
import pytest
from keras_support import KERAS, as_written_by, assert_predicts, drawn, edit_config, layer_in, randomised, saved, small

import rewriter
from support import FIXTURES, assert_close, run_onnx


def test_keras_2_2_keeps_its_slope_its_gru_and_its_masked_steps(convert):
    report = convert(FIXTURES / "keras/tagger_2_2_4.h5")
    stored = np.load(FIXTURES / "keras/tagger_2_2_4.npz")
    assert [layer.kind for layer in report.layers] == ["LSTM", "GRU", "RNN"]
    assert_close(run_onnx(report.target, {"words_input": stored["words_input"]})["tags"], stored["tags"])
    assert "repeats its last result" in report.notes[0]


def test_keras_2_0_has_no_reset_after_and_gives_an_embedding_the_type_of_its_input(convert, tmp_path):
    layers = KERAS[2].layers
    stack = [layers.Embedding(9, 3, input_length=4, name="e"), layers.GRU(2, reset_after=False)]
    model = randomised(KERAS[2].Sequential(stack))

    def as_of_old(config):
        _, embedding, gru = config["config"]["layers"]
        embedding["config"]["dtype"] = "int32"
        del gru["config"]["reset_after"]
        config["config"] = [embedding, gru]

    report = convert(as_written_by(edit_config(saved(model, tmp_path / "model.h5"), as_of_old), "2.0.5"))
    assert_predicts(report, model, {"e_input": np.array([[1, 8, 0, 3]], "int32")})
    assert report.inputs[0].dtype == "int32"


def test_theano_flips_the_kernel_of_a_convolution(convert, tmp_path):
    keras = KERAS[2]
    model = randomised(keras.Sequential([keras.Input((5, 1), name="x"), keras.layers.Conv1D(1, 3, name="y")]))
    report = convert(as_written_by(saved(model, tmp_path / "model.h5"), "2.1.2", "theano"))
    x, (kernel, bias) = drawn(1, 5, 1), model.get_weights()
    assert_close(run_onnx(report.target, {"x": x})["y"].ravel(), np.convolve(x.ravel(), kernel.ravel(), "valid") + bias)


def test_an_initialiser_that_was_renamed_since_does_not_matter(convert, tmp_path):
    def rename(config):
        initializer = layer_in(config, "lstm")["config"]["recurrent_initializer"]
        initializer |= {"class_name": "OrthogonalInitializer", "module": "keras.src.initializers.random_initializers"}

    model = small(KERAS[3])
    assert_predicts(convert(edit_config(saved(model, tmp_path / "model.keras"), rename)), model, {"x": drawn(2, 5, 3)})


def test_keras_1_is_refused_with_the_next_step(convert, tmp_path):
    with pytest.raises(rewriter.LoadError, match=r"Keras 1\.2\.0.*Ask for a frozen graph"):
        convert(as_written_by(saved(small(KERAS[2]), tmp_path / "model.h5"), "1.2.0"))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cudnn(kind, x, kernel, recurrent, bias):
    """Keras hands each gate's block to cuDNN as it lies in memory, and cuDNN reads it as [units, inputs]."""
    units, gates = len(recurrent), kernel.shape[1] // len(recurrent)
    w, r = ([block.reshape(units, -1).T for block in np.split(matrix, gates, 1)] for matrix in (kernel, recurrent))
    first, second = bias.reshape(2, gates, units)
    h = c = np.zeros((len(x), units))
    for step in x.transpose(1, 0, 2):
        a, b = [step @ m + k for m, k in zip(w, first)], [h @ m + k for m, k in zip(r, second)]
        if kind == "LSTM":
            c = sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
            h = sigmoid(a[3] + b[3]) * np.tanh(c)
        else:
            z = sigmoid(a[0] + b[0])
            h = z * h + (1 - z) * np.tanh(a[2] + sigmoid(a[1] + b[1]) * b[2])
    return h


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_layers_convert_and_verify_on_a_cpu(convert, tmp_path, kind, gates):
    shapes = [(3, 4 * gates), (4, 4 * gates), (8 * gates,)] * 2
    weights = [drawn(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
    inner = {"class_name": f"CuDNN{kind}", "config": {"name": "rnn", "units": 4, "return_sequences": False}}
    both = {"name": "both", "layer": inner, "merge_mode": "concat", "batch_input_shape": [None, 5, 3]}
    config = {"class_name": "Sequential", "config": [{"class_name": "Bidirectional", "config": both}]}
    with h5py.File(source := tmp_path / "model.h5", "w") as file:
        file.attrs.update({"model_config": json.dumps(config), "keras_version": "2.2.0"})
        file.create_group("model_weights/both").update({str(k): weight for k, weight in enumerate(weights)})
        file["model_weights"].attrs["layer_names"] = ["both"]
        file["model_weights/both"].attrs["weight_names"] = list("012345")
    report, x = convert(source), drawn(2, 5, 3)
    expected = np.concatenate([cudnn(kind, x, *weights[:3]), cudnn(kind, x[:, ::-1], *weights[3:])], 1)
    assert_close(run_onnx(report.target, {"both_input": x})["both"], expected)
    assert [(layer.kind, layer.direction) for layer in report.layers] == [(kind, "bidirectional")]
