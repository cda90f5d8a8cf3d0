"""What the user gave as the model, and which front end reads it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from rewriter._base.errors import RewriterError, StoppedError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._base.scratch import Scratch
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import Worker
from rewriter._front.archives import unpack
from rewriter._front.formats import CHOICES, FORMATS, TENSORFLOW, Format, Reader
from rewriter._front.locating import only_model, served_model, versions
from rewriter._front.marks import ARCHIVES, mark_of
from rewriter._front.tensorflow import host

if TYPE_CHECKING:
    from rewriter._source.model import SourceModel

# In a path that TensorFlow gets: glob patterns, and bytes outside UTF-8.
_MISREAD = re.compile(r"[*?\[\\\udc80-\udcff]")


class Source(contextlib.ExitStack):
    """It owns the scratch folder and the worker that the model needs, until its block ends."""

    def __init__(self, path: Path, runs_own_code: bool = False) -> None:
        """The user's own code, which a Keras file may need, runs in a worker that has the user's rights."""
        super().__init__()
        self.path, self._runs_own_code = path, runs_own_code
        self.decisions: list[Decision] = []  # on which model was taken
        self._unpacked: Path | None = None
        self._reader: Reader | None = None

    def __enter__(self) -> Self:
        self.enter_context(host.provided_by(self))
        return self

    def start_worker(self, will_verify: bool) -> None:
        """So that it imports the runtime meanwhile, if that is sure to be needed."""
        if will_verify or self._format.reads_in_a_worker(self._model_path):
            self.tensorflow_worker()

    def tensorflow_worker(self) -> Worker | None:
        """A caller that has imported TensorFlow may have loaded ops of its own, which no worker would know."""
        is_imported = self._format is TENSORFLOW and "tensorflow" in sys.modules
        if is_imported and not _MISREAD.search(Path(tempfile.gettempdir()).as_posix()):
            return None
        return self._worker

    def copies_for_tensorflow(self, files: Mapping[str, Path]) -> Path:
        return (self.tensorflow_worker() or self._scratch).copies_of(files)

    @functools.cached_property
    def _worker(self) -> Worker:
        if self._runs_own_code and self._format.runs_own_code:
            return self.enter_context(contextlib.closing(Worker(self._format.import_runtime, is_trusted=True)))
        return self.enter_context(worker_for(self._format.import_runtime))

    def open(self, options: Options) -> SourceModel:
        """A model can be prepared only once, so each call gives a new one."""
        options.refuse_idle(self._model_path, **{name: name in self._format.choices for name in CHOICES})
        self._reader = self._reader or self._format.reader(self._model_path, options, lambda: self._worker)
        return self._reader.model(options)

    @functools.cached_property
    def _model_path(self) -> Path:
        if mark_of(self.path) in ARCHIVES:
            folder = self._unpacked = self._scratch.folder / "unpacked"
            unpack(self.path, folder)
            model = only_model(folder, self.decisions)
            if model != folder:
                self.decisions.insert(0, Decision(f"Took '{model.relative_to(folder).as_posix()}' from the archive"))
            return model
        return served_model(self.path, self.decisions) if versions(self.path) else self.path

    @functools.cached_property
    def _format(self) -> Format:
        return FORMATS.get(mark_of(self._model_path), TENSORFLOW)  # whose reader says what else a file is

    @functools.cached_property
    def _scratch(self) -> Scratch:
        return self.enter_context(contextlib.closing(Scratch()))

    def as_given(self, text: str) -> str:
        """The user knows an unpacked file by its place in the archive."""
        return text.replace(os.fspath(self._unpacked), os.fspath(self.path)) if self._unpacked else text

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        super().__exit__(kind, error, traceback)
        told = error.reason if isinstance(error, StoppedError) else error
        if isinstance(error, MemoryError):
            told = RewriterError("Memory ran out.", "This says nothing about the model. Try with more memory.")
        if isinstance(told, RewriterError):
            told.args = told.message, told.hint = self.as_given(told.message), self.as_given(told.hint)
        if told and told is not error:
            raise told from error


def files_of(path: Path, options: Options) -> list[Path]:
    """Every file that may be read for this model."""
    if versions(path):
        path = served_model(path, [])
    own = FORMATS[mark].files_of(path) if (mark := mark_of(path)) in FORMATS else [path]
    return [*own, *filter(None, [options.architecture, options.custom_objects])]
