"""A value with a time axis, as a stream holds it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from rewriter._base.timing import LengthFormula
from rewriter._ir.sizes import Size
from rewriter._ir.value import Value
from rewriter._stream.timeline import Timed


class NotStreamableError(Exception):
    """The argument says what a value does that no stream can. The first value that meets the error is blamed."""

    culprit: Value | None = None


@dataclass(frozen=True)
class Signal:
    """Frame n of the stream is frame n - `delay` of the whole value. Any other is not real, and may hold anything.

    Padding at the start makes the delay negative: the first frames then lie before the stream, and hold `before`.
    """

    chunk: Value
    axis: int
    rows: int | None  # its batch axis
    rate: Fraction  # frames for each step of the first input
    delay: int
    length: LengthFormula | None  # None where it is padded by as much as its readers need
    before: Any = None  # what all frames before the real ones hold, if that is known
    after: Any = None
    history: int = 0  # the source itself has put so many earlier frames in front of the chunk
    merged: Timed | None = None  # its axis holds more than time, as [batch * time] does
    # Shares of a total over time can only be summed. The total so far is then multiplied by these:
    scale: Value | None = None  # afterwards
    keep: Value | None = None  # before this chunk is added

    @property
    def steps(self) -> Size:
        return self.chunk.dims[self.axis]

    @property
    def known_length(self) -> LengthFormula:
        if self.length is None:
            raise NotStreamableError("needs the length of a sequence, which is computed in an unknown way")
        return self.length

    def holding(self, chunk: Value) -> Signal:
        """Other values for the same frames."""
        return replace(self, chunk=chunk, before=None, after=None)

    def check_plain(self) -> None:
        if self.scale:
            raise NotStreamableError("uses the whole sequence in each frame")
        if self.merged:
            raise NotStreamableError("works on steps that share their axis with something else")
