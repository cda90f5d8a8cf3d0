"""This format, as `formats.py` sees it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from rewriter._base.options import Options
from rewriter._base.workers.worker import Worker
from rewriter._front.tensorflow.load.loading import load
from rewriter._source.model import SourceModel


class Reader:
    def __init__(self, path: Path, options: Options, worker: Callable[[], Worker]) -> None:
        self._path = path

    def model(self, options: Options) -> SourceModel:
        return load(self._path, options)
