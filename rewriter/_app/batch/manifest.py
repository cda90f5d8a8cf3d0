"""Flags for single files of a batch."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import charset_normalizer

from rewriter._base.errors import LoadError, UsageError, first_line
from rewriter._base.files import read_bytes

VERSION = 1
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # of editors and shells
_FORM = 'Write it as {"version": 1, "files": {"a/model.pb": ["--inputs", "x[-1,128,9]"]}}.'


def read_manifest(path: Path, relative: Mapping[Path, Path]) -> dict[Path, list[str]]:
    """The flags of each model that it names: from the manifest's folder, or from the searched one."""
    try:
        text = charset_normalizer.from_bytes(read_bytes(path), cp_isolation=_ENCODINGS).best()
        stored = json.loads(str(text), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise LoadError(f"The manifest '{path}' is not valid JSON: {first_line(error)}.", _FORM) from error
    if not isinstance(stored, dict) or not isinstance(stored.get("files"), dict) or set(stored) - {"version", "files"}:
        raise LoadError(f"The manifest '{path}' must hold 'files', and may hold 'version'.", _FORM)
    if stored.get("version", VERSION) not in (VERSION, str(VERSION)):
        raise LoadError(f"The manifest '{path}' has version {stored['version']!r}.", f"This release reads {VERSION}.")
    by_place = {model.resolve(): model for model in relative}
    by_name = {name: model for model, name in relative.items()}
    flags: dict[Path, list[str]] = {}
    for key, given in stored["files"].items():
        name = portable_path(key)
        model = by_place.get((path.parent / name).resolve()) or by_name.get(name)
        if model is None or model in flags:
            problem = "is not a model of this batch" if model is None else "is named twice"
            raise UsageError(f"The manifest's '{key}' {problem}.", "Give each path once, from the searched folder.")
        flags[model] = _flags(key, given)
    return flags


def portable_path(text: str) -> Path:
    """A manifest that was written on Windows works everywhere."""
    return Path(text.replace("\\", "/").replace("\0", ""))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"'{key}' is given twice")
        found[key] = value
    return found


def _flags(key: str, given: Any) -> list[str]:
    try:
        words = _split(given) if isinstance(given, str) else given
    except ValueError:
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str | int) for word in words):
        raise LoadError(f"The manifest's entry for '{key}' is not a list of flags.", _FORM)
    return [str(word) for word in words]


def _split(text: str) -> list[str]:
    """As a shell does, except that a backslash escapes only a space, a quote or a bracket."""
    hidden = re.sub(r"""\\(?![\s"'\[\]])""", "\0", text)
    return [word.replace("\0", "\\") for word in shlex.split(hidden)]
