"""The source model in its own runtime, against which the result is checked."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from rewriter._base.variations import AS_IT_IS, Variation
from rewriter._ir.value import Array, Arrays, DType


class UnavailableError(Exception):
    """The source's own runtime cannot say what the right results are. The argument says why."""


class Reference(abc.ABC):
    """The source model in its own runtime. Tensors and variables go by the names in `rewriter.origin`.

    The defaults suit a model without variables.
    """

    name: str  # of that runtime
    _fetchable: Collection[str]

    def fetchable(self) -> Collection[str]:
        return self._fetchable

    @abc.abstractmethod
    def call(self, tensors: Sequence[str], inputs: Arrays, seconds: float, update: bool = True) -> Arrays: ...

    def reset(self) -> None:  # noqa: B027
        """Put every variable back to its stored value."""

    def variable(self, name: str) -> Array | None:
        return None

    def is_narrow(self, tensor: str) -> bool:
        """Whether it is computed by way of 16-bit floats."""
        return False

    def close(self) -> None:
        vars(self).clear()  # a runtime's session holds a copy of the weights


@dataclass(frozen=True)
class Trusted:
    """All that the reference takes on trust, besides the pinned values. The summary shows each."""

    skipped_writes: Collection[str] | None = None  # None: run only the writes that the outputs wait for
    dropout_operands: Mapping[tuple[str, int], int] = field(default_factory=dict)
    inner_pins: Mapping[str, Array] = field(default_factory=dict)  # by tensor: those inside a loop or a branch
    fillings: Mapping[str, Path | None] = field(default_factory=dict)  # the ops that fill tables, and the file of each


class Request(NamedTuple):
    """What a reference is opened for."""

    fed: Mapping[str, DType]
    fetched: Collection[str]
    variation: Variation = AS_IT_IS
    trusted: Trusted = Trusted()


OpenReference: TypeAlias = Callable[[Request], Reference]


class Approximation(NamedTuple):
    """The program and its reference are only close to the file, so the difference is measured."""

    original: str  # what the file holds, in words
    cause: str  # why no float model can equal it
    open_original: OpenReference
    ranges: Mapping[str, tuple[float, float]]  # by tensor: the numbers that an input can hold
    only_weights: bool = False  # all that flows between the ops is float, so the interface is the file's own
