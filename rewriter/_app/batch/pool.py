"""Workers that convert one file after another. Each keeps its own reference warm."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, NamedTuple

import pebble

from rewriter._app.batch import worker
from rewriter._app.batch.records import Outcome
from rewriter._base.options import Options
from rewriter._base.scratch import Scratch
from rewriter._base.signals import hidden_from_children


class Job(NamedTuple):
    source: Path
    target: Path
    options: Options


def run_jobs(
    jobs: Sequence[Job], workers: int, timeout: float, memory_mib: int | None
) -> Generator[tuple[Job, Outcome], None, None]:
    """Yields each job as it ends. Closing the iterator stops the workers."""
    if not jobs:
        return
    context: Any = multiprocessing.get_context("spawn")
    scratch = Scratch()
    settings = [memory_mib, str(scratch.folder)]
    with hidden_from_children():  # multiprocessing starts a tracker of its locks, which a hangup would end
        pool: Any = pebble.ProcessPool(min(workers, len(jobs)), 0, worker.start, settings, context)

    def submit(job: Job) -> Future[Outcome]:
        return pool.schedule(worker.convert, list(job), timeout=timeout)

    try:
        running = {submit(job): job for job in jobs}
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, error = running.pop(future), future.exception()
                if getattr(error, "exitcode", None) == worker.OUT_OF_MEMORY_AFTER_OTHERS:
                    running[submit(job)] = job  # what earlier files left behind is not this one's fault
                elif error:
                    seconds = timeout if isinstance(error, TimeoutError) else 0.0
                    yield job, Outcome(str(job.source), "failed", _cause(error, timeout, memory_mib), seconds=seconds)
                else:
                    yield job, future.result()
    finally:
        pool.stop()
        pool.join()
        scratch.close()


def _cause(error: BaseException, timeout: float, memory_mib: int | None) -> str:
    if isinstance(error, TimeoutError):
        return f"It took longer than the timeout of {timeout:g} s. Raise --timeout."
    status = getattr(error, "exitcode", None)
    if status == worker.OUT_OF_MEMORY:
        return f"It needed more than the memory cap of {memory_mib} MiB. Raise --memory."
    if status == -9:
        return "Its worker was killed from outside, as the system does when memory runs out. Try fewer --jobs."
    how = error if status is None else signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"The worker crashed ({how}). Convert this file alone to see more."
