"""The source model in its own runtime, against which the result is checked."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from rewriter._base.variations import AS_IT_IS, Variation
from rewriter._ir.value import Array, DType


class UnavailableError(Exception):
    """The source's own runtime cannot say what the right results are. The argument says why."""


class Reference(Protocol):
    """The source model in its own runtime. Tensors and variables go by the names in `rewriter.origin`."""

    name: str  # of that runtime

    def fetchable(self) -> Collection[str]: ...

    def reset(self) -> None:
        """Put every variable back to its stored value."""

    def call(
        self, tensors: Sequence[str], inputs: Mapping[str, Array], seconds: float, update: bool = True
    ) -> dict[str, Array]: ...

    def variable(self, name: str) -> Array | None: ...

    def is_narrow(self, tensor: str) -> bool:
        """Whether it is computed by way of 16-bit floats."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Trusted:
    """All that the reference takes on trust, besides the pinned values. The summary shows each."""

    skipped_writes: Collection[str] | None = None  # None: run only the writes that the outputs wait for
    dropout_operands: Mapping[tuple[str, int], int] = field(default_factory=dict)
    inner_pins: Mapping[str, Array] = field(default_factory=dict)  # by tensor: those inside a loop or a branch
    fillings: Mapping[str, Path | None] = field(default_factory=dict)  # the ops that fill tables, and the file of each


class OpenReference(Protocol):
    def __call__(
        self, fed: Mapping[str, DType], fetched: Collection[str], variation: Variation = AS_IT_IS
    ) -> Reference: ...


class Approximation(NamedTuple):
    """The program and its reference are only close to the file, so the difference is measured."""

    original: str  # what the file holds, in words
    cause: str  # why no float model can equal it
    open_original: OpenReference
    ranges: Mapping[str, tuple[float, float]]  # by tensor: the numbers that an input can hold
    only_weights: bool = False  # all that flows between the ops is float, so the interface is the file's own
