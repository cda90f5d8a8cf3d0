"""Reading a user's files."""

import codecs
from pathlib import Path

from rewriter._base import limits
from rewriter._base.errors import LoadError

_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise LoadError(f"'{path}' is not a regular file.", "Give the path of a file.")
        if path.stat().st_size > limits.FILE_BYTES:
            raise LoadError(
                f"'{path}' is larger than 2 GiB, which is the limit.", "TensorFlow cannot read such a graph."
            )
        return path.read_bytes()
    except OSError as error:
        raise LoadError(f"Cannot read '{path}': {error.strerror}.", "Check the path.") from error


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Text as any editor or shell saves it."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors)
    for zeros, encoding in ((data[1:16:2], "utf-16-le"), (data[0:16:2], "utf-16-be")):
        if zeros == bytes(8):
            return data.decode(encoding, errors)
    try:
        text = data.decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text
