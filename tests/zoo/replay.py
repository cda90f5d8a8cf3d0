"""Loading the recorded files as a conversion does, and comparing with what their writers computed."""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np

from rewriter._base.errors import LoadError
from rewriter._front.keras.architecture import MODELS, kind_of, settings
from rewriter._front.keras.live import LiveModel
from rewriter._front.keras.past.reading import Reading
from rewriter._front.keras.past.writers import Releases, Stamp
from rewriter._front.keras.saved import read_saved
from rewriter._front.tensorflow.tf_import import tensorflow
from zoo import record
from zoo.measured import layers_in
from zoo.writers import Writer


class Replay(NamedTuple):
    writer: Writer
    name: str
    file: str
    case: dict
    key: tuple


def release_of(writer):
    return Releases.parse(f"{writer.family} {writer.version}")


def every(writers):
    for writer in writers:
        for name, case in record.read(writer).items():
            for file in record.models_of(case):
                yield Replay(writer, name, file, case, (writer.name, name, file))


def rows_for(replay):
    """The rows of the table that change what the file computes."""
    release = release_of(replay.writer)
    reading = Reading(record.config_of(replay.case, replay.file), Stamp("", "", release, release))
    return [row for row in reading.found if not row.is_a_spelling]


def distinct(writers):
    """One of all the files of a case that hold the same layers, are read by the same rows, and gave the same results.

    Another counts too if one of its layers has a set of settings that none before it had.
    """
    results, dialects = {}, set()
    for replay in every(writers):
        writer, config = replay.writer, record.config_of(replay.case, replay.file)
        layers = layers_in(config)
        spelled = {(writer.family, replay.file, layer["class_name"], *settings(layer)) for layer in layers}
        kinds = tuple(kind_of(layer) for layer in layers if layer["class_name"] not in ("InputLayer", *MODELS))
        rows = tuple((row.layers, row.meant) for row in rows_for(replay))
        key = replay.name, replay.file, writer.family == "keras3", kinds, rows
        earlier = results.setdefault(key, [])
        is_new = all(record.differ(replay.case, {"calls": calls}) for calls in earlier)
        if is_new:
            earlier.append(replay.case["calls"])
        if is_new or not spelled <= dialects:
            dialects |= spelled
            yield replay._replace(key=(key, writer.name))


@contextlib.contextmanager
def quickly():
    """Models are called eagerly, and Keras collects no garbage."""

    def predict(model, inputs):
        return model(tensorflow().nest.map_structure(tensorflow().constant, inputs), training=False)

    with (
        mock.patch("tf_keras.Model.predict_on_batch", predict),
        mock.patch("keras.Model.predict_on_batch", predict),
        mock.patch("gc.collect"),
    ):
        yield


def fault_in(replay, folder):
    """None if the file computes what its writer did, or is refused by a row of the table.

    One whose stamp leaves a doubt is never called verified. It is read as that of its true writer.
    """
    record.restore(replay.case, folder)
    try:
        live = _loaded(folder / replay.file)
        if live.doubts():
            live = _loaded(folder / replay.file, release_of(replay.writer))
    except LoadError as error:
        is_untold = replay.writer.name == "tf.keras-1.14" and "Attention'" in error.message  # it stored no settings
        if not is_untold and "That cannot be restored" not in error.message:
            raise
        return None
    return _difference(live, replay.case)


def _loaded(path, release=None):
    saved = read_saved(path, path.with_name("model.json") if "weights" in path.name else None, [], path.parent)
    if release:
        saved.writer = saved.writer._replace(releases=release, likeliest=release)
    return LiveModel(saved, None, path, path.parent)


def as_fed(case, inputs):
    return [
        np.array(x, object if each.dtype in ("string", "object") else each.dtype)
        for x, each in zip(case["inputs"], inputs, strict=True)
    ]


def _difference(live, case):
    inputs = as_fed(case, live.inputs())
    for expected in case["calls"]:
        for number, (got, wanted) in enumerate(zip(live.predict(inputs), expected, strict=True)):
            if not record.agree(got, wanted):
                return f"output {number} differs"
    return None
