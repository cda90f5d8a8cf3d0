"""`rewriter.stream`: how a live model's chunks relate to the whole signal. docs/result.md has the format."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from rewriter._base.errors import LoadError

STREAM_KEY = "rewriter.stream"
VERSION = 1

# How many frames a whole signal gives. Each entry turns n into (n * times + plus) // over.
LengthFormula: TypeAlias = Sequence[Sequence[int]]


def length_at(formula: LengthFormula, steps: Any) -> Any:
    """For a number of steps, or an array of them."""
    for times, plus, over in formula:
        steps = (steps * times + plus) // over
    return steps


def steps_for_a_frame(formula: LengthFormula) -> int:
    count = 1
    for times, plus, over in reversed(formula):
        count = -((plus - count * over) // times)
    return count


def then(formula: LengthFormula, times: int = 1, plus: int = 0, over: int = 1) -> LengthFormula:
    if formula and (formula[-1][2] == 1 or times == 1):
        old_times, old_plus, old_over = formula[-1]
        formula = formula[:-1]
        plus = old_plus * times + plus * old_over
        times *= old_times
        over *= old_over
    return tuple(formula) if (times, plus) == (over, 0) else (*formula, (times, plus, over))


@dataclass(frozen=True)
class InputTiming:
    axis: int
    multiple: int  # a chunk has a multiple of so many steps
    rows: int | None  # its batch axis


@dataclass(frozen=True)
class OutputTiming:
    axis: int | None  # None for the result of all steps so far
    delay: int = 0  # the first so many frames are not real
    frames: int = 0  # for each multiple of the inputs
    length: LengthFormula = ()  # from the steps of the first input
    rows: int | None = None


@dataclass(frozen=True)
class Timing:
    inputs: dict[str, InputTiming]
    outputs: dict[str, OutputTiming]
    length_state: str | None  # it tells the model how many steps the signal has, once that is known
    tail: int  # after so many further steps of zeros, all results are whole
    warm_up: int  # after so many steps, every buffer is full of real frames
    shortest: int  # the source gives no result for a signal of fewer steps
    period: int  # a signal may end only where its length leaves one of the `remainders`
    remainders: Sequence[int]
    is_static: bool = False  # a chunk is just one multiple
    by_row: bool = True  # each row may start at a time of its own
    version: int = VERSION

    @property
    def multiple(self) -> int:
        """Of the first input, in whose steps all lengths are counted."""
        return next(iter(self.inputs.values())).multiple

    def next_end(self, steps: int) -> int:
        """The first length from this one on at which a signal may end."""
        steps = max(steps, self.shortest)
        return steps + min((remainder - steps) % self.period for remainder in self.remainders)

    def encode(self) -> dict[str, str]:
        return {STREAM_KEY: json.dumps(asdict(self))}


def read_timing(metadata: Mapping[str, str]) -> Timing | None:
    if STREAM_KEY not in metadata:
        return None
    try:
        stored = json.loads(metadata[STREAM_KEY])
        if stored["version"] != VERSION:
            raise LoadError(f"The model's '{STREAM_KEY}' has version {stored['version']}.", "Upgrade rewriter.")
        inputs = {name: InputTiming(**each) for name, each in stored["inputs"].items()}
        outputs = {name: OutputTiming(**each) for name, each in stored["outputs"].items()}
        return Timing(**stored | {"inputs": inputs, "outputs": outputs})
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise LoadError(f"The model's '{STREAM_KEY}' metadata is damaged.", "Convert the model again.") from error
