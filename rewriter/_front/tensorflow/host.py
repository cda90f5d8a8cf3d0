"""Where TensorFlow runs for the model in hand: in that model's worker, or else in this process.

Any stage may ask about an op, far below the code that owns the worker. So the worker is found here, and not passed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol, TypeVar

from rewriter._base.errors import ConversionError, StoppedError
from rewriter._base.workers.worker import Worker, WorkerEndedError

T = TypeVar("T")


class Provider(Protocol):
    def tensorflow_worker(self) -> Worker | None: ...

    def copies_for_tensorflow(self, files: Mapping[str, Path]) -> Path: ...


_provider: ContextVar[Provider | None] = ContextVar("provider", default=None)


@contextlib.contextmanager
def working_on(what: str, hint: str = "Try again.") -> Iterator[None]:
    try:
        yield
    except WorkerEndedError as error:
        raise StoppedError(ConversionError(f"TensorFlow failed on {what}: {error}.", hint)) from error


@contextlib.contextmanager
def provided_by(provider: Provider) -> Iterator[None]:
    token = _provider.set(provider)
    try:
        yield
    finally:
        _provider.reset(token)


def worker() -> Worker | None:
    provider = _provider.get()
    found = provider.tensorflow_worker() if provider else None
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


def copies_of(files: Mapping[str, Path]) -> Path:
    """A folder in which TensorFlow finds each file under the given name.

    It never gets a user's own path. A worker could not read that, and TensorFlow would take it for a glob pattern.
    """
    provider = _provider.get()
    assert provider, "a model's files are read only within its block"
    return provider.copies_for_tensorflow(files)
