"""TensorFlow, imported late and without its log noise."""

import contextlib
import functools
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from rewriter import _garbage


@functools.cache
def tensorflow() -> Any:
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _stderr_closed(), quiet(), _garbage.paused():
        import tensorflow
    return tensorflow


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Mute TensorFlow's and tf2onnx's Python logs: what matters in them is reported as an error."""
    loggers = [logging.getLogger(name) for name in ("tensorflow", "tf2onnx", "absl")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)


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


def apply_op(op: str, arguments: dict[str, Any]) -> Any:
    """Like `tf.raw_ops`, but the arguments are named exactly as in the op's definition."""
    from tensorflow.python.framework import op_def_library

    return op_def_library.apply_op(op, **arguments)
