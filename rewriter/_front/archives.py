"""Unpacking. Only plain files are written, only inside the given folder, and only up to the limits."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import io
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from rewriter._base import limits
from rewriter._base.errors import LoadError, first_line
from rewriter._base.scratch import NO_ROOM, scratch_failure
from rewriter._front.headers import Metered, opened_zip, too_many_headers
from rewriter._front.marks import Mark, head, mark_of

_BLOCK = 1 << 14  # zipfile expands so many bytes of LZMA in one go
_UNPACK_IT = "Unpack it yourself, and convert the model inside."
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


class Member(NamedTuple):
    name: str
    size: int  # as it is declared
    open: Callable[[], IO[bytes] | None] | None  # None for a folder, a link or a device


def members(archive: Path) -> Iterator[Member]:
    """A tar file is read once, so each member must be opened before the next is asked for."""
    found = mark_of(archive)
    if found in (Mark.ZIP, Mark.KERAS):
        yield from _zip_members(archive)
    elif found is Mark.TAR or _is_tar(archive):
        yield from _tar_members(archive)
    else:
        yield Member(archive.stem, 0, lambda: _decompressed(archive))


def _is_tar(archive: Path) -> bool:
    with _decompressed(archive) as file:
        return file.read(512)[257:262] == b"ustar"


def _zip_members(path: Path) -> Iterator[Member]:
    with opened_zip(path) as archive:
        infos = archive.infolist()
        _check_count(path, sum(not info.is_dir() for info in infos), "files")
        _check_size(path, sum(info.file_size for info in infos))
        for info in infos:
            if info.flag_bits & 1:
                raise LoadError(f"'{path}' is encrypted.", "Unpack it, and convert what is inside.")
            is_file = not info.filename.endswith(("/", "\\")) and not stat.S_ISLNK(info.external_attr >> 16)
            opener = functools.partial(_zip_member, archive, info, path)
            yield Member(info.filename, info.file_size, opener if is_file else None)


def _tar_members(path: Path) -> Iterator[Member]:
    with path.open("rb") if mark_of(path) is Mark.TAR else _decompressed(path) as file:
        allowance = limits.TAR_HEADER_BYTES + tarfile.RECORDSIZE  # it reads a record at a time
        metered: Any = Metered(file, path, allowance)
        header_bytes = data_end = 0
        with tarfile.open(fileobj=metered, mode="r|") as archive:
            for info in archive:
                if info.size < 0:
                    raise ValueError(f"'{info.name}' has a negative size")
                header_bytes += info.offset_data - data_end
                # Each member gets a copy of the archive's own attributes.
                header_bytes += sum(len(key) + len(value) for key, value in archive.pax_headers.items())
                if header_bytes > limits.ARCHIVE_HEADER_BYTES:
                    raise too_many_headers(path)
                data_end = archive.offset
                metered.allowed = data_end + allowance
                opener = functools.partial(archive.extractfile, info)
                yield Member(info.name, info.size, opener if info.isreg() else None)
        file.read(1 << 20)  # the checksum comes after the last member


def unpack(archive: Path, folder: Path) -> None:
    written = declared = files = 0
    folders: set[tuple[str, ...]] = set()
    with _blamed_on(archive):
        folder.mkdir()
        for count, member in enumerate(members(archive), start=1):
            parts = _parts(member.name, archive)
            folders.update(parts[:depth] for depth in range(1, len(parts) + (member.open is None)))
            files += member.open is not None
            declared += member.size  # what is passed over must be expanded too
            _check_count(archive, max(files, count - limits.ARCHIVE_FILES), "files")
            _check_count(archive, len(folders), "folders")
            _check_size(archive, declared)
            if member.open is None or (source := member.open()) is None:
                continue
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with source, target.open("wb") as file:
                while block := source.read(_BLOCK):
                    written += len(block)
                    _check_size(archive, written)
                    file.write(block)


@contextlib.contextmanager
def _blamed_on(archive: Path) -> Iterator[None]:
    try:
        yield
    except (LoadError, MemoryError):
        raise
    except Exception as error:  # the decompressors' errors share no base
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise scratch_failure(error) from error
        if isinstance(error, OSError) and error.errno:
            raise LoadError(f"Cannot unpack '{archive}': {error.strerror}.", _UNPACK_IT) from error
        raise LoadError(
            f"'{archive}' is an archive that is truncated or damaged: {first_line(error)}.",
            "Copy or download it again, in binary mode.",
        ) from error


def names_in(archive: Path) -> list[str] | None:
    """Of its files, as far as the limits go. None if it cannot be read."""
    names, size = [], 0
    with contextlib.suppress(LoadError), _blamed_on(archive):
        for count, member in enumerate(members(archive), start=1):
            size += member.size
            if count > limits.ARCHIVE_FILES or size > _most_bytes(archive):
                break
            if member.open:
                names.append(member.name.replace("\\", "/"))
        return names
    return None


def _parts(name: str, archive: Path) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # which takes both kinds of slash, and knows drives
    if path.anchor or ".." in path.parts:
        raise LoadError(
            f"'{archive}' holds '{name}', which would be unpacked outside its folder.",
            "Ask for an archive with relative paths.",
        )
    if len(path.parts) > limits.ARCHIVE_DEPTH + 1:
        raise LoadError(f"'{archive}' nests more than {limits.ARCHIVE_DEPTH} folders, which is the limit.", _UNPACK_IT)
    return path.parts


def _check_count(archive: Path, count: int, what: str) -> None:
    if count > limits.ARCHIVE_FILES:
        raise LoadError(f"'{archive}' holds more than {limits.ARCHIVE_FILES:,} {what}, which is the limit.", _UNPACK_IT)


def _most_bytes(archive: Path) -> int:
    in_proportion = max(limits.ARCHIVE_BYTES_OF_ANY, limits.COMPRESSION * archive.stat().st_size)
    return min(limits.ARCHIVE_BYTES, in_proportion)


def _check_size(archive: Path, size: int) -> None:
    if size > (most := _most_bytes(archive)):
        message = f"'{archive}' unpacks to more than {most >> 20:,} MiB, which is the limit for a file of its size."
        raise LoadError(message, _UNPACK_IT)


def _decompressed(archive: Path) -> IO[bytes]:
    """A stream, which is read in bounded memory."""
    return _module(archive, *_BY_FIRST_BYTE[head(archive, 1)]).open(archive)


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path) -> IO[bytes]:
    """zipfile expands each piece of bzip2 in one go, which can take gigabytes. So it hands out the raw bytes."""
    module = _module(path, *_IN_A_ZIP.get(info.compress_type, (f"method {info.compress_type}", None)))
    if info.compress_type not in _AS_WHOLE_FILES:
        return archive.open(info)
    raw = copy.copy(info)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, info.compress_size
    del raw.CRC  # it is that of the expanded bytes, which these methods check themselves
    return module.open(io.BufferedReader(archive.open(raw)))  # type: ignore[type-var]


def _module(archive: Path, method: str, name: str | None) -> Any:
    """Python can be built without some methods, so they are imported late."""
    try:
        if name:
            return importlib.import_module(name)
    except ImportError:
        pass
    raise LoadError(
        f"'{archive}' is compressed with {method}, which this Python cannot read.",
        "Unpack it with another tool, and convert what is inside.",
    )
