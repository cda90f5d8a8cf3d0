"""TensorFlow, imported late and without its log noise."""

import contextlib
import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from rewriter import _garbage

_NOISY = ("tensorflow", "tf2onnx", "absl")
_importing = threading.Lock()


def tensorflow() -> Any:
    with _importing:
        if "tensorflow" not in sys.modules:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            with _stderr_closed(), quiet, _garbage.paused():
                importlib.import_module("tensorflow").get_logger()  # whose first call sets a level and a handler
    return importlib.import_module("tensorflow")


class _Quiet(contextlib.ContextDecorator):
    """Mutes TensorFlow's and tf2onnx's Python logs: what matters in them is reported as an error.

    The settings belong to the whole process. The first thread to enter saves them, and the last puts them back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._mute()
            self._users += 1

    def __exit__(self, *raised: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _mute(self) -> None:
        self._undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"(tensorflow|tf2onnx|keras|absl|google|numpy|onnx|rewriter)")
        for logger in map(logging.getLogger, _NOISY):
            self._undo.callback(_restore, logger, logger.level, list(logger.handlers))
            logger.setLevel(logging.CRITICAL + 1)


def _restore(logger: logging.Logger, level: int, handlers: list[logging.Handler]) -> None:
    logger.setLevel(level)
    logger.handlers[:] = handlers


quiet = _Quiet()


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
