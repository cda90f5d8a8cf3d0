"""A Keras model as it was saved, in any of its layouts: the architecture, who wrote it, and where the weights are."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, UsageError
from rewriter._front.archives import unpack
from rewriter._front.formats import KERAS_CONFIG, KERAS_METADATA, KERAS_WEIGHTS, Format, format_of
from rewriter._front.keras.files import find_architecture, parse_config, read_config


@dataclass(frozen=True)
class Writer:
    """The Keras that saved a model."""

    version: str
    backend: str = "tensorflow"

    @property
    def number(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"[0-9]{1,4}", self.version)[:3]))

    @property
    def generation(self) -> int:
        """Keras 3 began as keras-core 0.1."""
        return 2 if (1,) <= self.number < (3,) else 3


@dataclass
class Saved:
    config: dict[str, Any]
    writer: Writer
    weights: Path  # an HDF5 file
    by_name: bool
    numbers: int  # in its weights
    matrices: int = 0  # in weights that came without their architecture: Keras passes over those that are left
    assets: Path | None = None
    notes: list[str] = field(default_factory=list)

    def facts(self) -> tuple[str, int]:
        """For the process that only has a stand-in: the writer's version, and `numbers`."""
        return self.writer.version, self.numbers


def read_saved(path: Path, architecture: Path | None, beside: Sequence[Path], scratch: Path) -> Saved:
    """`beside` holds the architectures to choose from, for weights that came without one."""
    is_hdf5 = format_of(path) is Format.HDF5
    saved = _from_hdf5(path, architecture, beside) if is_hdf5 else _from_archive(path, scratch)
    if saved.writer.number[:1] == (1,):
        raise LoadError(
            f"'{path}' was written by Keras {saved.writer.version}, and files are read from Keras 2.0 on.",
            "Load it with Keras 2.2, which reads Keras 1, and save it again.",
        )
    return saved


def lacks_architecture(path: Path) -> bool:
    from rewriter._front.keras.hdf5 import has_config

    return format_of(path) is Format.HDF5 and not has_config(path)


def _from_hdf5(path: Path, architecture: Path | None, beside: Sequence[Path]) -> Saved:
    from rewriter._front.keras.hdf5 import read_contents

    contents, notes = read_contents(path, path), []
    if contents.config and architecture:
        raise UsageError(f"--architecture is set, but '{path}' holds its own.", "Leave it out.")
    if contents.config:
        config = parse_config(contents.config, f"'{path}'")
    elif architecture:
        config = read_config(architecture)
    else:
        architecture = find_architecture(path, beside, contents.weighted_layers)
        notes.append(f"The file holds weights alone. Took the architecture from '{architecture.name}' beside it.")
        config = read_config(architecture)
    version = config.get("keras_version") or contents.version or _version_by_style(config, contents.by_name)
    writer = Writer(str(version), str(contents.backend or config.get("backend") or "tensorflow"))
    matrices = 0 if contents.config else contents.matrices
    return Saved(config, writer, path, contents.by_name, contents.numbers, matrices, notes=notes)


def _from_archive(path: Path, scratch: Path) -> Saved:
    from rewriter._front.keras.hdf5 import read_contents

    folder = path
    if not path.is_dir():
        folder = scratch / "unpacked"
        unpack(path, folder)
    for name in (name for name in (KERAS_CONFIG, KERAS_WEIGHTS) if not (folder / name).is_file()):
        raise LoadError(f"'{path}' is a .keras archive that lacks '{name}'.", "Save it again as one file, unsharded.")
    config = parse_config((folder / KERAS_CONFIG).read_text("utf-8", "replace"), f"'{path}'")
    version = None
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        version = json.loads((folder / KERAS_METADATA).read_bytes())["keras_version"]
    contents = read_contents(folder / KERAS_WEIGHTS, path)
    writer = Writer(str(version or _version_by_style(config, contents.by_name)))
    return Saved(config, writer, folder / KERAS_WEIGHTS, contents.by_name, contents.numbers, assets=folder / "assets")


def _version_by_style(config: dict[str, Any], by_name: bool) -> str:
    """Keras 3 leaves its version out of a JSON file, and its InputLayer has a key of its own."""
    text = json.dumps(config)
    if '"batch_shape"' in text or '"DTypePolicy"' in text:
        return "3"
    if '"batch_input_shape"' in text or by_name:
        return "2.15" if '"ragged"' in text else "2.2"
    return "3"
