"""onnxruntime in a process of its own, which is kept warm for the next model."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_idle: dict[int, list[Runner]] = defaultdict(list)  # by process, since a fork must not share its parent's


class RuntimeFailure(Exception):
    """onnxruntime raised an error, or ended its process."""

    def __init__(self, reason: str, aborted: bool = False) -> None:
        super().__init__(reason)
        self.aborted = aborted


class Runner:
    def __init__(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._is_busy = False
        # `python -m` puts the working folder on the path. What merely lies there is not imported.
        here = Path.cwd()
        self._send([place for place in sys.path if Path(place).resolve() != here or here.name.endswith("-packages")])

    def _send(self, message: object) -> None:
        pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the child's `_Sessions`."""
        self._is_busy = True
        try:
            self._send((method, *arguments))
            succeeded, result = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RuntimeFailure(f"it ended its process ({how})", aborted=True) from None
        self._is_busy = False
        if not succeeded:
            raise RuntimeFailure(result)
        return result

    @property
    def is_ready(self) -> bool:
        return not self._is_busy and self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):  # what could not be sent no longer matters
            self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()


@contextlib.contextmanager
def running() -> Iterator[Runner]:
    try:
        runner = _idle[os.getpid()].pop()
    except IndexError:
        runner = Runner()
    if not runner.is_ready:
        runner.close()
        runner = Runner()
    try:
        yield runner
    finally:
        if runner.is_ready:
            runner.ask("clear")
            _idle[os.getpid()].append(runner)
        else:
            runner.close()


@atexit.register
def _close_idle() -> None:
    for runner in _idle.pop(os.getpid(), []):
        runner.close()
