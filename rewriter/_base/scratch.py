"""Temporary folders, and the copies of a user's files that a library gets to read."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from rewriter._base import limits
from rewriter._base.errors import LoadError, StoppedError, UsageError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Scratch:
    def __init__(self) -> None:
        try:
            self.folder = Path(tempfile.mkdtemp(prefix="rewriter-")).absolute()
        except OSError as error:
            raise scratch_failure(error) from error
        self._numbers = itertools.count()
        self._copies: dict[tuple[tuple[str, Path], ...], Path] = {}

    def copies_of(self, files: Mapping[str, Path]) -> Path:
        """A folder that holds each file under the given name. The same files are copied once."""
        key = tuple(files.items())
        if key not in self._copies:
            folder = self.folder / f"given-{next(self._numbers)}"
            for name, original in files.items():
                _copy(original, folder / name)
            self._copies[key] = folder
        return self._copies[key]

    def clear(self) -> None:
        self._copies.clear()
        clear_folder(self.folder)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def clear_folder(folder: Path) -> None:
    for path in list(folder.glob("*")):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _copy(original: Path, copy: Path) -> None:
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.stat().st_size > limits.WORKER_FILE_BYTES:
            message = f"'{original}' is larger than {limits.WORKER_FILE_BYTES >> 30} GiB, which is the limit."
            raise LoadError(message, "Save the model without its optimiser, or in shards.")
        shutil.copyfile(original, copy)
    except OSError as error:
        if os.access(original, os.R_OK) and original.is_file():
            raise scratch_failure(error) from error
        raise LoadError(f"Cannot read '{original}': {error.strerror or error}.", "Check the path.") from error


def scratch_failure(error: OSError) -> StoppedError:
    hint = "The model is not at fault. Make room there, or set TMPDIR to another folder."
    return StoppedError(UsageError(f"Cannot write to the temporary folder: {error.strerror}.", hint))
