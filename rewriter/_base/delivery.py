"""Writing results. All files of a run appear or none does, and a kill leaves each either old or whole."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from rewriter._base.errors import UsageError
from rewriter._base.external_data import data_files

_PARTIAL = ".rewriter-partial"
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".index", ".bytes", ".h5", ".hdf5", ".keras", ".tflite")


def check_target(target: Path, sources: Iterable[Path]) -> None:
    """Refuse before the work is done, not after."""
    with writing(target):
        nearest = next((folder for folder in target.parents if folder.exists()), None)
        if nearest and not nearest.is_dir():
            raise UsageError(f"Cannot write '{target}': '{nearest}' is not a folder.", "Write elsewhere.")
        if not target.exists():
            return
    if not target.is_file():
        raise UsageError(f"'{target}' is not a regular file.", "Give the name of the file to write.")
    if target.suffix.lower() in _MODEL_SUFFIXES or any(s.exists() and target.samefile(s) for s in sources):
        raise UsageError(f"Writing '{target}' would overwrite an input or another model.", "Choose another name.")


@contextlib.contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or "the disk is full"  # numpy tells only that it wrote too little
        raise UsageError(f"Cannot write '{target}': {cause}.", "Check the folder's permissions and space.") from error


class Delivery:
    """Each file is written as a draft in a hidden folder beside its target."""

    def __init__(self, clean_up: contextlib.ExitStack) -> None:
        self._clean_up = clean_up
        self._drafts: dict[Path, Path] = {}  # by target
        self._stale: list[Path] = []

    def draft(self, target: Path) -> Path:
        """The place to write it. Files of weights beside the draft go along, and take the place of the target's."""
        with writing(target):
            real = target.resolve()
            if real in self._drafts:
                raise UsageError(f"Two results would be written to '{target}'.", "Choose another name for one.")
            for folder in reversed(real.parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    self._clean_up.callback(_remove_if_empty, folder)
            hidden = real.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
            self._clean_up.callback(shutil.rmtree, hidden, ignore_errors=True)
            hidden.mkdir()
        self._drafts[real] = hidden / real.name
        self._stale += data_files(real)
        return self._drafts[real]

    def write(self, target: Path, data: bytes | Path) -> None:
        """`data` is the contents, or a file to copy."""
        draft = self.draft(target)
        with writing(target):
            if isinstance(data, Path):
                shutil.copyfile(data, draft)
            else:
                draft.write_bytes(data)

    def remove_afterwards(self, stale: Iterable[Path]) -> None:
        """Those that this delivery writes anew stay."""
        self._stale += [path.resolve() for path in stale]

    def publish(self) -> None:
        """The first draft goes last, and each after its weights. So whoever sees it finds all the others."""
        moves = {}
        for target, draft in reversed(self._drafts.items()):
            for path in (*data_files(draft), draft):
                moves[target.with_name(path.name)] = path
        for target, draft in moves.items():
            with writing(target), draft.open("r+b") as file:
                os.fsync(file.fileno())
        with contextlib.ExitStack() as undo:
            for target, draft in moves.items():
                with writing(target):
                    _replace(target, draft, undo)
            undo.pop_all()
        for path in set(self._stale) - moves.keys():
            with contextlib.suppress(OSError):  # the weights of an older model only take up room
                path.unlink()


@contextlib.contextmanager
def delivery() -> Iterator[Delivery]:
    """Its drafts replace their targets if the block ends without an error."""
    with contextlib.ExitStack() as clean_up:
        drafts = Delivery(clean_up)
        yield drafts
        drafts.publish()


def _replace(target: Path, draft: Path, undo: contextlib.ExitStack) -> None:
    if target.exists():
        old = draft.with_name(uuid.uuid4().hex)
        try:
            os.link(target, old)
        except OSError:  # not every file system has links
            shutil.copy2(target, old)
        draft.replace(target)
        undo.callback(old.replace, target)
    else:
        undo.callback(target.unlink, missing_ok=True)
        draft.replace(target)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def write_atomically(target: Path, data: bytes) -> None:
    with delivery() as drafts:
        drafts.write(target, data)


def remove_partial_files(folder: Path) -> None:
    """What a killed process left behind."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        shutil.rmtree(partial, ignore_errors=True)
