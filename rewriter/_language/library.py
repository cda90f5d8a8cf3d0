"""Loading pattern files. The built-in ones load as a contributor's do."""

from __future__ import annotations

import functools
import importlib.metadata
import sys
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, first_line
from rewriter._language.cells import CellPattern
from rewriter._language.declarations import Declaration, Rule, Spelling, VariableOp
from rewriter._language.expressions import LineError, SourceLine

ENTRY_POINTS = "rewriter.patterns"
_PACKAGE = Path(__file__).parent.parent
BUILT_IN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent / "patterns"

Pattern = CellPattern | Declaration


@dataclass(frozen=True)
class Library:
    """Patterns in order of precedence: the given files, installed packages, then the built-in ones."""

    patterns: tuple[Pattern, ...]

    @functools.cached_property
    def cells(self) -> list[CellPattern]:
        return [pattern for pattern in self.patterns if isinstance(pattern, CellPattern)]

    @functools.cached_property
    def spellings(self) -> list[Spelling]:
        return [pattern for pattern in self.patterns if isinstance(pattern, Spelling)]

    @functools.cached_property
    def rules(self) -> list[Rule]:
        return [pattern for pattern in self.patterns if isinstance(pattern, Rule)]

    def variable_ops(self, role: str) -> dict[str, VariableOp]:
        declared = [p for p in reversed(self.patterns) if isinstance(p, VariableOp) and p.role == role]
        return {op: pattern for pattern in declared for op in pattern.ops}

    def listing(self) -> list[dict[str, str]]:
        def described(pattern: Pattern) -> tuple[str, str]:
            if isinstance(pattern, CellPattern):
                return "cell", pattern.kind
            if isinstance(pattern, Spelling):
                return "spelling", pattern.activation
            if isinstance(pattern, Rule):
                return "rule", f"{pattern.replacement.op}, from opset {pattern.opset}"
            assert isinstance(pattern, VariableOp)
            return "variable", ", ".join(pattern.ops)

        entries = [(*described(pattern), pattern.name, short_place(pattern.line)) for pattern in self.patterns]
        return [dict(zip(("kind", "result", "name", "source"), entry)) for entry in sorted(entries, key=lambda e: e[0])]


def is_built_in(line: SourceLine) -> bool:
    return Path(line.file).parent == BUILT_IN


def short_place(line: SourceLine) -> str:
    return f"patterns/{Path(line.file).name}:{line.number}" if is_built_in(line) else str(line)


def load_library(paths: Sequence[Path] = ()) -> Library:
    given = [pattern for file in pattern_files(paths) for pattern in _run_file(file)]
    return Library(tuple(dict.fromkeys([*given, *_standing()])))


@functools.cache
def _entries() -> list[importlib.metadata.EntryPoint]:
    # `python -m` puts the working folder on the path. What merely lies there is not installed.
    here = Path.cwd()
    places = [place for place in sys.path if Path(place).resolve() != here or here.name.endswith("-packages")]
    found = (entry for package in importlib.metadata.distributions(path=places) for entry in package.entry_points)
    unique = {(entry.name, entry.value): entry for entry in found if entry.group == ENTRY_POINTS}
    return [unique[key] for key in sorted(unique)]


def installed_patterns() -> list[tuple[str, str]]:
    return [(entry.value, entry.dist.version if entry.dist else "") for entry in _entries()]


@functools.cache
def _standing() -> list[Pattern]:
    installed = [pattern for entry in _entries() for pattern in _run_entry(entry)]
    return installed + built_in_patterns()


@functools.cache
def built_in_patterns() -> list[Pattern]:
    return [pattern for file in pattern_files([BUILT_IN]) for pattern in _run_file(file)]


def pattern_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise LoadError(f"The pattern path '{path}' does not exist.", "Give --patterns a file or a folder.")
        inside = (file for file in path.glob("*.py") if not file.name.startswith(("_", ".", "test_", "conftest")))
        files += sorted(inside) if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def _declared(namespace: Iterable[Any]) -> list[Pattern]:
    return [item for item in namespace if isinstance(item, CellPattern | Declaration)]


def _run_file(path: Path) -> list[Pattern]:
    namespace: dict[str, Any] = {"__name__": __name__, "__file__": str(path)}
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), namespace)
    except (Exception, SystemExit) as error:
        raise _broken(str(path), error) from error
    if not (found := _declared(namespace.values())):
        raise LoadError(f"'{path}' declares no pattern.", "Decorate a function with @cell, @spelling or @rule.")
    return found


def _run_entry(entry: importlib.metadata.EntryPoint) -> list[Pattern]:
    try:
        loaded = entry.load()
    except Exception as error:
        raise _broken(entry.value, error) from error
    return _declared([loaded]) or _declared(vars(loaded).values())


def _broken(origin: str, error: BaseException) -> LoadError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    file = frames[0].filename if frames else origin
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place, reason = f"{file}:{lines[-1]}" if lines else file, first_line(error)
    if isinstance(error, LineError):
        place = str(error.line)
    if isinstance(error, SyntaxError):
        place, reason = f"{error.filename or origin}:{error.lineno or 1}", error.msg
    return LoadError(f"The pattern file {place} is broken: {reason}.", "docs/patterns.md describes the language.")
