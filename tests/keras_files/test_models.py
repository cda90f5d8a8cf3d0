"""Whole models, as each generation of Keras saves them."""

import json

import numpy as np
import pytest
from keras_support import KERAS, assert_predicts, drawn, edit_config, randomised, saved, small

import rewriter
from rewriter.runtime import Stream
from support import assert_close, run_onnx, tf

EVERY_FILE = pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (2, "keras"), (3, "h5"), (3, "keras")])
WORDS = np.array([[3, 1, 8, 0, 0], [2, 2, 5, 7, 4]], "int32")


@pytest.mark.slow
@EVERY_FILE
def test_nested_models_with_masks_wrappers_operators_and_several_ends(convert, tmp_path, generation, suffix):
    keras = KERAS[generation]
    layers, ops = keras.layers, keras.ops if generation == 3 else tf
    words, extra = keras.Input((None,), dtype="int32", name="words"), keras.Input((2, 3), name="extra")
    inner = keras.Sequential([keras.Input((2, 3)), layers.LayerNormalization(axis=[1, 2]), layers.GRU(3)], name="inner")
    embedded = layers.Embedding(9, 3, mask_zero=True)(words)
    states = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(embedded)
    tags = layers.TimeDistributed(layers.Dense(2, "softmax"), name="tags")(states)
    score = layers.Dense(1, name="score")(ops.exp(inner(extra)[:, 1:] * 2.0) + extra[:, :, 0])
    model = randomised(keras.Model([words, extra], [tags, score]))
    source = saved(model, tmp_path / f"model.{suffix}").rename(tmp_path / "model.anything")

    report = convert(source)
    assert [info.name for info in (*report.inputs, *report.outputs)] == ["words", "extra", "tags", "score"]
    assert sorted(layer.kind for layer in report.layers) == ["GRU", "LSTM"]
    assert report.verification.reference.lower().startswith("tf-keras" if generation == 2 else "keras 3")
    assert_predicts(report, model, {"words": WORDS, "extra": drawn(2, 2, 3)})


@pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (3, "keras")])
def test_a_stateful_layer_gives_pairs_and_verifies_again(convert, tmp_path, generation, suffix):
    keras = KERAS[generation]
    x = keras.Input((4, 3), batch_size=2, name="x")
    model = randomised(keras.Model(x, keras.layers.LSTM(3, stateful=True, dropout=0.5)(x)))
    source = saved(model, tmp_path / f"model.{suffix}")
    report = convert(source)
    assert [pair.input for pair in report.states] == ["lstm1_h", "lstm1_c"]
    assert_predicts(report, model, *({"x": drawn(2, 4, 3, seed=seed)} for seed in range(3)))
    assert rewriter.verify(source, report.target).status == "passed"


def test_dicts_name_the_ends_and_a_table_is_carried_over(convert, tmp_path):
    keras = KERAS[3]
    codes = keras.Input((4,), dtype="int64")
    ids = keras.layers.IntegerLookup(vocabulary=[70, 30, 50])(codes)
    model = keras.Model({"codes": codes}, {"state": keras.layers.GRU(2)(keras.layers.Embedding(4, 3)(ids))})
    report = convert(saved(randomised(model), tmp_path / "model.keras"))
    feed = {"codes": np.array([[30, 70, 1, 50]])}
    assert_close(run_onnx(report.target, feed)["state"], model(feed)["state"].numpy())


def test_losses_metrics_and_the_optimiser_are_ignored(convert, tmp_path):
    keras = KERAS[2]
    x = keras.Input((5, 3), name="x")
    hidden = keras.layers.GRU(4, kernel_regularizer=lambda kernel: tf.reduce_sum(kernel))(x)
    model = randomised(keras.Model(x, keras.layers.Dense(2)(hidden)))
    model.add_loss(keras.layers.Lambda(lambda h: tf.reduce_mean(h))(keras.layers.Dense(1)(hidden)))
    model.compile("adam", lambda y, guess: tf.abs(y - guess), [lambda y, guess: guess])
    model.train_on_batch(drawn(2, 5, 3), drawn(2, 2))
    assert_predicts(convert(saved(model, tmp_path / "model.h5")), model, {"x": drawn(2, 5, 3)})


def test_every_command_and_the_streaming_flags_take_a_keras_file(cli, convert, tmp_path):
    model = small(KERAS[2])
    source, target = saved(model, tmp_path / "model.h5"), tmp_path / "out.onnx"
    assert "Keras 2." in cli("inspect", source).out
    assert "LSTM" in cli("explain", source).out
    assert cli("--keras", source, "--output", target, "--expose-state", "--dynamic-time").status == 0
    assert "against tf-keras" in cli("verify", source, target).out
    x, stream = drawn(2, 5, 3), Stream(target)
    assert_close([stream({"x": x[:, :2]}), stream({"x": x[:, 2:]})][-1]["y"], model(x).numpy())


def test_inputs_frees_a_size_that_the_file_fixes(convert, tmp_path):
    keras = KERAS[3]
    model = randomised(keras.Sequential([keras.Input((5, 3), batch_size=32, name="x"), keras.layers.GRU(2)]))
    source = saved(model, tmp_path / "model.keras")
    report = convert(source, inputs="x[-1,5,3]")
    assert_predicts(report, model, {"x": drawn(2, 5, 3)})
    assert rewriter.verify(source, report.target).status == "passed"


