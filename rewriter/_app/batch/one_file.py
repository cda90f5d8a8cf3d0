"""What runs inside a worker process."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rewriter._app.batch.records import Outcome
from rewriter._app.opening import opened
from rewriter._base import garbage
from rewriter._base.errors import RewriterError, StoppedError, first_line
from rewriter._base.options import Options
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import WorkerError
from rewriter._front.tensorflow.tf_import import import_without_keras


def warm_up() -> None:
    """No file's timeout pays for the imports. If they fail, each file that needs them says why."""
    with contextlib.suppress(WorkerError, StoppedError), worker_for(import_without_keras) as reference:
        importlib.import_module("rewriter._app.conversion")
        reference.run(os.getpid)


def import_from(places: list[str]) -> None:
    """A pattern file finds the modules that it finds in the command's own process."""
    sys.path[:] = places


def convert(source: Path, target: Path, options: Options) -> dict[str, Any]:
    """An `Outcome`, as the plain data that a worker may send."""
    outcome = _converted(source, target, options)
    garbage.give_back()
    return asdict(outcome)


@garbage.paused()
def _converted(source: Path, target: Path, options: Options) -> Outcome:
    from rewriter._app.conversion import Conversion

    options = replace(options, chooses_where_it_can=True)
    started = time.perf_counter()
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
