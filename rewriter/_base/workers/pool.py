"""The idle workers. Each is kept warm for the next model."""

from __future__ import annotations

import atexit
import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from rewriter._base.workers.worker import Worker

_idle: dict[tuple[int, object], list[Worker]] = defaultdict(list)  # by process too: a fork must not share its parent's


@contextlib.contextmanager
def worker_for(set_up: Callable[[], object]) -> Iterator[Worker]:
    """A confined one that has called `set_up`, or has begun to. What it hosts lives until the block ends."""
    idle = _idle[os.getpid(), set_up]
    worker = _take(idle) or Worker(set_up)
    try:
        yield worker
    finally:
        if worker.is_fit:
            worker.forget()
            idle.append(worker)
        else:
            worker.close()


def _take(idle: list[Worker]) -> Worker | None:
    with contextlib.suppress(IndexError):  # another thread may take the last one
        while not (worker := idle.pop()).is_fit:
            worker.close()
        return worker
    return None


@atexit.register
def close_idle() -> None:
    for (process, _), idle in list(_idle.items()):
        while idle and process == os.getpid():
            idle.pop().close()