@pytest.mark.slow
def test_the_reference_is_keras_and_not_the_trace(tmp_path):
    """This layer computes something else where the batch size is known, as it is when Keras predicts."""
    keras = KERAS[2]
    source = saved(small(keras, keras.layers.Lambda(lambda h: h, name="odd")), tmp_path / "model.h5")
    (own := tmp_path / "own.py").write_text("def odd(h):\n    return h if h.shape[0] is None else h * 2\n")
    with pytest.raises(rewriter.MismatchError, match="'y' differs"):
        rewriter.convert(source, tmp_path / "out.onnx", custom_objects=own)


@pytest.mark.parametrize("generation", [2, 3])
def test_weights_alone_say_so_and_convert_with_their_architecture(convert, tmp_path, generation):
    model = small(KERAS[generation])
    model.save_weights(str(weights := tmp_path / ("a.h5" if generation == 2 else "a.weights.h5")))
    with pytest.raises(rewriter.LoadError, match=r"weights alone.*--architecture"):
        convert(weights)
    (elsewhere := tmp_path / "else" / "net.txt").parent.mkdir()
    elsewhere.write_text(json.dumps(model.to_json()), "utf-16")
    assert_predicts(convert(weights, architecture=elsewhere), model, {"x": drawn(2, 5, 3)})
    with pytest.raises(rewriter.LoadError, match="architecture, without weights"):
        convert(elsewhere)
    (tmp_path / "a.json").write_text(model.to_json())
    (tmp_path / "b.json").write_text(model.to_json().replace("tanh", "relu"))
    report = convert(weights)
    assert "from 'a.json'" in report.notes[0]
    assert_predicts(report, model, {"x": drawn(2, 5, 3)})
    (tmp_path / "a.json").rename(tmp_path / "c.json")
    with pytest.raises(rewriter.LoadError, match=r"More than one beside it fits: 'b.json', 'c.json'"):
        convert(weights)


@EVERY_FILE
def test_weights_that_do_not_fit_are_never_left_at_their_start(convert, tmp_path, generation, suffix):
    def add_a_layer(config):
        layers = config["config"]["layers"]
        layers.append(layers[-1] | {"config": layers[-1]["config"] | {"name": "more"}, "build_config": None})

    source = edit_config(saved(small(KERAS[generation]), tmp_path / f"model.{suffix}"), add_a_layer)
    with pytest.raises(rewriter.LoadError, match="Keras cannot load"):
        convert(source)


def test_an_architecture_that_leaves_weights_over_is_refused(convert, tmp_path):
    keras = KERAS[3]
    small(keras, keras.layers.Dense(2)).save_weights(weights := tmp_path / "a.weights.h5")
    (tmp_path / "a.json").write_text(small(keras).to_json())
    with pytest.raises(rewriter.LoadError, match="has no place for"):
        convert(weights, architecture=tmp_path / "a.json")


def test_an_activation_of_tensorflows_keeps_its_own_defaults(convert, tmp_path):
    model = small(KERAS[3], KERAS[3].layers.Dense(3, tf.nn.gelu), KERAS[3].layers.Dense(3, tf.nn.leaky_relu))
    assert_predicts(convert(saved(model, tmp_path / "model.keras")), model, {"x": drawn(2, 5, 3)})


def test_weights_follow_their_names_into_an_architecture_of_another_order(convert, tmp_path):
    keras = KERAS[2]
    x = keras.Input((3,), name="x")
    heads = [keras.layers.Dense(2, name=name)(x) for name in "ab"]
    randomised(keras.Model(x, heads)).save_weights(str(weights := tmp_path / "m.h5"))
    (tmp_path / "m.json").write_text((turned := keras.Model(x, heads[::-1])).to_json())
    assert_predicts(convert(weights), turned, {"x": drawn(2, 3)})


def test_an_architecture_with_other_layer_names_is_not_taken_unasked(convert, tmp_path):
    small(KERAS[3]).save_weights(weights := tmp_path / "a.weights.h5")
    (tmp_path / "other.json").write_text(small(KERAS[3]).to_json().replace('"y"', '"z"'))
    with pytest.raises(rewriter.LoadError, match="None beside it has the same layer names"):
        convert(weights)
    (tmp_path / "other.json").rename(tmp_path / "a.json")
    assert [info.name for info in rewriter.inspect(weights).outputs] == ["z"]


@EVERY_FILE
def test_a_layer_may_be_named_like_a_class(convert, tmp_path, generation, suffix):
    keras = KERAS[generation]
    x = keras.Input((5, 3), name="InputLayer")
    model = randomised(keras.Model(x, keras.layers.Dense(2, name="Dense")(keras.layers.GRU(2, name="GRU")(x))))
    assert_predicts(convert(saved(model, tmp_path / f"model.{suffix}")), model, {"InputLayer": drawn(2, 5, 3)})


def test_inner_models_may_share_a_layer_or_only_its_name(convert, tmp_path):
    keras = KERAS[3]
    other, shared = keras.layers.GRU(3, return_sequences=True), keras.layers.GRU(3, name="same")

    def tower(*layers):
        return keras.Sequential([keras.Input((5, 3)), *layers])

    namesakes = [keras.layers.GRU(units, name="same") for units in (3, 2)]
    towers = [tower(other, shared), tower(shared), *map(tower, namesakes)]
    x = keras.Input((5, 3), name="x")
    model = randomised(keras.Model(x, [each(x) for each in towers]))
    assert_predicts(convert(saved(model, tmp_path / "model.keras")), model, {"x": drawn(2, 5, 3)})
