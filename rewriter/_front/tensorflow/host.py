"""Where TensorFlow runs for the model in hand: in that model's worker, or else in this process.

Any stage may ask about an op, far below the code that owns the worker. So the worker is found here, and not passed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from rewriter._base.workers import Worker, WorkerEndedError, worker_for
from rewriter._front.tensorflow.library import import_without_keras

T = TypeVar("T")

_provider: ContextVar[Callable[[], Worker | None]] = ContextVar("provider", default=lambda: None)


class CrashError(Exception):
    """It holds a message and a hint, and becomes a `RewriterError` only when the model's block ends.

    Stages catch those and go on without the value, which would turn a killed worker into a different model.
    """


@contextlib.contextmanager
def working_on(what: str, hint: str = "Try again: memory may have run out.") -> Iterator[None]:
    try:
        yield
    except WorkerEndedError as error:
        raise CrashError(f"TensorFlow failed on {what}: {error}.", hint) from error


@contextlib.contextmanager
def importing_worker() -> Iterator[Worker]:
    """One that has imported TensorFlow, or has begun to."""
    with worker_for("tensorflow") as found:
        found.begin(import_without_keras)
        yield found


@contextlib.contextmanager
def provided_by(provider: Callable[[], Worker | None]) -> Iterator[None]:
    token = _provider.set(provider)
    try:
        yield
    finally:
        _provider.reset(token)


def worker() -> Worker | None:
    found = _provider.get()()
    if found:
        found.revive()
    return found


def run(function: Callable[..., T], *arguments: object) -> T:
    """From a worker, a crash or another library's error arrives as `WorkerError`."""
    found = worker()
    return found.run(function, *arguments) if found else function(*arguments)


def make(kind: Callable[..., T], *arguments: object) -> T:
    found = worker()
    return found.host(kind, *arguments) if found else kind(*arguments)
