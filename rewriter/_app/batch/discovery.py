"""The models of a batch, and where each one's result goes."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rewriter._base.errors import UsageError
from rewriter._front.marks import is_keras_folder
from rewriter._front.search import Search, is_named_like_a_graph, own_files


@dataclass
class Found:
    targets: dict[Path, Path]  # each model, and its result's path within --out-dir
    relative: dict[Path, Path]  # each model's path within the searched folder
    passed_over: dict[Path, str]  # with the reason


def discover(paths: Sequence[Path], include: Sequence[str], out_dir: Path, takes_onnx: bool = False) -> Found:
    search = Search(include, out_dir, takes_onnx)
    models: dict[Path, Path] = {}
    bases = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"'{path}' does not exist.", "Check the path.")
        is_searched = path.is_dir() and not own_files(os.listdir(path))
        bases.append(_absolute(path) if is_searched else _absolute(path).parent)
        for model in search.models_in(path) if path.is_dir() else [path]:
            models.setdefault(_absolute(model), model)
    root = Path(os.path.commonpath(bases))
    relative = {model: absolute.relative_to(root) for absolute, model in models.items()}

    def comes_first(model: Path) -> bool:
        """A model that is found by its content never takes a name from one that is found by its name."""
        if model.is_dir():
            return not is_keras_folder(model)
        return model in paths or search.is_included(model) or is_named_like_a_graph(model.name)

    targets = _named({model: path for model, path in relative.items() if comes_first(model)}, {})
    targets |= _named({model: path for model, path in relative.items() if model not in targets}, targets)
    return Found({model: targets[model] for model in relative}, relative, search.passed_over)


def _named(relative: Mapping[Path, Path], earlier: Mapping[Path, Path]) -> dict[Path, Path]:
    short = {model: _short(path, model.is_dir()) for model, path in relative.items()}
    taken = {str(target).casefold() for target in earlier.values()}
    uses = Counter(str(target).casefold() for target in (*short.values(), *earlier.values()))
    targets = {}
    for model, target in short.items():
        if uses[str(target).casefold()] > 1:  # a.pb beside a.pbtxt keep their extensions
            target = Path(f"{relative[model]}.onnx")
        while str(target).casefold() in taken:
            target = target.with_name(f"{target.stem}_.onnx")
        taken.add(str(target).casefold())
        targets[model] = target
    return targets


def _short(path: Path, is_folder: bool) -> Path:
    if is_folder:
        return Path(f"{path}.onnx")
    return path.with_name(re.sub(r"(?i)\.tar(?=\.\w+$)", "", path.name)).with_suffix(".onnx")


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # unlike resolve(), this keeps the names of links
