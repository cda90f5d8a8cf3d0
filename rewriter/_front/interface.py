"""What a front end gives the other stages: a program, and a reference to check the result against."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rewriter._base.options import Options
from rewriter._base.report import TensorInfo
from rewriter._base.variations import AS_IT_IS, Variation
from rewriter._ir.program import Program
from rewriter._ir.value import Array, DType, Value
from rewriter._language.library import Library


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


class OpenReference(Protocol):
    def __call__(
        self, fed: Mapping[str, DType], fetched: Collection[str], variation: Variation = AS_IT_IS
    ) -> Reference: ...


class Approximation(NamedTuple):
    """The program and its reference are only close to the file, so the difference is measured."""

    original: str  # what the file holds, in words
    open_original: OpenReference
    ranges: Mapping[str, tuple[float, float]]  # by tensor: the numbers that an input can hold


@dataclass
class Prepared:
    """A model as a program, with the decisions that this took."""

    program: Program
    open_reference: OpenReference
    tensors: dict[str, str]  # the source's tensor behind each input and output
    pinned: dict[str, Array]
    switches: dict[str, Array]  # by tensor: the inference value of each switch that was kept as an input
    writes_left_out: dict[str, str]  # and why
    shapeless: dict[str, list[int]]  # the inputs whose shape only the user can tell, and ranks that the ops accept
    node_at: Callable[[str], tuple[str, Sequence[Value]]]  # the node that --at names, and its value
    marked: Callable[[str], str | None]  # the name that the model's author gave a tensor, if any
    approximation: Approximation | None = None


class Survey(NamedTuple):
    """What a file shows of its interface before it is prepared, which may fail."""

    inputs: tuple[TensorInfo, ...]  # all that can be fed
    outputs: Callable[[], tuple[TensorInfo, ...]]
    other_signatures: tuple[str, ...]


class Model(Protocol):
    """A file that a front end has read."""

    @property
    def kind(self) -> str: ...

    @property
    def node_count(self) -> int: ...

    @property
    def doubts(self) -> Sequence[str]:
        """Why even the reference may not be what the file meant to its writer."""

    def survey(self) -> Survey: ...

    def prepare(self, options: Options, library: Library) -> Prepared:
        """It may be called once."""

    def tensor(self, name: str, is_input: bool) -> str | None:
        """The tensor that an input or an output of this name stands for, if there is one."""

    def open_reference(
        self, fed: Mapping[str, DType], fetched: Collection[str], variation: Variation = AS_IT_IS
    ) -> Reference:
        """With no decision taken, for a model that cannot be prepared."""
