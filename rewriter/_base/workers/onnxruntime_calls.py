"""onnxruntime as a worker uses it, for a result or for an ONNX source."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the model is a customer's
    import onnxruntime

    return onnxruntime


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # idle threads spin, and the other worker needs the cores
    return options


def run_within(seconds: float, session: Any, names: Sequence[str], feed: Mapping[str, Any]) -> Any:
    """A Loop may never end on a drawn input. Ending the process for that would cost its sessions."""
    options = import_onnxruntime().RunOptions()
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        return session.run(names, feed, options)
    finally:
        timer.cancel()
