"""Which files are models, and where each one's result goes."""

from __future__ import annotations

import fnmatch
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rewriter._base.errors import UsageError
from rewriter._front.tensorflow.load.paths import CHECKPOINT_PART, SAVED_MODEL_FILES

_MODELS = ("*.pb", "*.pbtxt", "*.meta", "*.bytes")
_OF_A_SAVED_MODEL = (*SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb", "variables", "assets", "assets.extra")


@dataclass
class Found:
    targets: dict[Path, Path] = field(default_factory=dict)  # each model, and its result's path within --out-dir
    relative: dict[Path, Path] = field(default_factory=dict)  # each model's path within the searched folder
    passed_over: int = 0


def discover(paths: Sequence[Path], include: Sequence[str], out_dir: Path) -> Found:
    found = Found()
    models: dict[Path, Path] = {}
    bases = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"'{path}' does not exist.", "Check the path.")
        is_searched = path.is_dir() and not _is_saved_model(os.listdir(path))
        bases.append(_absolute(path) if is_searched else _absolute(path).parent)
        for model in _walk(path, include, out_dir, found) if path.is_dir() else [path]:
            models.setdefault(_absolute(model), model)
    root = Path(os.path.commonpath(bases))
    found.relative = {model: absolute.relative_to(root) for absolute, model in models.items()}
    short = {
        model: Path(f"{path}.onnx") if model.is_dir() else path.with_suffix(".onnx")
        for model, path in found.relative.items()
    }
    uses = Counter(str(target).casefold() for target in short.values())
    taken: set[str] = set()
    for model, target in short.items():
        if uses[str(target).casefold()] > 1:  # a.pb beside a.pbtxt keep their extensions
            target = Path(f"{found.relative[model]}.onnx")
        while str(target).casefold() in taken:
            target = target.with_name(f"{target.stem}_.onnx")
        taken.add(str(target).casefold())
        found.targets[model] = target
    return found


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # unlike resolve(), this keeps the names of links


def _is_saved_model(names: Sequence[str]) -> bool:
    return any(name in names for name in SAVED_MODEL_FILES)


def _walk(top: Path, include: Sequence[str], out_dir: Path, found: Found) -> Iterator[Path]:
    unreadable: list[OSError] = []
    seen = {out_dir.resolve()}
    for place, folders, files in os.walk(top, onerror=unreadable.append, followlinks=True):
        folder = Path(place)
        seen.add(folder.resolve())
        own = _OF_A_SAVED_MODEL if _is_saved_model(files) else ()
        folders[:] = sorted(name for name in folders if name not in own and (folder / name).resolve() not in seen)
        yield from [folder] * bool(own)
        for name in sorted(set(files) - set(own)):
            is_model = any(fnmatch.fnmatchcase(name.lower(), glob) for glob in _MODELS) and not name.startswith("._")
            if is_model or any((folder / name).match(glob) for glob in include if glob):
                yield folder / name
            elif not (CHECKPOINT_PART.search(name) and f"{CHECKPOINT_PART.sub('', name)}.meta" in files):
                found.passed_over += 1
    yield from (Path(error.filename) for error in unreadable)  # each then fails with its reason
