"""Which of the files in a folder are models."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from rewriter._front.archives import names_in
from rewriter._front.keras.files import is_architecture
from rewriter._front.marks import ARCHIVES, KERAS_CONFIG, KERAS_METADATA, KERAS_WEIGHTS, Mark, head, mark_of
from rewriter._front.onnx.files import is_a_result
from rewriter._front.tensorflow.load.paths import CHECKPOINT_PART, SAVED_MODEL_FILES

_GRAPHS = ("*.pb", "*.pbtxt", "*.meta", "*.bytes")
_MARKED = ("*.h5", "*.hdf5", "*.keras", "*.tflite")  # known by content. The name counts where that is damaged.
_PACKED = ("*.zip", "*.tar", "*.tgz", "*.tar.*")
_OF_A_SAVED_MODEL = (*SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb", "variables", "assets", "assets.extra")
_OF_A_KERAS_FOLDER = (KERAS_CONFIG, KERAS_WEIGHTS, KERAS_METADATA, "assets")
_KERAS_IN_HDF5 = re.compile(rb"keras_version|layer_names|model_config|model_weights|\0vars\0")
_HDF5_HEAD = 4 << 20  # Keras writes those names first


def own_files(names: Sequence[str]) -> Sequence[str]:
    """If a folder with these names in it is one model, the names that are part of that."""
    if any(name in names for name in SAVED_MODEL_FILES):
        return _OF_A_SAVED_MODEL
    return _OF_A_KERAS_FOLDER if KERAS_CONFIG in names and KERAS_WEIGHTS in names else ()


def is_named_like_a_graph(name: str) -> bool:
    return _is_named(name, _GRAPHS)


def _is_named(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), glob) for glob in globs) and not name.startswith("._")


def is_model(path: Path) -> bool:
    if is_named_like_a_graph(path.name):
        return True
    found = mark_of(path)
    if found is Mark.HDF5:
        return bool(_KERAS_IN_HDF5.search(head(path, _HDF5_HEAD)))  # else it is a data set
    if found in ARCHIVES:
        names = names_in(path)
        if names is None:
            return _is_named(path.name, (*_PACKED, *_MARKED))
        return any(_is_named(PurePosixPath(name).name, (*_GRAPHS, *_MARKED)) for name in names)
    return found not in (Mark.OTHER, Mark.ONNX) or _is_named(path.name, _MARKED)


def _why_not(path: Path) -> str:
    found = mark_of(path)
    if found is Mark.HDF5:
        return "an HDF5 file without a Keras model"
    if found is Mark.ONNX:
        return "a result of rewriter" if is_a_result(path) else "an ONNX file; --onnx would take it"
    if found in ARCHIVES:
        return "an archive without a model"
    if CHECKPOINT_PART.search(path.name):
        return "part of a checkpoint whose .meta file is missing"
    if is_architecture(path):
        return "a Keras architecture, which is read with its weights"
    if b'"weightsManifest"' in head(path, _HDF5_HEAD) and path.suffix == ".json":
        return "a TensorFlow.js model: ask for the file that it was made from"
    return "neither its name nor its first bytes are a model's; --include would try it"


class Search:
    def __init__(self, include: Sequence[str] = (), leave_out: Path | None = None, takes_onnx: bool = False) -> None:
        self._takes_onnx = takes_onnx
        self.passed_over: dict[Path, str] = {}  # with the reason
        self._include, self._leave_out = [glob for glob in include if glob], leave_out

    def is_included(self, path: Path) -> bool:
        return any(path.match(glob) for glob in self._include)

    def _takes(self, path: Path) -> bool:
        if mark_of(path) is Mark.ONNX:
            return (self._takes_onnx or self.is_included(path)) and not is_a_result(path)
        return self.is_included(path) or is_model(path)

    def models_in(self, top: Path) -> Iterator[Path]:
        unreadable: list[OSError] = []
        seen = {self._leave_out.resolve()} if self._leave_out else set()
        for place, folders, files in os.walk(top, onerror=unreadable.append, followlinks=True):
            folder, own = Path(place), own_files(files)
            seen.add(folder.resolve())
            folders[:] = sorted(name for name in folders if name not in own and (folder / name).resolve() not in seen)
            if own:
                yield folder
            for name in sorted(set(files) - set(own)):
                if CHECKPOINT_PART.search(name) and f"{CHECKPOINT_PART.sub('', name)}.meta" in files:
                    continue
                if self._takes(folder / name):
                    yield folder / name
                else:
                    self.passed_over[folder / name] = _why_not(folder / name)
        yield from (Path(error.filename) for error in unreadable)  # each then fails with its reason
