"""A conversion claims only what was measured, and takes a name for what it was to the writer."""

import json

import h5py
import numpy as np
import pytest
from keras_support import KERAS, as_written_by, assert_predicts, drawn, edit_config, layer_in, randomised, saved, small

import rewriter
from support import assert_close, run_onnx

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("generation", "version", "backend", "words"),
    [
        (3, "3.40.1", "tensorflow", "from Keras 3.40.1, and what a file means was measured only for Keras 3.0 to 3.16"),
        (3, "3.8.0", "torch", "from Keras 3.8.0 on torch"),
        (2, "2.2.4", "cntk", "from Keras 2.2.4 on cntk, and what a file means was measured only for Keras 2.0 to 2.3"),
        (2, "2.1.2-tf", "tensorflow", "measured only for tf.keras 1.12 to 2.22"),
    ],
)
def test_a_writer_outside_the_zoo_gives_status_3(cli, tmp_path, generation, version, backend, words):
    model, target = small(KERAS[generation]), tmp_path / "out.onnx"
    source = as_written_by(saved(model, tmp_path / "model.h5"), version, backend)
    for result in (cli(source, target), cli("verify", source, target)):
        assert (result.status, words in " ".join(result.err.split())) == (3, True)
    assert_close(run_onnx(target, {"x": drawn(2, 5, 3)})["y"], model(drawn(2, 5, 3)).numpy())


def test_so_does_a_layer_outside_it(convert, tmp_path):
    keras = KERAS[3]
    x = keras.Input((3,), name="x")
    report = convert(saved(keras.Model(x, keras.ops.arctan(x)), tmp_path / "model.keras"), "unavailable")
    assert "what ops.Arctan means was measured for none of Keras 3.0 to 3.16" in report.verification.reason


def test_a_stamp_that_several_releases_share_is_a_doubt_only_where_they_differ(convert, tmp_path):
    layers = KERAS[2].layers
    for masks, status in ((False, "passed"), (True, "unavailable")):
        both = layers.Bidirectional(layers.LSTM(2, return_sequences=True), name="both")
        model = KERAS[2].Sequential([layers.Embedding(5, 2, mask_zero=masks, input_length=4), both])
        report = convert(as_written_by(saved(model, tmp_path / "model.h5"), "2.2.4-tf"), status)
    assert "in tf.keras 2.0 to 2.1 the Bidirectional layer 'both' repeats" in report.verification.reason


@pytest.mark.slow
def test_a_name_that_the_writer_lacked_is_the_authors_own(convert, tmp_path):
    keras = KERAS[2]
    model = small(keras, keras.layers.Dense(3, "gelu", name="own"))
    source = as_written_by(saved(model, tmp_path / "model.h5"), "2.2.4")
    with pytest.raises(rewriter.LoadError, match="the function 'gelu', for 'own'"):
        convert(source)
    (own := tmp_path / "own.py").write_text("def gelu(x):\n    return x * x\n")
    model.get_layer("own").activation = lambda x: x * x
    assert_predicts(convert(source, custom_objects=own), model, {"x": drawn(2, 5, 3)})
    source = as_written_by(saved(small(keras, keras.layers.LayerNormalization()), tmp_path / "model.h5"), "2.2.4")
    with pytest.raises(rewriter.LoadError, match="the class 'LayerNormalization'"):
        convert(source)


@pytest.mark.parametrize("stamp", [{"keras_version": "1.2.2"}, {}])
def test_keras_1_is_named_also_as_weights_with_a_json(convert, tmp_path, stamp):
    with h5py.File(source := tmp_path / "m.h5", "w") as file:
        file.attrs["layer_names"] = np.array([b"lstm_1"])
        file.create_group("lstm_1").attrs["weight_names"] = np.array([b"lstm_1_W_i"])
        file["lstm_1/lstm_1_W_i"] = np.ones((3, 2), "f4")
    layer = {"class_name": "LSTM", "config": {"name": "lstm_1", "output_dim": 2, "inner_init": "orthogonal"}}
    (tmp_path / "m.json").write_text(json.dumps({"class_name": "Sequential", "config": [layer], **stamp}))
    with pytest.raises(rewriter.LoadError, match=r"written by Keras 1.*from Keras 2\.0 on"):
        convert(source)


def test_a_merge_by_a_function_is_refused_by_name(convert, tmp_path):
    keras = KERAS[2]
    x = keras.Input((3,))
    source = saved(keras.Model(x, keras.layers.Add(name="sum")([x, x])), tmp_path / "model.h5")
    merge = {"class_name": "Merge", "config": {"name": "sum", "mode": ["4wE=", None, None], "mode_type": "lambda"}}
    edit_config(source, lambda config: layer_in(config, "sum").update(merge))
    with pytest.raises(rewriter.LoadError, match="the Merge layer 'sum' calls a function"):
        convert(as_written_by(source, "2.1.6"))


@pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (3, "keras")])
@pytest.mark.parametrize("stateful", [False, True])
def test_a_sequential_takes_any_batch_unless_it_is_stateful(convert, tmp_path, generation, suffix, stateful):
    keras = KERAS[generation]
    model = keras.Sequential([keras.layers.GRU(2, stateful=stateful)])
    model(drawn(8, 5, 3))
    report = convert(saved(randomised(model), tmp_path / f"model.{suffix}"))
    assert report.inputs[0].shape == (8 if stateful else "batch", 5, 3)
    if not stateful:
        assert_predicts(report, model, {report.inputs[0].name: drawn(3, 5, 3)})


@pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (3, "keras")])
def test_a_freed_length_verifies_also_inside_a_nested_model(convert, tmp_path, generation, suffix):
    keras = KERAS[generation]
    inner = keras.Sequential([keras.Input((5, 3)), keras.layers.GRU(2)])
    x = keras.Input((5, 3), name="x")
    report = convert(saved(randomised(keras.Model(x, inner(x))), tmp_path / f"model.{suffix}"), inputs="x[-1,-1,3]")
    [result] = run_onnx(report.target, {"x": drawn(2, 9, 3)}).values()
    assert_close(result, inner.layers[0](drawn(2, 9, 3)).numpy())


@pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (3, "keras")])
def test_an_unrolled_layer_is_traced_as_a_loop(convert, tmp_path, generation, suffix):
    keras = KERAS[generation]
    model = randomised(keras.Sequential([keras.Input((30, 3), name="x"), keras.layers.LSTM(2, unroll=True)]))
    report = convert(saved(model, tmp_path / f"model.{suffix}"))
    assert (report.source_nodes < 200, report.layers[0].steps) == (True, 30)
    assert_predicts(report, model, {"x": drawn(2, 30, 3)})
