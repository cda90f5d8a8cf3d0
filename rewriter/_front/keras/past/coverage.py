"""What the zoo has measured. A conversion claims no more, since its reference is today's Keras and not the writer.

`make zoo` writes measured.json. For each family of writers it gives the releases that were run, and for each name the
releases that `had` it, and those whose results for it the zoo `holds`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rewriter._front.keras.past.writers import KERAS, THEANO, Releases, Stamp

FILE = Path(__file__).with_name("measured.json")
_NAMED = 4  # layers in one message


@functools.cache
def _measured() -> dict[str, Any]:
    return json.loads(FILE.read_bytes())


def _releases(family: str, versions: str | None) -> Releases | None:
    return Releases.parse(f"{family} {versions}") if versions else None


def _run(writer: Stamp) -> Releases:
    family = writer.releases.family
    return Releases.parse(f"{family} {_measured()[family]['releases']}")


def _had(writer: Stamp, name: str) -> Releases | None:
    family = writer.releases.family
    names = _measured()[KERAS if family == THEANO else family]["had"]
    return _releases(family, names.get(name))


def lacked(writer: Stamp, name: str) -> bool:
    """Whether a class or an activation of this name can only have been the author's own."""
    had, run, newest = _had(writer, name), _run(writer), writer.releases.ends[1]
    if had is None:
        return newest <= run.ends[1]
    return had.ends[0] > max(newest, run.ends[0])


def doubts(writer: Stamp, layers: Iterable[str], activations: Iterable[str]) -> list[str]:
    """Why this file may have meant something else. Both lists hold the stock names in it."""
    family, run = writer.releases.family, _run(writer)
    if writer.backend not in ("tensorflow", THEANO) or not run.meets(writer.releases.newest):
        return [f"the file is from {writer}, and what a file means was measured only for {run}"]
    found = []
    for name in sorted(layers):
        held = _releases(family, _measured()[family]["holds"].get(name))
        if not held or not held.meets(writer.releases.newest):
            where = f"only for {held}" if held else f"for none of {run}"
            found.append(f"the file is from {writer}, and what {name} means was measured {where}")
    for name in sorted(activations):
        had = _had(writer, name)
        if had and had.ends[0] > max(writer.releases.ends[0], run.ends[0]):
            doubt = f"'{name}' may be the author's own, since only {had} have it"
            found.append(f"the file is from one of {writer}, and {doubt}")
    return found[:_NAMED]
