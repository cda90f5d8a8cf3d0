"""Printing. Names come from customers' files, so no text is ever read as markup or as a control sequence."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from rewriter._app.summary import printable

_STYLES = {"Verified": "green", "Unverified": "yellow", "Not folded": "yellow", "Note": "dim"}
_LABEL_WIDTH = 11


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show(rows: Iterable[tuple[str, str]]) -> None:
    out, previous = console(), None
    for label, text in rows:
        shown = "" if label == previous else label
        out.print(Text.assemble((f"{shown:{_LABEL_WIDTH}} ", _STYLES.get(label, "bold")), printable(text)))
        previous = label


def show_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def complain(label: str, message: str, hint: str = "") -> None:
    lines = Text.assemble((f"{label}: ", "bold red"), printable(message), f"\n{printable(hint)}" if hint else "")
    console(stderr=True).print(lines)


@contextlib.contextmanager
def spinner(wanted: bool) -> Iterator[Callable[[str], object]]:
    """Yields a function that names the present stage. It shows only on a terminal."""
    errors = console(stderr=True)
    if not wanted or not errors.is_terminal:
        yield lambda stage: None
        return
    with errors.status("Starting") as status:
        yield status.update
