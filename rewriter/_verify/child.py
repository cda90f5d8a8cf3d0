"""The process in which onnxruntime runs, since it may abort. It is started as a script, and imports nothing of ours."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path
from typing import Any


class _Sessions:
    def __init__(self) -> None:
        import onnxruntime

        self._runtime = onnxruntime
        self._sessions: dict[int, Any] = {}

    def load(self, key: int, path: str, more: bytes) -> None:
        """Protobuf merges what is appended to a message, so `more` can add outputs."""
        options = self._runtime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1  # idle threads spin, and the reference needs the cores
        model: str | bytes = path
        if more:
            folder = str(Path(path).parent)
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            model = Path(path).read_bytes() + more
        self._sessions[key] = self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, key: int, names: list[str], feed: dict[str, Any], seconds: float) -> Any:
        options = self._runtime.RunOptions()
        timer = threading.Timer(seconds, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._sessions[key].run(names, feed, options)
        finally:
            timer.cancel()

    def clear(self) -> None:
        self._sessions.clear()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path[:] = pickle.load(requests)
    sessions = _Sessions()
    while requests.peek(1):
        method, *arguments = pickle.load(requests)
        try:
            reply = True, getattr(sessions, method)(*arguments)
        except Exception as error:  # onnxruntime's errors share no base
            reply = False, str(error)
        del arguments
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
