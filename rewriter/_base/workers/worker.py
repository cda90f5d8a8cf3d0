"""One worker process, as its parent sees it."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from rewriter._base import garbage, limits
from rewriter._base.errors import LoadError, RewriterError, StoppedError
from rewriter._base.scratch import Scratch, scratch_failure
from rewriter._base.workers.confinement import allow_memory
from rewriter._base.workers.replies import OUT_OF_MEMORY, OUT_OF_ROOM, read_reply

T = TypeVar("T")

_hosted: dict[int, Any] = {}  # in the worker
_keys = itertools.count()
_KILLS = (-9, -15)  # SIGKILL and SIGTERM come from outside. A crash has other signals.


class WorkerError(Exception):
    """Another library raised an error over there, or ended the process. Our own errors arrive as they are."""


class WorkerEndedError(WorkerError):
    """It crashed or hung, so asking again would cost another start."""


class WorkerTimeoutError(WorkerEndedError):
    """It hung."""


class Worker:
    """A request raises `StoppedError` where no model is to blame for its failure, or where a limit ended it."""

    def __init__(self, set_up: Callable[[], object], is_trusted: bool = False) -> None:
        """`set_up` imports its library. Then it is confined to its scratch folder, unless it is trusted."""
        self._set_up, self._is_trusted = set_up, is_trusted
        self._seconds = limits.CALL_SECONDS + 10.0  # a runtime's own timeout comes first
        self._memory_limit = f"{limits.WORKER_MEMORY_SHARE:.0%} of this machine's"
        self._scratch = Scratch()
        self._start()

    def _start(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
        environment = os.environ | {"TMPDIR": str(self._scratch.folder)}
        if not self._is_trusted:
            environment["OPENBLAS_NUM_THREADS"] = "1"  # its threads would start before the confinement
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        )
        self._deadline = math.inf  # of the request that is under way
        self._ending: Exception | None = None
        self._has_ended = threading.Event()
        threading.Thread(target=self._watch, args=[self._has_ended], daemon=True).start()
        self._send((_import_path(), os.getpid(), self._scratch.folder, self._is_trusted))
        self._send(self._set_up)

    def _watch(self, has_ended: threading.Event) -> None:
        """One thread serves all requests. Starting one for each would take longer than most of them do."""
        while not has_ended.wait(0.1):
            if time.monotonic() > self._deadline:
                self.end(WorkerTimeoutError(f"it did not end within {self._seconds:.0f} s"))

    def _send(self, message: object) -> None:
        pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()

    def revive(self) -> int:
        """Start a new process if this one has crashed. Returns its id, which tells whether what it hosted is gone."""
        if not self.is_idle:
            if isinstance(ending := self.end(), StoppedError):
                raise ending
            self._close_pipes()
            self._start()
        return self.pid

    @property
    def folder(self) -> Path:
        """Its scratch folder, as it names that. A confined worker lives there, so no odd TMPDIR reaches its library."""
        return self._scratch.folder if self._is_trusted else Path()

    def copies_of(self, files: Mapping[str, Path]) -> Path:
        """The folder in which it finds each file under the given name. It can read no others."""
        return self.folder / self._scratch.copies_of(files).name

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        self._deadline = time.monotonic() + self._seconds
        try:
            self._send((function, arguments, True))
            succeeded, result = read_reply(self._process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)  # a process closes its pipes a moment before it has ended
            raise self.end(WorkerEndedError(str(error))) from None
        self._deadline = math.inf
        if not succeeded:
            raise result if isinstance(result, Exception) else WorkerError(result)
        return result

    def end(self, why: Exception | None = None) -> Exception:
        """Ends the process if it still runs. Returns the error that says why it ended, the same each time."""
        self._has_ended.set()
        if self._ending is None:
            status = self._process.poll()
            self._ending = (why or WorkerEndedError()) if status is None else self._error_for(status)
        self._process.kill()
        self._process.wait()
        return self._ending

    def _error_for(self, status: int) -> Exception:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if status in _KILLS:
            message = f"A worker process was killed from outside ({how}), as the system does when memory runs out."
            return StoppedError(RewriterError(message, "This says nothing about the model. Try with more memory."))
        if status == OUT_OF_MEMORY:
            message = f"The model needs more memory than the limit, which is {self._memory_limit}."
            return StoppedError(LoadError(message, "Check the sizes that it declares, or convert a part of it."))
        if status == OUT_OF_ROOM:
            return scratch_failure(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        return WorkerEndedError(f"it ended its process ({how})")

    def host(self, make: Callable[..., T], *arguments: object) -> T:
        """Make an object over there. What comes back stands in for it, and offers its methods."""
        key = next(_keys)
        self.run(_make, key, make, arguments)
        return cast(T, _StandIn(self, self.pid, key))

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """A request in this block ends the process if it takes longer."""
        usual, self._seconds = self._seconds, seconds
        try:
            yield
        finally:
            self._seconds = usual

    @contextlib.contextmanager
    def within_memory(self, more: int, purpose: str) -> Iterator[None]:
        """The requests in this block can allocate only so many bytes more."""
        if self._is_trusted:
            yield
            return
        self.run(allow_memory, more)
        usual, self._memory_limit = self._memory_limit, f"{more >> 20:,} MiB for {purpose}"
        try:
            yield
        finally:
            self._memory_limit = usual
            if self.is_idle:
                self.run(allow_memory, None)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_idle(self) -> bool:
        """It is not, once its process has ended or a request was interrupted."""
        return self._deadline == math.inf and self._process.poll() is None

    @property
    def is_fit(self) -> bool:
        """For another model. The system may have cleared away the scratch folder of one that waited for long."""
        return self.is_idle and self._scratch.folder.is_dir()

    def forget(self) -> None:
        """Drop what it hosts and the files that it got. This does not wait for it."""
        with contextlib.suppress(OSError):
            self._send((_forget, (), False))
            self._scratch.clear()

    def close(self) -> None:
        self.end()
        self._close_pipes()
        self._scratch.close()

    def _close_pipes(self) -> None:
        with contextlib.suppress(OSError):  # what could not be sent no longer matters
            self._process.stdin.close()
        self._process.stdout.close()


def _import_path() -> list[str]:
    """`python -m` puts the working folder on the path. That is left out, unless the packages are installed there."""
    try:
        here = Path.cwd()
    except OSError:
        return [place for place in sys.path if os.path.isabs(place)]
    holds_packages = any(here.glob("numpy-*.dist-info"))
    return [str(Path(place).absolute()) for place in sys.path if holds_packages or Path(place).resolve() != here]


class _StandIn:
    def __init__(self, worker: Worker, process: int, key: int) -> None:
        self._worker, self._process, self._key = worker, process, key

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._ask, method)

    def __reduce__(self) -> tuple[Any, ...]:
        """As an argument, it arrives as the object itself."""
        return _hosted_as, (self._key,)

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._worker.pid != self._process:
            raise WorkerEndedError("its process has ended")
        return self._worker.run(_call, self._key, method, *arguments)


def _make(key: int, make: Callable[..., object], arguments: tuple[object, ...]) -> None:
    _hosted[key] = make(*arguments)


def _hosted_as(key: int) -> Any:
    return _hosted[key]


def _call(key: int, method: str, *arguments: object) -> Any:
    return getattr(_hosted[key], method)(*arguments)


def _forget() -> None:
    _hosted.clear()
    garbage.give_back()
