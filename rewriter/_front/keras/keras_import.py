"""Keras, and the user's own objects. Only a worker imports them, since both change their process for good."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import runpy
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, UsageError, first_line
from rewriter._base.files import read_bytes
from rewriter._front.tensorflow.tf_import import tensorflow

_PACKAGES = {2: "tf_keras", 3: "keras"}


def import_with_keras() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"  # before TensorFlow is imported, which imports Keras
    os.environ["KERAS_HOME"] = tempfile.gettempdir()  # it would read and write a keras.json of the user's
    tensorflow()
    for package in ("h5py", *_PACKAGES.values()):
        importlib.import_module(package)


def keras_for(generation: int) -> Any:
    """At its defaults, whatever the last model has set."""
    tensorflow()
    try:
        keras = importlib.import_module(_PACKAGES[generation])
    except ImportError as error:
        package = _PACKAGES[generation].replace("_", "-")
        raise UsageError(
            f"Keras {generation} cannot be imported: {first_line(error)}.", f"Run: pip install {package}"
        ) from error
    keras.backend.clear_session()  # which restarts the numbers in the names that Keras makes up
    keras.backend.set_floatx("float32")
    keras.backend.set_epsilon(1e-7)
    keras.backend.set_image_data_format("channels_last")
    return keras


def custom_objects(path: Path, keras: Any) -> dict[str, Any]:
    """Its Keras classes, the functions that are written in it or beside it, and its dict `custom_objects`."""
    read_bytes(path)
    _answer_to_every_name(keras)
    sys.path.insert(0, str(path.parent))
    try:
        defined = runpy.run_path(str(path), run_name="custom_objects")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" in line {lines[-1]}" if lines else ""
        raise LoadError(f"'{path}' failed{where}: {type(error).__name__}: {first_line(error)}.", "Mend it.") from error
    own = {name: value for name, value in defined.items() if _is_offered(value, path)}
    listed = defined.get("custom_objects")
    found = {**keras.utils.get_custom_objects(), **own, **(listed if isinstance(listed, dict) else {})}
    return {name.rpartition(">")[2]: value for name, value in found.items() if callable(value)}


def _is_offered(value: Any, path: Path) -> bool:
    """A model must not be able to call whatever the file happens to import."""
    if isinstance(value, type):
        return hasattr(value, "from_config")
    code = getattr(inspect.unwrap(value), "__code__", None) if callable(value) else None
    return isinstance(value, functools.partial) or (code is not None and Path(code.co_filename).parent == path.parent)


def _answer_to_every_name(keras: Any) -> None:
    """The user's file imports `keras` or `tensorflow.keras`, and means the one that its model needs."""
    own, tf = keras.__name__, tensorflow()
    if own == "keras":
        return
    tf.keras = keras
    for name in [name for name in sys.modules if name.startswith(("keras.", "tensorflow.keras."))]:
        del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name == own or name.startswith(f"{own}."):
            for alias in ("keras", "tensorflow.keras"):
                sys.modules[alias + name.removeprefix(own)] = module
