"""What the check needs of a model's source."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from rewriter._ir.value import Array, DType


class UnavailableError(Exception):
    """The source's own runtime cannot say what the right results are. The argument says why."""


class Reference(Protocol):
    """The source model in its own runtime. Tensors and variables go by the names in `rewriter.origin`."""

    @property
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


class OpenReference(Protocol):
    def __call__(self, fed: Mapping[str, DType], fetched: Collection[str], jitter: bool = False) -> Reference:
        """`jitter` moves every weight by a rounding error, to measure how much rounding matters to this model."""
