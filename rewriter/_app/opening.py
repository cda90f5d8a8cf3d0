"""The start of every command on one model. It imports little, so that the workers have a head start."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rewriter._base.options import Options
from rewriter._front.source import Source
from rewriter._verify.runner import start_runtime


@contextlib.contextmanager
def opened(path: Path, options: Options, will_verify: bool) -> Iterator[Source]:
    with Source(path, runs_own_code=bool(options.custom_objects)) as source:
        source.start_worker(will_verify)
        if will_verify:
            start_runtime()
        yield source
