"""What the user gave as the model, and which front end reads it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from rewriter._base.errors import ConversionError, RewriterError, UsageError
from rewriter._base.options import Options
from rewriter._base.workers import Worker, worker_for
from rewriter._front.archives import unpack
from rewriter._front.formats import ARCHIVES, Format, format_of
from rewriter._front.keras import files as keras_files
from rewriter._front.keras.library import set_up_worker
from rewriter._front.locating import only_model, served_model, versions
from rewriter._front.tensorflow import host
from rewriter._front.tensorflow.load import paths as tensorflow_paths

if TYPE_CHECKING:  # the front ends are imported late, so that the worker starts first
    from rewriter._front.interface import Model
    from rewriter._front.keras.front import KerasFile

_KERAS = (Format.HDF5, Format.KERAS)


class Source(contextlib.ExitStack):
    """It owns the scratch folder and the worker that the model needs, until its block ends."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.notes: list[str] = []  # on which model was taken
        self._unpacked: Path | None = None
        self._keras: KerasFile | None = None

    def __enter__(self) -> Self:
        self.enter_context(host.provided_by(self._tensorflow_host))
        return self

    def start_worker(self, will_verify: bool) -> None:
        """So that it imports TensorFlow meanwhile, if that is sure to be needed."""
        is_graph = self._format is Format.OTHER
        if will_verify or (is_graph and tensorflow_paths.has_checkpoint(self._model_path)):
            self._tensorflow_host()

    def _tensorflow_host(self) -> Worker | None:
        """A caller that has imported TensorFlow may have loaded ops of its own, which no worker would know."""
        if self._format is Format.OTHER and "tensorflow" in sys.modules:
            return None
        return self._worker

    @functools.cached_property
    def _worker(self) -> Worker:
        if self._format not in _KERAS:
            return self.enter_context(host.importing_worker())
        worker = self.enter_context(worker_for("keras"))
        worker.begin(functools.partial(set_up_worker, self._scratch()))
        return worker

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

            self._keras = KerasFile(path, options, self._worker, self._scratch())
        return self._keras.model(options)

    @functools.cached_property
    def _model_path(self) -> Path:
        if format_of(self.path) in ARCHIVES:
            folder = self._unpacked = self._scratch()
            unpack(self.path, folder)
            model = only_model(folder, self.notes)
            if model != folder:
                self.notes.insert(0, f"Took '{model.relative_to(folder).as_posix()}' from the archive.")
            return model
        return served_model(self.path, self.notes) if versions(self.path) else self.path

    @functools.cached_property
    def _format(self) -> Format:
        return format_of(self._model_path)

    def _scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rewriter-", ignore_cleanup_errors=True)))

    def as_given(self, text: str) -> str:
        """A worker names a file by its absolute path. The user knows an unpacked one by its place in the archive."""
        text = text.replace(f"'{self.path.absolute()}'", f"'{self.path}'")
        return text.replace(os.fspath(self._unpacked), os.fspath(self.path)) if self._unpacked else text

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, RewriterError):
            error.args = error.message, error.hint = self.as_given(error.message), self.as_given(error.hint)
        super().__exit__(kind, error, traceback)
        if isinstance(error, host.CrashError):
            message, hint = error.args
            raise ConversionError(self.as_given(message), hint) from error


def files_of(path: Path, options: Options) -> list[Path]:
    """Every file that may be read for this model."""
    if versions(path):
        path = served_model(path, [])
    found = format_of(path)
    if found is Format.OTHER:
        return tensorflow_paths.files_of(path)
    own = keras_files.files_of(path) if found in _KERAS else [path]
    return [*own, *filter(None, [options.architecture, options.custom_objects])]
