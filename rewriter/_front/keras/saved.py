"""A Keras model as it was saved, in any of its layouts: the architecture, who wrote it, and where the weights are."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, UsageError
from rewriter._base.report import Decision
from rewriter._front.archives import unpack
from rewriter._front.keras.architecture import Config, objects, settings
from rewriter._front.keras.files import find_architecture, parse_config, read_config
from rewriter._front.keras.past.writers import Stamp, version_of, writer_of
from rewriter._front.keras.pruning import LayerGraph
from rewriter._front.marks import KERAS_CONFIG, KERAS_METADATA, KERAS_WEIGHTS, Mark, mark_of

_OF_KERAS_1 = {"init", "inner_init", "inner_activation", "border_mode", "nb_filter"}


@dataclass
class Saved:
    config: dict[str, Any]
    writer: Stamp
    weights: Path  # an HDF5 file
    by_name: bool
    numbers: int  # in its weights
    matrices: int = 0  # in weights that came without their architecture: Keras passes over those that are left
    assets: Path | None = None
    decisions: list[Decision] = field(default_factory=list)

    def facts(self) -> tuple[str, int, list[str]]:
        """For the process that only has a stand-in: the writer's version, `numbers`, and the names for a cut."""
        keyed, layers = settings(self.config).get("output_layers"), LayerGraph(self.config).by_name
        inner = [name for name, layer in layers.items() if layer["class_name"] != "InputLayer"]
        return self.writer.stamp, self.numbers, [*inner, *(keyed if isinstance(keyed, dict) else ())]


def read_saved(path: Path, architecture: Path | None, beside: Sequence[Path], scratch: Path) -> Saved:
    """`beside` holds the architectures to choose from, for weights that came without one."""
    is_hdf5 = mark_of(path) is Mark.HDF5
    return _from_hdf5(path, architecture, beside) if is_hdf5 else _from_archive(path, scratch)


def lacks_architecture(path: Path) -> bool:
    from rewriter._front.keras.hdf5 import has_config

    return mark_of(path) is Mark.HDF5 and not has_config(path)


def _from_hdf5(path: Path, architecture: Path | None, beside: Sequence[Path]) -> Saved:
    from rewriter._front.keras.hdf5 import read_contents

    contents, decisions = read_contents(path, path), []
    _refuse_keras_1(path, contents.version, {})
    if contents.config and architecture:
        raise UsageError(f"--architecture is set, but '{path}' holds its own.", "Leave it out.")
    if contents.config:
        config = parse_config(contents.config, f"'{path}'")
    elif architecture:
        config = read_config(architecture)
    else:
        architecture = find_architecture(path, beside, contents.weighted_layers)
        what = f"Took the architecture from '{architecture.name}' beside it"
        decisions.append(Decision(what, "the file holds weights alone", "--architecture FILE"))
        config = read_config(architecture)
    stamp, backend = contents.version or config.get("keras_version"), contents.backend or config.get("backend")
    _refuse_keras_1(path, config.get("keras_version") or stamp, config)
    writer = writer_of(config, stamp and str(stamp), backend and str(backend), contents)
    matrices = 0 if contents.config else contents.matrices
    return Saved(config, writer, path, contents.by_name, contents.numbers, matrices, decisions=decisions)


def _refuse_keras_1(path: Path, stamp: object, config: Config) -> None:
    """Its weights bear no version, and its earliest configs neither. Those are known by their settings."""
    is_stamped = version_of(str(stamp))[:1] == (1,)
    if is_stamped or (not stamp and any(_OF_KERAS_1 & settings(item).keys() for item in objects(config))):
        raise LoadError(
            f"'{path}' was written by Keras {stamp or 1}, and files are read from Keras 2.0 on.",
            "Ask for a frozen graph of the model, made with the Keras that trained it.",
        )


def _from_archive(path: Path, scratch: Path) -> Saved:
    from rewriter._front.keras.hdf5 import read_contents

    folder = path
    if not path.is_dir():
        folder = scratch / "unpacked"
        unpack(path, folder)
    for name in (KERAS_CONFIG, KERAS_WEIGHTS):
        if not (folder / name).is_file():
            hint = "Save it again as one file, unsharded."
            raise LoadError(f"'{path}' is a .keras archive that lacks '{name}'.", hint)
    config = parse_config((folder / KERAS_CONFIG).read_text("utf-8", "replace"), f"'{path}'")
    version = None
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        version = json.loads((folder / KERAS_METADATA).read_bytes())["keras_version"]
    contents = read_contents(folder / KERAS_WEIGHTS, path)
    writer = writer_of(config, version and str(version), None, contents)
    return Saved(config, writer, folder / KERAS_WEIGHTS, contents.by_name, contents.numbers, assets=folder / "assets")
