"""Real inputs to verify with, from the user's file."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError, UsageError, first_line
from rewriter._base.report import TensorInfo
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Array


def read_samples(path: Path, inputs: Sequence[TensorInfo], optional: Sequence[str]) -> list[dict[str, Array]]:
    """One feed, or several where the file holds more rows than a fixed batch takes."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.FILE_BYTES:
                raise LoadError(f"'{path}' holds more than 2 GiB, which is the limit.", "Give fewer samples.")
        with np.load(path, allow_pickle=False) as archive:
            stored = {key: np.asarray(archive[key]) for key in archive.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise LoadError(
            f"Cannot read the samples '{path}': {first_line(error)}.", "Save them with numpy.savez."
        ) from error
    names = [info.name for info in inputs]
    given = {key if key in names else f"{key}:0": array for key, array in stored.items()}
    wrong = [f"lacks '{name}'" for name in names if name not in given and name not in optional]
    wrong += [f"holds '{key}', which is no input" for key in stored if key not in names and f"{key}:0" not in names]
    if wrong:
        raise UsageError(f"'{path}' {' and '.join(wrong)}.", f"Key the arrays by: {', '.join(names)}.")
    pieces = {info.name: _batches(given[info.name], info, path) for info in inputs if info.name in given}
    count = max(map(len, pieces.values()), default=1)
    return [{name: parts[k % len(parts)] for name, parts in pieces.items()} for k in range(count)]


def _batches(array: Array, info: TensorInfo, path: Path) -> list[Array]:
    wanted = list(fixed_part(info.shape or ()))
    is_numeric = array.dtype.kind in "biuf" and np.dtype(info.dtype).kind in "biuf"
    if is_numeric and np.dtype(info.dtype).kind != "f" and not np.array_equal(array, array.astype(info.dtype)):
        raise UsageError(f"The samples for '{info.name}' in '{path}' are not all {info.dtype} values.", "Mend them.")
    parts = [array]
    if array.size and array.ndim == len(wanted) > 0 and wanted[0] and not len(array) % wanted[0]:
        parts = np.split(array, len(array) // wanted[0])
    fits = parts[0].ndim == len(wanted) and all(size in (None, n) for size, n in zip(wanted, parts[0].shape))
    if not array.size or not fits or not (is_numeric or info.dtype == "object"):
        raise UsageError(
            f"The samples for '{info.name}' in '{path}' are {array.dtype} {list(array.shape)}.",
            f"The model takes {info.dtype} {list(info.shape or ())}, and no empty array.",
        )
    return [part.astype(info.dtype) for part in parts]
