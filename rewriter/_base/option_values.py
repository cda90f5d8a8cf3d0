"""The values of options, in one form whichever way they were given."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from rewriter._base.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]


class InputSpec(NamedTuple):
    name: str
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        sizes = ",".join("-1" if size is None else str(size) for size in self.shape or ())
        return self.name if self.shape is None else f"{self.name}[{sizes}]"


def names(given: Names) -> tuple[str, ...]:
    """Comma lists, split except inside a shape's brackets."""
    lists = [given] if isinstance(given, str) else list(given)
    items = (item.strip() for text in lists for item in re.split(r",(?![^\[]*\])", text))
    return tuple(item for item in items if item)


def input_specs(given: Names) -> tuple[InputSpec, ...]:
    return tuple(map(_input_spec, names(given)))


def _input_spec(text: str) -> InputSpec:
    found = re.fullmatch(r"([^\[\]]+?)\s*(?:\[([^\[\]]*)\])?", text)
    sizes = [size.strip() for size in found[2].split(",")] if found and (found[2] or "").strip() else []
    if not found or not all(re.fullmatch(r"-1|\?|None|[0-9]{1,9}", size) for size in sizes):
        raise UsageError(f"Cannot read the input '{text}'.", "Write it as name, name[-1,128,9] or name[].")
    shape = tuple(int(size) if size.isdigit() else None for size in sizes)
    return InputSpec(found[1], None if found[2] is None else shape)


def state_pairs(given: Mapping[str, str] | Names) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        return tuple(given.items())
    return tuple(_sides(text, "the state pair", "--state IN=OUT") for text in names(given))


def pins(given: Mapping[str, Any] | Names) -> tuple[tuple[str, str], ...]:
    """A value may hold commas, so these are no comma lists."""
    if isinstance(given, Mapping):
        return tuple((name, json.dumps(value, default=lambda array: array.tolist())) for name, value in given.items())
    texts = [given] if isinstance(given, str) else given
    return tuple(_sides(text, "the pin", "--pin TENSOR=VALUE") for text in texts)


def _sides(text: str, what: str, form: str) -> tuple[str, str]:
    before, _, after = (part.strip() for part in text.partition("="))
    if not before or not after:
        raise UsageError(f"Cannot read {what} '{text}'.", f"Write it as {form}.")
    return before, after


def paths(given: PathLike | Iterable[PathLike]) -> tuple[Path, ...]:
    return (Path(given),) if isinstance(given, str | os.PathLike) else tuple(map(Path, given))
