"""A reference that runs in a worker process."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

from rewriter._base.errors import first_line
from rewriter._base.workers.worker import Worker, WorkerError
from rewriter._ir.value import Array, Arrays
from rewriter._source.reference import Reference, UnavailableError

_GRACE = 10  # seconds for the runtime's own timeout to act


@contextlib.contextmanager
def unavailable_on_failure(what: str) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise UnavailableError(f"{what}: {first_line(error)}") from error


class HostedReference(Reference):
    def __init__(self, worker: Worker, kind: type[Reference], *arguments: object) -> None:
        self.name, self._worker, self._kind, self._arguments = kind.name, worker, kind, arguments
        self._as_unavailable = functools.partial(unavailable_on_failure, f"{self.name} cannot run the model")
        self._narrow: dict[str, bool] = {}
        self._open()

    def _open(self) -> None:
        self._life = self._worker.revive()
        with self._as_unavailable():
            self._hosted = self._worker.host(self._kind, *self._arguments)
            self._fetchable = self._hosted.fetchable()

    def reset(self) -> None:
        if self._worker.revive() != self._life:  # an input on which it aborted is one that it rejects, and no more
            self._open()
        with self._as_unavailable():
            self._hosted.reset()

    def call(self, tensors: Sequence[str], inputs: Arrays, seconds: float, update: bool = True) -> Arrays:
        with self._as_unavailable(), self._worker.within(seconds + _GRACE):
            return self._hosted.call(tensors, inputs, seconds, update)

    def variable(self, name: str) -> Array | None:
        with self._as_unavailable():
            return self._hosted.variable(name)

    def is_narrow(self, tensor: str) -> bool:
        if tensor not in self._narrow:
            with self._as_unavailable():
                self._narrow[tensor] = self._hosted.is_narrow(tensor)
        return self._narrow[tensor]

    def close(self) -> None:
        with contextlib.suppress(WorkerError):
            if self._worker.is_idle:
                self._hosted.close()
