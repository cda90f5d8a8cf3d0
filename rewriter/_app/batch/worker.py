"""What runs inside a worker process."""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing
import os
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil

from rewriter._app.batch.records import Outcome
from rewriter._app.opening import opened
from rewriter._base import garbage
from rewriter._base.errors import RewriterError, StoppedError, first_line
from rewriter._base.options import Options
from rewriter._base.signals import leave_to_the_parent
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import WorkerError
from rewriter._front.tensorflow.tf_import import import_without_keras

OUT_OF_MEMORY = 86  # exit statuses
OUT_OF_MEMORY_AFTER_OTHERS = 87

_busy = threading.Event()
_has_served = threading.Event()


def start(memory_mib: int | None, scratch: str) -> None:
    tempfile.tempdir = os.environ["TMPDIR"] = scratch  # the parent clears it, even after a kill
    leave_to_the_parent()
    with open(os.devnull, "wb") as nowhere:  # an abort's last words would garble the progress bar
        os.dup2(nowhere.fileno(), 2)
    threading.Thread(target=_watch, args=[memory_mib], daemon=True).start()
    # No file's timeout pays for the imports. If they fail, each file that needs them says why.
    with contextlib.suppress(WorkerError, StoppedError), worker_for(import_without_keras) as reference:
        importlib.import_module("rewriter._app.conversion")
        reference.run(os.getpid)
    gc.freeze()  # so that collecting after each file walks only that file's objects


def _watch(memory_mib: int | None) -> None:
    """Resident memory is what is capped: TensorFlow reserves far more address space than it uses."""
    me, parent = psutil.Process(), multiprocessing.parent_process()
    while parent and parent.is_alive():
        if memory_mib and _busy.is_set() and _resident(me) > memory_mib << 20:
            os._exit(OUT_OF_MEMORY_AFTER_OTHERS if _has_served.is_set() else OUT_OF_MEMORY)
        time.sleep(0.02 if memory_mib else 0.2)
    os._exit(1)


def _resident(process: psutil.Process) -> int:
    """With the processes that work for it. On Windows, a venv's launcher lies between it and each of those."""
    size = 0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            size += each.memory_info().rss
    return size


@garbage.paused()
def convert(source: Path, target: Path, options: Options) -> Outcome:
    from rewriter._app.conversion import Conversion

    options = replace(options, chooses_where_it_can=True)
    started = time.perf_counter()
    _busy.set()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            opened(source, options, options.verify) as model,
            contextlib.closing(Conversion(model, target, options)) as job,
        ):
            report = job.run()
    except Exception as error:
        reason = str(error) if isinstance(error, RewriterError) else f"{type(error).__name__}: {first_line(error)}."
        return Outcome(str(source), "failed", reason, seconds=round(time.perf_counter() - started, 3))
    finally:
        _busy.clear()
        _has_served.set()
    check = report.verification
    reasons = []
    if check.status != "passed":
        reasons.append(check.reason or "verification was turned off")
    if report.unfolded:
        reasons.append(f"not folded at '{report.unfolded[0].node}': {report.unfolded[0].reason}")
    return Outcome(
        source=str(source),
        status="unverified" if check.status == "unavailable" else "converted",
        reason="; ".join(reasons),
        output=str(target),
        layers_folded=len(report.layers),
        left_unfolded=len(report.unfolded),
        source_nodes=report.source_nodes,
        onnx_nodes=report.onnx_nodes,
        max_error=check.max_error,
        seconds=report.seconds,
        decisions=report.decisions,
        caveats=check.caveats,
    )
