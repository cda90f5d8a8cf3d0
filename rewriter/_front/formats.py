"""The formats. Each is a folder with a reader, a table of ops and a reference, and has one entry here."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rewriter._base.options import Options
from rewriter._base.workers.worker import Worker
from rewriter._front.keras import files as keras_files
from rewriter._front.keras.keras_import import import_with_keras
from rewriter._front.marks import Mark
from rewriter._front.onnx import files as onnx_files
from rewriter._front.tensorflow.load import paths as tensorflow_paths
from rewriter._front.tensorflow.tf_import import import_without_keras

if TYPE_CHECKING:
    from rewriter._source.model import SourceModel


class Reader(Protocol):
    def model(self, options: Options) -> SourceModel:
        """A model can be prepared only once, so each call gives a new one."""


class Format(NamedTuple):
    folder: str  # its `front.py` has the `Reader`, and is imported late so that the worker starts first
    files_of: Callable[[Path], list[Path]]  # all that may be read for a model
    import_runtime: Callable[[], object]  # in the worker
    reads_in_a_worker: Callable[[Path], bool]
    choices: tuple[str, ...]  # the options that may choose within such a file
    runs_own_code: bool = False  # --custom-objects, in a worker that has the user's rights

    def reader(self, path: Path, options: Options, worker: Callable[[], Worker]) -> Reader:
        return importlib.import_module(f"rewriter._front.{self.folder}.front").Reader(path, options, worker)


CHOICES = ("tag", "signature_def", "concrete_function", "architecture")
TENSORFLOW = Format(
    "tensorflow", tensorflow_paths.files_of, import_without_keras, tensorflow_paths.has_checkpoint, CHOICES[:3]
)
_KERAS = Format("keras", keras_files.files_of, import_with_keras, lambda path: True, (), runs_own_code=True)
FORMATS = {
    Mark.OTHER: TENSORFLOW,
    Mark.KERAS: _KERAS,
    Mark.HDF5: _KERAS._replace(choices=("architecture",)),
    Mark.TFLITE: Format("tflite", lambda path: [path], import_without_keras, lambda path: False, ("signature_def",)),
    Mark.ONNX: Format("onnx", onnx_files.files_of, onnx_files.import_with_onnx, lambda path: False, ()),
}
