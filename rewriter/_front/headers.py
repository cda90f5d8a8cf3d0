"""zipfile and tarfile read a header whole, however large it claims to be. This stops them at the limit."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rewriter._base import limits
from rewriter._base.errors import LoadError


class Metered:
    """A file of which only `allowed` bytes can be read."""

    def __init__(self, file: IO[bytes], path: Path, allowed: float) -> None:
        self._file, self._path, self._taken, self.allowed = file, path, 0, allowed

    def read(self, size: int = -1) -> bytes:
        self._taken += max(size, 0)  # zipfile reads to the end only within the last 64 KiB
        if self._taken > self.allowed:
            raise too_many_headers(self._path)
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def too_many_headers(archive: Path) -> LoadError:
    return LoadError(
        f"The names and headers in '{archive}' are past the limit of {limits.ARCHIVE_HEADER_BYTES >> 20} MiB in all, "
        f"or of {limits.TAR_HEADER_BYTES >> 10} KiB for one file.",
        "Unpack it yourself, and convert the model inside.",
    )


@contextlib.contextmanager
def opened_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file:
        metered: Any = Metered(file, path, limits.ARCHIVE_HEADER_BYTES)
        with zipfile.ZipFile(metered) as archive:
            metered.allowed = float("inf")
            yield archive
