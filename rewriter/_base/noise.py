"""Other libraries' warnings and logs."""

import contextlib
import logging
import threading
import warnings

_NOISY = ("tensorflow", "tf2onnx", "absl", "onnx_ir")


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
