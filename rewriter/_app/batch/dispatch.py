"""Workers that convert one file after another. Each keeps its own reference warm."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rewriter._app.batch.one_file import convert, import_from, warm_up
from rewriter._app.batch.records import Outcome
from rewriter._base.errors import StoppedError
from rewriter._base.options import Options
from rewriter._base.workers.worker import Worker, WorkerEndedError, WorkerTimeoutError


class Job(NamedTuple):
    source: Path
    target: Path
    options: Options


def run_jobs(
    jobs: Sequence[Job], count: int, timeout: float, memory_mib: int | None
) -> Generator[tuple[Job, Outcome], None, None]:
    """Yields each job as it ends, of `count` at a time. Closing the iterator stops the workers."""
    pending = deque(jobs)
    running: dict[Future[Outcome], tuple[Job, Worker]] = {}
    idle: list[Worker] = []
    warm: set[Worker] = set()  # the limits are for a file, and not for the imports
    used: set[Worker] = set()
    with ThreadPoolExecutor(count) as threads, ExitStack() as workers:
        while pending or running:
            while pending and len(running) < count:
                worker = idle.pop() if idle else workers.enter_context(closing(Worker(warm_up, is_trusted=True)))
                job = pending.popleft()
                running[threads.submit(_outcome, job, worker, warm, timeout)] = job, worker
            for future in wait(running, 0.02 if memory_mib else None, FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                if isinstance(future.exception(), MemoryError) and worker in used:
                    pending.appendleft(job)  # what earlier files left behind is not this one's fault
                elif error := future.exception():
                    yield job, _failure(job, error, timeout, memory_mib)
                else:
                    yield job, future.result()
                if worker.is_fit:
                    used.add(worker)
                    idle.append(worker)
                else:
                    worker.close()
            for _, worker in running.values():
                if memory_mib and worker in warm and _resident(worker.pid) > memory_mib << 20:
                    worker.end(MemoryError())


def _outcome(job: Job, worker: Worker, warm: set[Worker], timeout: float) -> Outcome:
    try:
        worker.run(import_from, sys.path)  # it answers once it has warmed up
    except WorkerTimeoutError as error:
        raise WorkerEndedError("its imports did not end") from error
    warm.add(worker)
    with worker.within(timeout):
        return Outcome.of(worker.run(convert, *job))


def _resident(pid: int) -> int:
    """With the processes that work for it. TensorFlow reserves far more address space than it uses."""
    size = 0
    with suppress(psutil.Error):  # one of them has just ended
        for each in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            size += each.memory_info().rss
    return size


def _failure(job: Job, error: BaseException, timeout: float, memory_mib: int | None) -> Outcome:
    if isinstance(error, WorkerTimeoutError):
        reason = f"It took longer than the timeout of {timeout:g} s. Raise --timeout."
        return Outcome(str(job.source), "failed", reason, seconds=timeout)
    if isinstance(error, MemoryError):
        reason = f"It needed more than the memory cap of {memory_mib} MiB. Raise --memory."
    elif isinstance(error, StoppedError):
        reason = f"{error.reason.message} Try fewer --jobs."
    else:
        reason = f"The worker crashed: {error}. Convert this file alone to see more."
    return Outcome(str(job.source), "failed", reason)
