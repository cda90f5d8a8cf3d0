"""Writing results, so that a failure or a kill leaves either the old file or the whole new one."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from rewriter._base.errors import UsageError

_PARTIAL = ".rewriter-partial"
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".index", ".bytes")


def check_target(target: Path, sources: Iterable[Path]) -> None:
    """Refuse before the work is done, not after."""
    try:
        if not target.parent.is_dir():
            raise UsageError(f"The folder '{target.parent}' does not exist.", "Create it, or write elsewhere.")
        if not target.exists():
            return
    except OSError as error:
        raise unwritable(target, error) from error
    if not target.is_file():
        raise UsageError(f"'{target}' is not a regular file.", "Give the name of the file to write.")
    if target.suffix.lower() in _MODEL_SUFFIXES or any(s.exists() and target.samefile(s) for s in sources):
        raise UsageError(f"Writing '{target}' would overwrite an input or another model.", "Choose another name.")


def write_atomically(target: Path, data: bytes) -> None:
    real = target.resolve()
    partial = real.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """What a killed process left behind."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        partial.unlink(missing_ok=True)


def unwritable(target: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write '{target}': {error.strerror}.", "Check the folder's permissions and space.")
