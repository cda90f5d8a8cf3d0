"""The place at which a cell or a rule stopped matching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rewriter._app import summary
from rewriter._language.expressions import SourceLine
from rewriter._language.library import short_place


@dataclass(frozen=True)
class Stop:
    node: str
    found: str
    expected: str
    equation: str
    source: str


def stop_at(node: str, found: str, expected: str, line: SourceLine) -> Stop:
    return Stop(node, found, expected, line.text, short_place(line))


def stop_rows(stops: Sequence[Stop], verbose: bool) -> summary.Rows:
    for stop in stops[: None if verbose else 2]:
        yield "Equation", f"{stop.equation}   ({stop.source})"
        yield "Stopped at", f"'{stop.node}', which is {stop.found}"
        yield "Expected", stop.expected
