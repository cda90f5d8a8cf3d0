"""Small Keras models of both generations, and edits of their files."""

import json
import warnings
import zipfile

import h5py
import numpy as np

from rewriter.runtime import Stream
from support import assert_close, tf

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import keras as keras_3
    import tf_keras as keras_2

KERAS = {2: keras_2, 3: keras_3}


def randomised(model):
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.5, weight.shape).astype("float32"))
    return model


def small(keras, *more):
    layers = [keras.Input((5, 3), name="x"), keras.layers.LSTM(4, name="lstm"), *more, keras.layers.Dense(2, name="y")]
    return randomised(keras.Sequential(layers))


def saved(model, path):
    """A name that ends in .h5 gives HDF5."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(str(path))
    return path


def drawn(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def assert_predicts(report, model, *feeds):
    """Keras judges the written file, call after call."""
    stream = Stream(report.target)
    for feed in feeds:
        given = list(feed.values())
        expected = tf.nest.flatten(model(given if len(given) > 1 else given[0], training=False))
        results = stream(feed)
        for info, wanted in zip(report.outputs[: len(expected)], expected, strict=True):
            assert_close(results[info.name], np.asarray(wanted))


def edit_config(path, change):
    """`change` alters the config in place."""
    if h5py.is_hdf5(path):
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            change(config)
            file.attrs["model_config"] = json.dumps(config)
        return path
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    change(config)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, data)
    return path


def layer_in(config, name):
    return next(layer for layer in config["config"]["layers"] if layer["config"]["name"] == name)


def as_written_by(path, version, backend="tensorflow"):
    with h5py.File(path, "r+") as file:
        file.attrs.update({"keras_version": np.bytes_(version), "backend": np.bytes_(backend)})
    return path
