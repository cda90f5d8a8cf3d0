"""python -m zoo.write MODULE FOLDER, in a writer's own Python: the cases that FOLDER/wanted.json names.

Each gets a numbered folder with its files, and with what the writer computed.
"""

import gc
import importlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np

from zoo.kit import Kit
from zoo.recipes import RECIPES

IN_EVERY_FORMAT = ("at_random", "nested", "frozen", "shared", "translator", "letters", "self_attention", "without_an")
# Some writers leave these settings out of the file, which then means what they load it as.
RELOADED = ("output_padding", "frozen Bidirectional", "invert", "interpolation", "lora")


def predicted(model, feed, is_keras_3):
    """Twice if it has state. Keras 3 is called eagerly, which is ten times as quick."""
    given = feed if len(feed) > 1 else feed[0]
    calls = []
    for _ in range(2 if any(getattr(layer, "stateful", False) for layer in model.layers) else 1):
        results = model(given, training=False) if is_keras_3 else model.predict_on_batch(given)
        calls.append(list(flattened(results)))
    return calls


def flattened(results):
    if isinstance(results, (list, tuple)):
        for each in results:
            yield from flattened(each)
    else:
        yield np.asarray(results)


def save(model, folder, suffixes):
    """A format that cannot hold the model is left out."""
    for suffix in suffixes:
        path = folder / ("model." + suffix)
        try:
            if suffix == "weights.h5":
                path.with_name("model.json").write_text(model.to_json())
                model.save_weights(str(path))
            else:
                model.save(str(path))
        except Exception:
            if path.exists():
                path.unlink()


def write(keras, name, folder):
    kit = Kit(keras)
    if kit.is_keras_3:  # clear_session() would also collect garbage and drop TensorFlow's kernels, slowly
        importlib.import_module("keras.src.utils.naming").reset_uids()
    else:
        getattr(keras.backend, "clear_session", keras.backend.reset_uids)()
    model = RECIPES[name](kit)
    kit.fill_weights()
    if kit.stand_in:
        model.save_weights(str(folder / "weights.h5"))
        kit.stand_in.load_weights(str(folder / "weights.h5"))
    calls = predicted(kit.stand_in or model, kit.feed, kit.is_keras_3)
    if not all(result.dtype.kind in "biuf" and result.size and np.isfinite(result).all() for result in calls[-1]):
        raise ValueError("its results are no finite numbers")
    if "Random" in name or "colours" in name:
        np.testing.assert_equal(predicted(model, kit.feed, kit.is_keras_3), calls, "it is random at inference")
    suffixes = ["keras", "h5"] if kit.is_keras_3 else ["h5", "keras"] if hasattr(keras, "saving") else ["h5"]
    save(model, folder, [*suffixes, "weights.h5"] if name.startswith(IN_EVERY_FORMAT) else suffixes[:1])
    if any(word in name for word in RELOADED):
        calls = predicted(keras.models.load_model(str(folder / ("model." + suffixes[0]))), kit.feed, kit.is_keras_3)
    told = {"inputs": [x.tolist() for x in kit.feed], "calls": [[x.tolist() for x in call] for call in calls]}
    (folder / "results.json").write_text(json.dumps(told))


def skip_the_twins_for_gpus():
    """TensorFlow 2 traces each LSTM and GRU again for cuDNN, with gradients. That takes most of the time."""
    for name, module in list(sys.modules.items()):
        if name.endswith("rnn.gru_lstm_utils") or name.endswith("layers.recurrent_v2"):
            for attribute in ("function_register", "_function_register"):
                if hasattr(module, attribute):
                    setattr(module, attribute, lambda *_, **__: None)
            if hasattr(getattr(module, "function", None), "register"):
                module.function.register = lambda *_, **__: None


def names_in(keras):
    """Of all its classes of layers, and of its activations."""
    names, pending = {name for name in dir(keras.activations) if not name.startswith("_")}, [keras.layers.Layer]
    while pending:
        kind = pending.pop()
        names.add(kind.__name__)
        pending += kind.__subclasses__()
    return sorted(names | {name for name in dir(keras.layers) if name[0].isupper()})


def main(module, top):
    warnings.simplefilter("ignore")
    gc.set_threshold(200000)
    keras = importlib.import_module("tensorflow").keras if module == "tf.keras" else importlib.import_module(module)
    (top / "names.json").write_text(json.dumps(names_in(keras)))
    skip_the_twins_for_gpus()
    for number, name in enumerate(json.loads((top / "wanted.json").read_text())):
        folder = top / str(number)
        if not folder.exists():  # else it is done, or it ended the last process
            folder.mkdir()
            try:
                write(keras, name, folder)
            except Exception as error:
                (folder / "error.txt").write_text(repr(error)[:1000])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
