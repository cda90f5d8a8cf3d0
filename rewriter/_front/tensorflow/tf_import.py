"""TensorFlow, imported late and without its log noise."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from rewriter._base import garbage
from rewriter._base.noise import quiet

_importing = threading.Lock()


def tensorflow() -> Any:
    with _importing:
        if "tensorflow" not in sys.modules:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # else only some processors convolve channels first
            with _stderr_closed(), quiet, garbage.paused():
                importlib.import_module("tensorflow").get_logger()  # whose first call sets a level and a handler
    return importlib.import_module("tensorflow")


def import_without_keras() -> None:
    """For a worker that only runs graphs. TensorFlow would import Keras too, which takes a quarter of the time."""
    if "tensorflow" not in sys.modules:
        sys.modules["keras"] = None  # type: ignore[assignment]
        try:
            tensorflow()
        finally:
            del sys.modules["keras"]


@contextlib.contextmanager
def _stderr_closed() -> Iterator[None]:
    """TensorFlow's native libraries write to the descriptor before they read any log setting."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def op_definition(op: str) -> Any:
    tensorflow()
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(op)


def serialised_definition(op: str) -> bytes | None:
    definition = op_definition(op)
    return None if definition is None else definition.SerializeToString()


def raw_op_names() -> list[str]:
    return [name for name in dir(tensorflow().raw_ops) if not name.startswith("_")]
