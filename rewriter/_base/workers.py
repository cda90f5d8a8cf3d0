"""Processes for the libraries that may abort, hang, or take seconds to import. Each is kept warm for the next model.

They are plain subprocesses. multiprocessing would import the caller's script once more, which needs a `__main__` guard.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import itertools
import os
import pickle
import platform
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from rewriter._base import limits

T = TypeVar("T")

_idle: dict[tuple[int, str], list[Worker]] = defaultdict(list)  # by process too: a fork must not share its parent's
_hosted: dict[int, Any] = {}  # in the worker
_keys = itertools.count()


class WorkerError(Exception):
    """Another library raised an error over there, or ended the process. Our own errors arrive as they are."""


class WorkerEndedError(WorkerError):
    """It crashed or hung, so asking again would cost another start."""


class Worker:
    def __init__(self) -> None:
        self._seconds = limits.CALL_SECONDS + 10.0  # a runtime's own timeout comes first
        self.is_spent = False  # set this once it has run code that may have changed it for good
        self._start()

    def _start(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(os.getpid())]
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._is_busy = False
        self._send(_import_path())

    def _send(self, message: object) -> None:
        pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()

    def revive(self) -> int:
        """Start a new process if this one has ended. Returns its id, which tells whether what it hosted is gone."""
        if not self.is_idle:
            self.close()
            self._start()
        return self.pid

    def begin(self, function: Callable[[], object]) -> None:
        """Have it call that meanwhile. Nothing comes back, not even an error."""
        with contextlib.suppress(OSError):
            self._send((function, None))

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        timer = threading.Timer(self._seconds, self._process.kill)
        timer.daemon, self._is_busy = True, True
        timer.start()
        try:
            self._send((function, arguments))
            succeeded, result = pickle.load(self._process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self._process.kill()
            status = self._process.wait()
            if timer.finished.wait(0.1):
                raise WorkerEndedError(f"it did not end within {self._seconds:.0f} s") from None
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerEndedError(f"it ended its process ({how})") from None
        finally:
            timer.cancel()
        self._is_busy = False
        if not succeeded:
            raise result if isinstance(result, Exception) else WorkerError(result)
        return result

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

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_idle(self) -> bool:
        """It is not, once its process has ended or a request was interrupted."""
        return not self._is_busy and self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):  # what could not be sent no longer matters
            self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()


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

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._worker.pid != self._process:
            raise WorkerEndedError("its process has ended")
        return self._worker.run(_call, self._key, method, *arguments)


def _make(key: int, make: Callable[..., object], arguments: tuple[object, ...]) -> None:
    _hosted[key] = make(*arguments)


def _call(key: int, method: str, *arguments: object) -> Any:
    return getattr(_hosted[key], method)(*arguments)


def _forget() -> None:
    _hosted.clear()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # or an idle worker stays as large as its largest model made it


@contextlib.contextmanager
def worker_for(library: str) -> Iterator[Worker]:
    """One that has that library imported, if one is idle. What it hosts lives until the block ends."""
    idle = _idle[os.getpid(), library]
    try:
        worker = idle.pop()
    except IndexError:
        worker = Worker()
    try:
        worker.revive()
        yield worker
    finally:
        if worker.is_idle and not worker.is_spent:
            worker.begin(_forget)
            idle.append(worker)
        else:
            worker.close()


@atexit.register
def close_idle() -> None:
    for (process, _), idle in list(_idle.items()):
        while idle and process == os.getpid():
            idle.pop().close()
