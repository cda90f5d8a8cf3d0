"""Which files make up a model."""

from __future__ import annotations

import re
from pathlib import Path

from rewriter._base.errors import LoadError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")


def graph_file(source: Path) -> Path:
    """The file with the graph, given it, its folder, or any part of its checkpoint."""
    if source.is_dir():
        found = [source / name for name in SAVED_MODEL_FILES if (source / name).is_file()]
        found = found[:1] or sorted(source.glob("*.meta"))
        if len(found) != 1:
            what = "several checkpoints" if found else "no saved_model.pb and no checkpoint"
            raise LoadError(
                f"The folder '{source}' holds {what}.", "Name one file, or convert all with 'rewriter batch'."
            )
        return found[0]
    meta = Path(CHECKPOINT_PART.sub("", str(source)) + ".meta")
    is_part = bool(CHECKPOINT_PART.search(source.name))
    if (is_part or not source.exists()) and meta.is_file():
        return meta
    if is_part and source.is_file():
        raise LoadError(
            f"'{source}' is part of a checkpoint, which holds weights but no graph.",
            f"Put '{meta.name}' beside it, or give the SavedModel's folder.",
        )
    return source


def checkpoint_prefix(path: Path, saved_model: bool) -> Path:
    return path.parent / "variables" / "variables" if saved_model else path.with_suffix("")


def files_of(source: Path) -> list[Path]:
    """Every file that may be read for this model."""
    path = graph_file(source)
    files = [path]
    for prefix in (checkpoint_prefix(path, True), checkpoint_prefix(path, False)):
        if Path(f"{prefix}.index").is_file():
            files += sorted(f for f in prefix.parent.iterdir() if CHECKPOINT_PART.sub("", str(f)) == str(prefix))
    return list(dict.fromkeys(files))
