"""Reading a user's files."""

from __future__ import annotations

import json
from pathlib import Path

from rewriter._base import limits
from rewriter._base.errors import LoadError


def read_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise LoadError(f"'{path}' is not a regular file.", "Give the path of a file.")
        if path.stat().st_size > limits.FILE_BYTES:
            raise LoadError(f"'{path}' is larger than 2 GiB, which is the limit.", "Protobuf cannot read such a file.")
        return path.read_bytes()
    except OSError as error:
        raise LoadError(f"Cannot read '{path}': {error.strerror}.", "Check the path.") from error


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)
