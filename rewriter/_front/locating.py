"""From what the user names, an archive or a serving folder perhaps, to the one model in it."""

from __future__ import annotations

import os
from pathlib import Path

from rewriter._base.errors import LoadError, NoModelError
from rewriter._base.report import Decision
from rewriter._front.marks import ARCHIVES, Mark, mark_of
from rewriter._front.search import Search, is_named_like_a_graph, own_files

_NAMED = 8  # models in one message
_JUPYTERS_COPIES = ".ipynb_checkpoints"


def versions(folder: Path) -> list[Path]:
    """A serving folder's numbered subfolders, the highest last. A folder with a model of its own has none."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    if own_files(names) or any(name.endswith(".meta") for name in names):
        return []
    numbered = [folder / name for name in names if name.isascii() and name.isdigit() and (folder / name).is_dir()]
    return sorted(numbered, key=lambda version: (int(version.name), version.name))


def served_model(folder: Path, decisions: list[Decision]) -> Path:
    *older, highest = versions(folder)
    others = f", which also has {', '.join(version.name for version in older)}" if older else ""
    decisions.append(Decision(f"Took version {highest.name}", f"it is the highest in the serving folder{others}"))
    return only_model(highest, decisions)


def only_model(folder: Path, decisions: list[Decision]) -> Path:
    found = [model for model in Search().models_in(folder) if mark_of(model) not in ARCHIVES]
    found = [model for model in found if _JUPYTERS_COPIES not in model.relative_to(folder).parts] or found
    if len(found) > 1:
        found = [model for model in found if not _is_other_protobuf(model)] or found
    serving = _serving_folder(found, folder)
    if serving:
        return served_model(serving, decisions)
    files = [] if found else [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    if len(files) == 1 and mark_of(files[0]) not in ARCHIVES:
        return files[0]  # a graph may have any name
    if not found:
        raise LoadError(f"'{folder}' holds no model.", "An archive inside an archive is not unpacked.")
    if len(found) > 1:
        names = [f"'{model.relative_to(folder).as_posix()}'" for model in found]
        listed = ", ".join(names[:_NAMED]) + (" and more" if len(names) > _NAMED else "")
        raise LoadError(
            f"'{folder}' holds {len(found)} models: {listed}.",
            "Unpack it if it is an archive. Then name one, or convert all with 'rewriter batch'.",
        )
    return found[0]


def _serving_folder(models: list[Path], top: Path) -> Path | None:
    """The folder whose versions hold all of these."""
    inner = models[0].relative_to(top) if models else Path()
    for folder in (top / parent for parent in reversed(inner.parents)):
        numbered = versions(folder)
        if numbered and all(any(model.is_relative_to(version) for version in numbered) for model in models):
            return folder
    return None


def _is_other_protobuf(path: Path) -> bool:
    """Such as a label map or a server's configuration, which are named like graphs."""
    from rewriter._front.tensorflow.load.messages import read_message

    if not is_named_like_a_graph(path.name) or path.is_dir() or mark_of(path) is not Mark.OTHER:
        return False
    try:
        read_message(path)
    except LoadError as error:
        return isinstance(error, NoModelError)
    return False
