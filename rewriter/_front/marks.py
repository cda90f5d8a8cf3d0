"""Which family a file belongs to, by its first bytes. Its name may be anything."""

from __future__ import annotations

import enum
import re
import zipfile
from pathlib import Path

from rewriter._base.errors import LoadError
from rewriter._front.headers import opened_zip

KERAS_CONFIG = "config.json"
KERAS_WEIGHTS = "model.weights.h5"
KERAS_METADATA = "metadata.json"


class Mark(enum.Enum):
    HDF5 = rb"\x89HDF\r\n\x1a\n"
    KERAS = rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights)"  # as Keras writes it, or its folder
    TFLITE = rb".{4}TFL3"
    ONNX = rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"  # its IR version, and the tag of a field that may follow
    ZIP = rb"PK(\x03\x04|\x05\x06)"
    COMPRESSED = rb"\x1f\x8b\x08|BZh[1-9]1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07"
    TAR = rb".{257}ustar(\x0000|  \x00)"
    OTHER = rb""  # TensorFlow's own files have no mark


ARCHIVES = (Mark.ZIP, Mark.COMPRESSED, Mark.TAR)


def head(path: Path, size: int = 512) -> bytes:
    """Empty for what cannot be read. Whoever reads it in earnest then says why."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def mark_of(path: Path) -> Mark:
    if is_keras_folder(path):
        return Mark.KERAS
    start = head(path)
    found = next(each for each in Mark if re.match(each.value, start, re.DOTALL))
    if found in (Mark.KERAS, Mark.ZIP) and (names := zip_names(path)) is not None:
        return Mark.KERAS if KERAS_CONFIG in names and _has_keras_weights(names) else Mark.ZIP
    return found


def is_keras_folder(path: Path) -> bool:
    try:
        return (path / KERAS_CONFIG).is_file() and (path / KERAS_WEIGHTS).is_file()
    except OSError:
        return False


def zip_names(path: Path) -> list[str] | None:
    """None if the list is damaged, or past the limit."""
    try:
        with opened_zip(path) as archive:
            return archive.namelist()
    except (LoadError, OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return None


def _has_keras_weights(names: list[str]) -> bool:
    is_bare = set(names) <= {KERAS_CONFIG, KERAS_METADATA}  # it has lost them
    return is_bare or any(name.startswith("model.weights.") for name in names)
