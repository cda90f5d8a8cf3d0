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

from rewriter._base.errors import RewriterError, StoppedError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._base.scratch import Scratch
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import Worker
from rewriter._front.archives import unpack
from rewriter._front.formats import ARCHIVES, Format, format_of
from rewriter._front.keras import files as keras_files
from rewriter._front.keras.library import import_with_keras
from rewriter._front.locating import only_model, served_model, versions
from rewriter._front.tensorflow import host
from rewriter._front.tensorflow.library import import_without_keras
from rewriter._front.tensorflow.load import paths as tensorflow_paths

if TYPE_CHECKING:  # the front ends are imported late, so that the worker starts first
    from rewriter._front.interface import Model
    from rewriter._front.keras.front import KerasFile

_KERAS = (Format.HDF5, Format.KERAS)
_MISREAD = re.compile(
    r"[*?\[\\\udc80-\udcff]"
)  # in a path that TensorFlow gets: glob patterns, and bytes outside UTF-8


class Source(contextlib.ExitStack):
    """It owns the scratch folder and the worker that the model needs, until its block ends."""

    def __init__(self, path: Path, runs_own_code: bool = False) -> None:
        """The user's own code, which a Keras file may need, runs in a worker that has the user's rights."""
        super().__init__()
        self.path, self._runs_own_code = path, runs_own_code
        self.decisions: list[Decision] = []  # on which model was taken
        self._unpacked: Path | None = None
        self._keras: KerasFile | None = None

    def __enter__(self) -> Self:
        self.enter_context(host.provided_by(self))
        return self

    def start_worker(self, will_verify: bool) -> None:
        """So that it imports TensorFlow meanwhile, if that is sure to be needed."""
        is_graph = self._format is Format.OTHER
        if will_verify or (is_graph and tensorflow_paths.has_checkpoint(self._model_path)):
            self.tensorflow_worker()

    def tensorflow_worker(self) -> Worker | None:
        """A caller that has imported TensorFlow may have loaded ops of its own, which no worker would know."""
        is_imported = self._format is Format.OTHER and "tensorflow" in sys.modules
        if is_imported and not _MISREAD.search(Path(tempfile.gettempdir()).as_posix()):
            return None
        return self._worker

    def copies_for_tensorflow(self, files: Mapping[str, Path]) -> Path:
        return (self.tensorflow_worker() or self._scratch).copies_of(files)

    @functools.cached_property
    def _worker(self) -> Worker:
        if self._format not in _KERAS:
            return self.enter_context(worker_for(import_without_keras))
        if self._runs_own_code:
            return self.enter_context(contextlib.closing(Worker(import_with_keras, is_trusted=True)))
        return self.enter_context(worker_for(import_with_keras))

    def open(self, options: Options) -> Model:
        """A model can be prepared only once, so each call gives a new one."""
        path, found = self._model_path, self._format
        if options.architecture and found is not Format.HDF5:
            raise UsageError(f"--architecture is set, but '{path}' is no file of Keras weights.", "Leave it out.")
        if found is Format.OTHER:
            from rewriter._front.tensorflow.front import TensorFlowModel, tensorflow_reference
            from rewriter._front.tensorflow.load.model import load

            model = load(path, options.tag, options.signature_def, options.concrete_function)
            return TensorFlowModel(model, tensorflow_reference)
        if options.concrete_function is not None:
            raise UsageError(
                f"--concrete_function is set, but '{path}' is no TensorFlow 2 SavedModel.", "Leave it out."
            )
        if found is Format.TFLITE:
            from rewriter._front.tflite.front import TFLiteModel

            return TFLiteModel(path, options, lambda: self._worker)
        if self._keras is None:
            from rewriter._front.keras.front import KerasFile

            self._keras = KerasFile(path, options, self._worker)
        return self._keras.model(options)

    @functools.cached_property
    def _model_path(self) -> Path:
        if format_of(self.path) in ARCHIVES:
            folder = self._unpacked = self._scratch.folder / "unpacked"
            unpack(self.path, folder)
            model = only_model(folder, self.decisions)
            if model != folder:
                self.decisions.insert(0, Decision(f"Took '{model.relative_to(folder).as_posix()}' from the archive"))
            return model
        return served_model(self.path, self.decisions) if versions(self.path) else self.path

    @functools.cached_property
    def _format(self) -> Format:
        return format_of(self._model_path)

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
    found = format_of(path)
    if found is Format.OTHER:
        return tensorflow_paths.files_of(path)
    own = keras_files.files_of(path) if found in _KERAS else [path]
    return [*own, *filter(None, [options.architecture, options.custom_objects])]
