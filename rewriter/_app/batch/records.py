"""What a batch stores: its two reports, and the journal that tells a later run what is up to date."""

from __future__ import annotations

import contextlib
import csv
import hashlib
import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import filelock
from google.protobuf.message import DecodeError

from rewriter._app.summary import printable
from rewriter._base.delivery import delivery, writing
from rewriter._base.errors import RewriterError, UsageError
from rewriter._base.external_data import weight_files
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._base.version import VERSION
from rewriter._front.source import files_of
from rewriter._language.library import installed_patterns, pattern_files

REPORT_VERSION = 1
STATUSES = ("converted", "unverified", "skipped", "failed")


@dataclass(frozen=True)
class Outcome:
    source: str
    status: str
    reason: str = ""
    output: str | None = None
    layers_folded: int | None = None
    left_unfolded: int | None = None
    source_nodes: int | None = None
    onnx_nodes: int | None = None
    max_error: float | None = None
    seconds: float = 0.0
    decisions: tuple[Decision, ...] = ()
    caveats: tuple[str, ...] = ()

    @classmethod
    def of(cls, plain: Mapping[str, Any]) -> Outcome:
        """The opposite of `asdict`."""
        decisions = tuple(Decision(**each) for each in plain.get("decisions", ()))
        return cls(**{**plain, "decisions": decisions})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_of_result(model: Path) -> str:
    """With the weights that it refers to."""
    import onnx

    try:
        names = weight_files(onnx.load_from_string(model.read_bytes()))
    except DecodeError:
        names = []
    parts = [model, *(model.parent / name for name in names)]
    return " ".join(_digest(path) if path.is_file() else "missing" for path in parts)


def fingerprint(source: Path, options: Options) -> str | None:
    """Of everything that decides the result. None if some of it cannot be read."""
    try:
        files = [*files_of(source, options), *pattern_files(options.patterns), *filter(None, [options.samples])]
        contents = [_digest(path) if path.is_file() else None for path in files]
    except (OSError, RewriterError):
        return None
    flags = replace(options, patterns=(), samples=None, custom_objects=None, architecture=None)
    described = (VERSION, installed_patterns(), flags, contents)
    return hashlib.sha256(ascii(described).encode()).hexdigest()


@contextlib.contextmanager
def exclusive(out_dir: Path) -> Iterator[None]:
    """Hold the folder for one batch. The system drops the lock when its process ends, however it ends."""
    lock = filelock.FileLock(out_dir / ".lock", blocking=False)
    with writing(out_dir):
        try:
            held = lock.acquire()
        except filelock.Timeout as error:
            raise UsageError(
                f"Another batch is writing to '{out_dir}'.", "Wait for it to end, or choose another --out-dir."
            ) from error
    with held:
        yield


class Journal:
    """One line for each finished file, appended at once, so that a kill loses none."""

    def __init__(self, out_dir: Path) -> None:
        self._path = out_dir / ".journal"
        self._entries: dict[str, tuple[str, str, Outcome]] = {}
        self._append("")  # before any work is done
        for line in self._path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError, AttributeError):  # a line that a kill cut short
                key, given, written, outcome = json.loads(line)
                self._entries[key] = given, written, Outcome.of(outcome)

    def _append(self, text: str) -> None:
        with writing(self._path), self._path.open("a+", encoding="ascii") as file:
            file.write(text)

    def _key(self, target: Path) -> str:
        return target.relative_to(self._path.parent).as_posix()

    def up_to_date(self, source: Path, target: Path, given: str | None) -> Outcome | None:
        before, written, outcome = self._entries.get(self._key(target), (None, None, None))
        if outcome is None or before != given or not target.is_file() or written != _digest_of_result(target):
            return None
        reason = "up to date" + (f"; unverified: {outcome.reason}" if outcome.status == "unverified" else "")
        return replace(outcome, source=str(source), status="skipped", reason=reason, output=str(target), seconds=0.0)

    def add(self, target: Path, given: str, outcome: Outcome) -> None:
        self._append("\n" + json.dumps([self._key(target), given, _digest_of_result(target), asdict(outcome)]))


def write_reports(
    out_dir: Path, outcomes: Sequence[Outcome], passed_over: Mapping[Path, str], complete: bool
) -> dict[str, object]:
    counts = Counter(outcome.status for outcome in outcomes)
    report = {
        "version": REPORT_VERSION,
        "converter": VERSION,
        "complete": complete,
        "counts": {status: counts[status] for status in STATUSES},
        "passed_over": len(passed_over),
        "other_files": [{"source": str(path), "reason": reason} for path, reason in passed_over.items()],
        "files": [asdict(outcome) for outcome in outcomes],
    }
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(column.name for column in fields(Outcome))
    writer.writerows(map(_cell, vars(outcome).values()) for outcome in outcomes)
    with delivery() as drafts:
        drafts.write(out_dir / "report.json", (json.dumps(report, indent=2) + "\n").encode())
        drafts.write(out_dir / "report.csv", table.getvalue().encode("utf-8-sig"))  # the mark is for Excel
    return report


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula."""
    if isinstance(value, tuple | list):
        value = " | ".join(map(str, value))
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
