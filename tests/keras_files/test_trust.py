"""A Keras file never runs code of its own, and never leads to another file."""

import shutil
import zipfile

import h5py
import numpy as np
import pytest
from keras_support import KERAS, assert_predicts, drawn, edit_config, layer_in, randomised, saved, small

import rewriter
from support import FIXTURES, tf

pytestmark = pytest.mark.slow

OWN = """
from tensorflow.keras.layers import Layer
import keras

class Gain(Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer=keras.initializers.Ones())

    def call(self, x):
        return x * self.gain

def lambda_(x, by):
    return x + by

custom_objects = {"squared": lambda x: x * x}
"""


@pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (3, "keras")])
def test_what_needs_code_is_named_and_the_user_supplies_it(cli, convert, tmp_path, generation, suffix):
    keras, trap = KERAS[generation], str(tmp_path / "ran")

    class Gain(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=shape[-1:])

        def call(self, x):
            return x * self.gain

    def squared(x):
        return x * x

    shift = keras.layers.Lambda(lambda x, by: open(trap, "w").close() or x + by, arguments={"by": 3}, name="lambda")
    model = small(keras, Gain(name="gain"), shift, keras.layers.Dense(3, squared, name="head"))
    source = saved(model, tmp_path / f"model.{suffix}")
    (tmp_path / "ran").unlink()
    result = cli(source, tmp_path / "out.onnx")
    assert result.status == 2
    for words in ("class 'Gain'", "Lambda layer 'lambda'", "function 'squared'", "--custom-objects"):
        assert words in result.err
    (own := tmp_path / "own.py").write_text(OWN)
    report = convert(source, custom_objects=own)
    assert not (tmp_path / "ran").exists()
    assert_predicts(report, model, {"x": drawn(2, 5, 3)})


def test_a_fault_in_the_users_file_is_named_with_its_line(convert, tmp_path):
    (own := tmp_path / "own.py").write_text("import keras\nkeras.nothing\n")
    with pytest.raises(rewriter.LoadError, match="failed in line 2: AttributeError"):
        convert(FIXTURES / "keras/tagger_2_2_4.h5", custom_objects=own)


def of(module, name, config):
    return {"module": module, "class_name": name, "config": config, "registered_name": name}


FOREIGN = {
    "a layer": lambda layer, module: layer.update(module=module),
    "an activation": lambda layer, module: layer["config"].update(activation=of(module, "function", "tanh")),
    "an initialiser": lambda layer, module: layer["config"].update(kernel_initializer=of(module, "Ones", {})),
    "data": lambda layer, module: layer.update(build_config={"input_shape": of(module, "TensorShape", {})}),
    "a call's argument": lambda layer, module: layer.update(build_config={"input_shape": of(module, "Thing", {})}),
}


@pytest.mark.parametrize("generation", [2, 3])
@pytest.mark.parametrize("place", FOREIGN)
def test_another_module_is_refused_wherever_it_is_named(convert, tmp_path, generation, place):
    source = saved(small(KERAS[generation]), tmp_path / "model.keras")
    edit_config(source, lambda config: FOREIGN[place](layer_in(config, "y"), "this"))
    with pytest.raises(rewriter.LoadError, match="of the module 'this'"):
        convert(source)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (of("keras.layers", "TFSMLayer", {"name": "y", "filepath": "other"}), "class 'TFSMLayer'"),
        (of("keras.utils", "get_file", {"name": "y"}), "class 'get_file'"),
        (of("keras.layers", "StringLookup", {"name": "y", "vocabulary": "words.txt"}), "from the file 'words.txt'"),
        ({"class_name": "Attention", "config": {"name": "y", "step_dim": 5}}, "class 'Attention'"),
    ],
)
def test_not_all_that_keras_has_may_be_named(convert, tmp_path, layer, message):
    source = saved(small(KERAS[3]), tmp_path / "model.keras")
    edit_config(source, lambda config: config["config"]["layers"].append(layer))
    with pytest.raises(rewriter.LoadError, match=message):
        convert(source)


