"""Printing. Names come from customers' files, so no text is ever read as markup or as a control sequence."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from rewriter._app.summary import printable

if TYPE_CHECKING:  # rich is a twentieth of a quick run, and a pipe has no use for it
    from rich.console import Console

_STYLES = {"Verified": "green", "Unverified": "yellow", "Not folded": "yellow", "Note": "dim"}
_LABEL_WIDTH = 11


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _is_styled(stream: TextIO) -> bool:
    return stream.isatty() or "FORCE_COLOR" in os.environ


def _print(label: str, style: str, text: str, stream: TextIO) -> None:
    if _is_styled(stream):
        from rich.text import Text

        console(stream is sys.stderr).print(Text.assemble((label, style), text))
    else:
        print(label + text, file=stream, flush=True)


def show(rows: Iterable[tuple[str, str]]) -> None:
    previous = None
    for label, text in rows:
        shown = "" if label == previous else label
        _print(f"{shown:{_LABEL_WIDTH}} ", _STYLES.get(label, "bold"), printable(text), sys.stdout)
        previous = label


def show_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def complain(label: str, *lines: str) -> None:
    _print(f"{label}: ", "bold red", "\n".join(printable(line) for line in lines if line), sys.stderr)


@contextlib.contextmanager
def spinner(wanted: bool) -> Iterator[Callable[[str], object]]:
    """Yields a function that names the present stage. It shows only on a terminal."""
    if not wanted or not _is_styled(sys.stderr):
        yield lambda stage: None
        return
    with console(stderr=True).status("Starting") as status:
        yield status.update
