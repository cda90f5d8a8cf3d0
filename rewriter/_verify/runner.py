"""onnxruntime, in a process of its own since it may abort."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rewriter._base import limits
from rewriter._base.names import unused
from rewriter._base.workers.onnxruntime_calls import import_onnxruntime, run_within, session_options
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import Worker

_FAULT = 0.25  # each weight is off by this share


class _Sessions:
    """In the worker."""

    def __init__(self) -> None:
        self._runtime = import_onnxruntime()
        self._sessions: dict[int, Any] = {}

    def load(self, key: int, path: str, edited: bytes, more: bytes) -> None:
        """`edited` takes the place of the file. Protobuf merges what is appended, so `more` can add outputs."""
        options = session_options()
        model: str | bytes = path
        if edited or more:
            folder = str(Path(path).parent)
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            model = (edited or Path(path).read_bytes()) + more
        self._sessions[key] = self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, key: int, names: list[str], feed: dict[str, Any], faulty: str | None) -> Any:
        """`faulty` names weights that are an output and an optional input of the session, so they stay in here."""
        import numpy as np  # late, so that the workers start first

        run = functools.partial(run_within, limits.CALL_SECONDS, self._sessions[key])
        if faulty:
            [right] = run([faulty], feed)
            signs = np.random.default_rng(0).integers(0, 2, right.shape, np.uint8)
            faults = np.array([-_FAULT, _FAULT], right.dtype)[signs]
            feed = feed | {faulty: right * (1 + faults) if right.any() else faults}
        return run(names, feed)


class Runner:
    """Its methods raise `WorkerError`."""

    def __init__(self, worker: Worker, sessions: Callable[[], Any]) -> None:
        self._worker, self.sessions = worker, worker.host(sessions)
        self.runtime = "onnxruntime" if sessions is _Sessions else "it"

    def load(self, key: int, model: Path, weights: Sequence[str], edited: bytes, more: bytes) -> None:
        """`weights` names the files of its external data."""
        name = unused("model.onnx", weights)
        folder = self._worker.copies_of({name: model} | {each: model.parent / each for each in weights})
        self.sessions.load(key, str(folder / name), edited, more)


def start_runtime() -> None:
    """Have a worker import onnxruntime while the model is converted."""
    with worker_for(import_onnxruntime):
        pass


@contextlib.contextmanager
def running(
    set_up: Callable[[], object] = import_onnxruntime, sessions: Callable[[], Any] = _Sessions
) -> Iterator[Runner]:
    with worker_for(set_up) as worker:
        yield Runner(worker, sessions)
