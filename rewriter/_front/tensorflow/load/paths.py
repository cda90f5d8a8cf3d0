"""Which files make up a model."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rewriter._base.errors import LoadError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
CHECKPOINT_PART = re.compile(r"(\.index|\.data-\d+-of-\d+|-\d{5}-of-\d{5})$")
_TABLE_END = bytes.fromhex("57fb808b247547db")


def graph_file(source: Path) -> Path:
    """The file with the graph, given it, its folder, or any part of its checkpoint."""
    if source.is_dir():
        found = [source / name for name in SAVED_MODEL_FILES if (source / name).is_file()]
        found = found[:1] or sorted(source.glob("*.meta")) or sorted(source.glob("model.json"))  # which is then named
        if len(found) != 1:
            what = "several checkpoints" if found else "no saved_model.pb and no checkpoint"
            raise LoadError(
                f"The folder '{source}' holds {what}.", "Name one file, or convert all with 'rewriter batch'."
            )
        return found[0]
    meta = Path(CHECKPOINT_PART.sub("", str(source)) + ".meta")
    is_part = bool(CHECKPOINT_PART.search(source.name)) or _is_old_checkpoint(source)
    if (is_part or not source.exists()) and meta.is_file():
        return meta
    if is_part and source.is_file():
        raise LoadError(
            f"'{source}' is part of a checkpoint, which holds weights but no graph.",
            f"Put '{meta.name}' beside it, or give the SavedModel's folder.",
        )
    return source


class CheckpointFiles(NamedTuple):
    prefix: Path  # the start of each path
    paths: list[Path]
    shards: str = ""  # the pattern that TensorFlow's readers need after the prefix


def checkpoint_files(path: Path, saved_model: bool) -> CheckpointFiles | None:
    """Those that go with the graph in `path`."""
    prefix = path.parent / "variables" / "variables" if saved_model else path.with_suffix("")
    named = sorted(prefix.parent.glob(glob.escape(prefix.name) + "*")) if prefix != path else []
    parts = [each for each in named if CHECKPOINT_PART.sub("", each.name) == prefix.name and each != prefix]
    if Path(f"{prefix}.index").is_file():
        return CheckpointFiles(prefix, _without_strays(parts))
    if prefix != path and _is_old_checkpoint(prefix):
        return CheckpointFiles(prefix, [prefix])
    shards = [each for each in parts if _is_old_checkpoint(each)]
    return CheckpointFiles(prefix, shards, "-?????-of-?????") if shards else None


def _without_strays(parts: list[Path]) -> list[Path]:
    """An earlier save with another number of shards may have left some of its own."""
    totals = {path: int(found[1]) for path in parts if (found := re.search(r"\.data-\d+-of-(\d+)$", path.name))}
    whole = {total for total, count in Counter(totals.values()).items() if count == total}
    return [path for path in parts if path not in totals or totals[path] in whole or not whole]


def _is_old_checkpoint(path: Path) -> bool:
    """Before TensorFlow 0.12, a checkpoint was one table, or one for each shard."""
    try:
        if not path.is_file() or path.suffix == ".index":
            return False
        with path.open("rb") as file:
            file.seek(-len(_TABLE_END), os.SEEK_END)
            return file.read() == _TABLE_END
    except OSError:
        return False


def has_checkpoint(source: Path) -> bool:
    path = graph_file(source)
    return bool(checkpoint_files(path, path.name in SAVED_MODEL_FILES))


def asset_files(graph_file: Path) -> list[Path]:
    """A link that leads out of the folder does not count."""
    folder = graph_file.parent.resolve() / "assets"
    found = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in found if path.is_file() and path.resolve().parent == folder]


def files_of(source: Path) -> list[Path]:
    """Every file that may be read for this model."""
    path = graph_file(source)
    checkpoints = filter(None, (checkpoint_files(path, True), checkpoint_files(path, False)))
    assets = asset_files(path) if path.name in SAVED_MODEL_FILES else []
    return list(dict.fromkeys([path, *(each for checkpoint in checkpoints for each in checkpoint.paths), *assets]))
