"""What the library returns. `to_dict()` gives what --json prints."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal


class _Record:
    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return dataclasses.asdict(self)  # type: ignore[call-overload]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None  # a free size is None, or its name


@dataclass(frozen=True)
class Layer:
    """One ONNX LSTM, GRU or RNN node."""

    kind: str
    steps: int | None  # None where the step count is free
    input_size: int
    hidden_size: int
    direction: Literal["forward", "reverse", "bidirectional"]
    masked: bool
    pattern: str
    node: str  # where it is in the source graph


@dataclass(frozen=True)
class Unfolded:
    """Something recurrent that is no ONNX cell. It stays as ordinary ops, which may be rolled into a loop."""

    node: str
    steps: int | None  # None for a loop, and 0 where a layer is only split
    reason: str
    hint: str


@dataclass(frozen=True)
class StatePair:
    input: str
    output: str
    holds: str
    starts_at_zero: bool


@dataclass(frozen=True)
class Streaming:
    """Of a model from --stream."""

    multiples: dict[str, int]  # by input: a chunk has a multiple of so many steps
    delays: dict[str, int | None]  # by output, in its own frames. None for the result of all steps so far
    state_bytes: int  # for one row, where the batch size is free


@dataclass(frozen=True)
class Decision:
    """A choice that the file left open. One of the kind "note" is only a consequence that the user should know."""

    what: str
    evidence: str = ""
    otherwise: str = ""  # the flags that decide otherwise
    kind: Literal["decided", "pinned", "optional", "left out", "note"] = "decided"
    nodes: tuple[str, ...] = ()  # of the source, where `what` only counts them

    def __str__(self) -> str:
        sentence = f"{self.what}: {self.evidence}." if self.evidence else f"{self.what}."
        return f"{sentence} To overrule: {self.otherwise}" if self.otherwise else sentence


@dataclass(frozen=True)
class Comparison:
    output: str
    error: float  # the largest absolute difference
    tolerance: float


@dataclass(frozen=True)
class Verification(_Record):
    status: Literal["passed", "skipped", "unavailable"]
    reason: str = ""  # why it is unavailable
    calls: int = 0
    max_error: float | None = None
    comparisons: tuple[Comparison, ...] = ()
    inner: tuple[Comparison, ...] = ()  # of the layers' results, by their node in the source
    caveats: tuple[str, ...] = ()  # what a check that passed could not show
    reference: str = ""  # the runtime that gave the right results
    runtimes: tuple[str, ...] = ()  # those of --target, in which the file gave them too


@dataclass(frozen=True)
class Inspection(_Record):
    source: str
    kind: str
    source_nodes: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    pinned: dict[str, Any] = field(default_factory=dict)
    states: tuple[StatePair, ...] = ()
    layers: tuple[Layer, ...] = ()
    unfolded: tuple[Unfolded, ...] = ()
    writes_left_out: tuple[str, ...] = ()
    rules_applied: dict[str, int] = field(default_factory=dict)
    decisions: tuple[Decision, ...] = ()
    notes: tuple[str, ...] = field(init=False)  # the decisions that no other field holds, as sentences
    optional: tuple[str, ...] = ()  # those of `pinned` that may still be fed
    why_left_out: dict[str, str] = field(default_factory=dict)
    rolled: tuple[Unfolded, ...] = ()  # each Scan or Loop, with why it is no ONNX cell
    stream: Streaming | None = None
    # Only `inspect` fills in the rest.
    blockers: tuple[str, ...] = ()
    suggestions: tuple[dict[str, Any], ...] = ()  # keywords with which it converts
    other_inputs: tuple[TensorInfo, ...] = ()
    other_signatures: tuple[str, ...] = ()
    tensors: tuple[TensorInfo, ...] = ()  # where the graph can be cut

    def __post_init__(self) -> None:
        sentences = tuple(str(each) for each in self.decisions if each.kind in ("decided", "note"))
        object.__setattr__(self, "notes", sentences)


@dataclass(frozen=True, kw_only=True)
class Report(Inspection):
    target: str
    opset: int
    onnx_ops: dict[str, int]
    onnx_nodes: int
    verification: Verification
    seconds: float
