"""Where a tensor or a node is. These stand apart from the graph, which the reference's worker need not import."""

from __future__ import annotations

import sys
from typing import NamedTuple, TypeAlias


class Port(NamedTuple):
    node: str
    number: int = 0

    @classmethod
    def parse(cls, text: str) -> Port:
        if ":" not in text:
            return cls(sys.intern(text))
        name, _, number = text.rpartition(":")
        return cls(sys.intern(name), int(number)) if number.isascii() and number.isdigit() else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.number}"


class Body(NamedTuple):
    """One side of a branch, or the test or the step of a loop."""

    gate: str  # the node that holds the condition
    side: int  # 1 where the condition holds, as in a loop's step. A loop's test is its side 0.
    is_loop: bool = False

    @property
    def is_a_test(self) -> bool:
        return self.is_loop and not self.side


Place: TypeAlias = tuple[Body, ...]  # the bodies around a node, outermost first


class Site(NamedTuple):
    """Where the file holds a node."""

    name: str
    function: str = ""  # empty at the top level
    callers: tuple[str, ...] = ()  # the nodes through which the top level reaches that function

    @property
    def top(self) -> str:
        return self.callers[0] if self.callers else self.name