@pytest.mark.parametrize("function", ["io.write_file", "raw_ops.ReadFile", "raw_ops.If", "print", "load_op_library"])
@pytest.mark.parametrize("operator", [tf.exp, lambda x: x[:, 1:]], ids=["TFOpLambda", "SlicingOpLambda"])
def test_an_operator_layer_may_only_compute(convert, tmp_path, function, operator):
    x = KERAS[2].Input((3,))
    source = saved(randomised(KERAS[2].Model(x, operator(x))), tmp_path / "model.h5")
    edit_config(source, lambda config: config["config"]["layers"][1]["config"].update(function=function))
    with pytest.raises(rewriter.LoadError, match=f"calls tf.{function}"):
        convert(source)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_never_leads_to_another_file(convert, tmp_path, kind):
    source, other, bias = (
        saved(small(KERAS[2]), tmp_path / "model.h5"),
        str(tmp_path / "other"),
        "model_weights/y/y/bias:0",
    )
    with h5py.File(other, "w") as file:
        file["data"] = np.ones(2, "float32")
    with h5py.File(source, "r+") as file:
        del file[bias]
        if kind == "link":
            file[bias] = h5py.ExternalLink(other, "data")
        elif kind == "storage":
            file.create_dataset(bias, (2,), "float32", external=[(other, 0, 8)])
        else:
            layout = h5py.VirtualLayout((2,), "float32")
            layout[:] = h5py.VirtualSource(other, "data", (2,))
            file.create_virtual_dataset(bias, layout)
    with pytest.raises(rewriter.LoadError, match="is a link to data that lies elsewhere"):
        convert(source)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_truncated_file_gets_status_2(cli, tmp_path, suffix):
    source = saved(small(KERAS[3]), tmp_path / f"model.{suffix}")
    whole = source.read_bytes()
    for size in (50, len(whole) // 2, len(whole) - 30):
        source.write_bytes(whole[:size])
        result = cli(source, tmp_path / "out.onnx")
        assert (result.status, "truncated or damaged" in result.err) == (2, True)


def test_a_data_set_is_no_model(convert, tmp_path):
    with h5py.File(source := tmp_path / "data.h5", "w") as file:
        file["x"] = np.ones(3)
    with pytest.raises(rewriter.LoadError, match="holds no Keras model"):
        convert(source)


def test_only_what_the_users_file_offers_can_be_named(convert, tmp_path):
    keras = KERAS[2]

    def part(name, function):
        return keras.Sequential([keras.Input((4,)), keras.layers.Lambda(function, name="same")], name=name)

    model = small(
        keras, part("a", lambda h: h * len("aa")), part("b", lambda h: h + len("bbbbb")), keras.layers.Dense(2, "relu")
    )
    source, own = saved(model, tmp_path / "model.h5"), tmp_path / "own.py"
    own.write_text("from os import makedirs\nsame = abs\n")
    named = edit_config(
        shutil.copy(source, tmp_path / "b.h5"), lambda c: layer_in(c, "y").update(class_name="makedirs")
    )
    with pytest.raises(rewriter.LoadError, match=r"'a/same'.*'b/same'.*the class 'makedirs'"):
        convert(named, custom_objects=own)
    own.write_text(
        "relu = lambda x: (x + abs(x)) / 2\ncustom_objects = {'a/same': lambda h: h * 2, 'b/same': lambda h: h + 5}"
    )
    report = convert(source, custom_objects=own)
    assert "takes the place of Keras's own relu" in report.notes[0]
    assert_predicts(report, model, {"x": drawn(2, 5, 3)})


def test_an_error_from_the_worker_names_the_file_as_it_was_given(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("bare.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    assert "'bare.keras' is a .keras archive that lacks" in cli("bare.keras", "out.onnx").err
