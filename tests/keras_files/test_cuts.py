"""Cuts at a layer's name, models that were saved with their loss, and architectures beside their weights."""

import json

import pytest
import yaml
from keras_support import KERAS, keras_2, randomised, saved, small

import rewriter
from rewriter.runtime import Stream
from support import assert_close, normal, tf

pytestmark = pytest.mark.slow

FORMS = pytest.mark.parametrize("version, suffix", [(2, "h5"), (2, "keras"), (3, "h5"), (3, "keras")])


def unread(keras, name):
    return keras.layers.Lambda(lambda x: tf.sort(x), name=name)


def with_a_loss(keras, name):
    """The model that was trained, and the one that predicts. The label has a layer of its own, which comes first."""
    x, label = keras.Input((5, 3), name="x"), keras.Input((2,), name="label")
    wanted = keras.layers.Dense(2, name="wanted")(
        keras.layers.Dense(2)(keras.layers.Dense(2)(unread(keras, "a")(x[:, 0])))
    )
    y = keras.layers.Dense(2, name="y")(keras.layers.GRU(4, name="gru")(x))
    loss = keras.layers.Lambda(lambda both: tf.sort(both[0] - both[1]), name=name)([y, label])
    return randomised(keras.Model([x, label], [wanted, loss])), keras.Model([x, label], loss), keras.Model(x, y)


@FORMS
def test_a_model_with_its_loss_gives_its_prediction(convert, tmp_path, version, suffix):
    (_, trained, predicting), x = with_a_loss(KERAS[version], "ctc"), normal(2, 5, 3)
    report = convert(source := saved(trained, tmp_path / f"model.{suffix}"))
    assert [info.name for info in (*report.inputs, *report.outputs)] == ["x", "y"]
    assert_close(Stream(report.target)(x)["y"], predicting(x).numpy())
    assert rewriter.verify(source, report.target).status == "passed"


def test_a_last_layer_that_may_be_no_loss_is_not_dropped(convert, tmp_path):
    with pytest.raises(rewriter.LoadError, match="'blend'") as refusal:
        convert(saved(with_a_loss(keras_2, "blend")[1], tmp_path / "model.h5"))
    assert [list(each["outputs"]) for each in refusal.value.suggestions] == [["y"]]


@FORMS
def test_code_that_the_outputs_do_not_need_is_not_asked_for(convert, tmp_path, version, suffix):
    (whole, _, predicting), x = with_a_loss(KERAS[version], "blend"), normal(2, 5, 3)
    report = convert(source := saved(whole, tmp_path / f"model.{suffix}"), outputs="y")
    assert_close(Stream(report.target)(x)["y"], predicting(x).numpy())
    assert rewriter.verify(source, report.target).status == "passed"


@FORMS
@pytest.mark.parametrize("has_code", [False, True])
def test_both_ends_take_a_layers_name(convert, tmp_path, version, suffix, has_code):
    keras, x = KERAS[version], normal(2, 5, 4)
    front, back = ([unread(keras, name)] if has_code else [] for name in "ab")
    gru = keras.layers.GRU(3, name="gru")
    layers = [keras.Input((5, 3)), *front, keras.layers.Dense(4, name="features"), gru, *back, keras.layers.Dense(2)]
    source = saved(randomised(keras.Sequential(layers)), tmp_path / f"model.{suffix}")
    report = convert(source, inputs="features[-1,5,4]", outputs="gru")
    assert_close(Stream(report.target)({"features": x})["gru"], gru(tf.constant(x)).numpy())


@pytest.fixture
def weights_alone(tmp_path):
    model = small(keras_2)
    model.save_weights(tmp_path / "weights.h5")
    return model, tmp_path / "weights.h5"


@pytest.mark.parametrize("dumps", [1, 2])
def test_an_architecture_as_yaml(convert, weights_alone, dumps):
    (model, path), x = weights_alone, normal(2, 5, 3)
    config = json.loads(model.to_json())
    config["config"]["layers"][0]["config"]["batch_input_shape"] = (None, 5, 3)
    for _ in range(dumps):
        config = yaml.dump(config)
    path.with_name("model.yml").write_text(config)
    assert_close(Stream(convert(path).target)(x)["y"], model(x).numpy())


@pytest.mark.parametrize("rest, cause", [
    ("config: !!python/object/apply:os.mkdir ['{marker}']", "could not determine a constructor"),
    ("config: &a [*a, *a]", "limit"),
])  # fmt: skip
def test_yaml_is_only_data(convert, weights_alone, tmp_path, rest, cause):
    (tmp_path / "weights.yaml").write_text(f"class_name: Sequential\n{rest.format(marker=tmp_path / 'marker')}\n")
    with pytest.raises(rewriter.LoadError, match=cause):
        convert(weights_alone[1])
    assert not (tmp_path / "marker").exists()


def test_a_lone_architecture_whose_layers_have_other_numbers(convert, weights_alone):
    (model, path), x = weights_alone, normal(2, 5, 3)
    path.with_name("net.json").write_text(model.to_json().replace('"name": "lstm"', '"name": "lstm_7"'))
    assert_close(Stream(convert(path).target)(x)["y"], model(x).numpy())
