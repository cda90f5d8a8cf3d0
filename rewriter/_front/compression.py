"""Reading compressed data in bounded memory. Python can be built without some methods, so they are imported late."""

from __future__ import annotations

import copy
import importlib
import io
import zipfile
from pathlib import Path
from typing import IO, Any

from rewriter._base.errors import LoadError
from rewriter._front.marks import head

# The method's name, and the module that reads it, if Python has one.
_BY_FIRST_BYTE = {
    b"\x1f": ("gzip", "gzip"),
    b"B": ("bzip2", "bz2"),
    b"\xfd": ("xz", "lzma"),
    b"\x28": ("Zstandard", "compression.zstd"),
    b"7": ("7-Zip", None),
    b"R": ("RAR", None),
}
_IN_A_ZIP = {
    zipfile.ZIP_STORED: ("no method", "zipfile"),
    zipfile.ZIP_DEFLATED: ("Deflate", "zlib"),
    9: ("Deflate64", None),
    zipfile.ZIP_BZIP2: ("bzip2", "bz2"),
    zipfile.ZIP_LZMA: ("LZMA", "lzma"),
    93: ("Zstandard", "compression.zstd"),
    95: ("xz", "lzma"),
    98: ("PPMd", None),
}
_AS_WHOLE_FILES = (zipfile.ZIP_BZIP2, 93, 95)  # such a member is what a file of that method would hold


def decompressed(archive: Path) -> IO[bytes]:
    return _module(archive, *_BY_FIRST_BYTE[head(archive, 1)]).open(archive)


def zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path) -> IO[bytes]:
    """zipfile expands each piece of bzip2 in one go, which can take gigabytes. So it hands out the raw bytes."""
    module = _module(path, *_IN_A_ZIP.get(info.compress_type, (f"method {info.compress_type}", None)))
    if info.compress_type not in _AS_WHOLE_FILES:
        return archive.open(info)
    raw = copy.copy(info)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, info.compress_size
    del raw.CRC  # it is that of the expanded bytes, which these methods check themselves
    return module.open(io.BufferedReader(archive.open(raw)))  # type: ignore[type-var]


def _module(archive: Path, method: str, name: str | None) -> Any:
    try:
        if name:
            return importlib.import_module(name)
    except ImportError:
        pass
    raise LoadError(
        f"'{archive}' is compressed with {method}, which this Python cannot read.",
        "Unpack it with another tool, and convert what is inside.",
    )
