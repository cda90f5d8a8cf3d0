"""What is checked against what."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rewriter._base.metadata import Origin, Probe
from rewriter._base.report import TensorInfo
from rewriter._source.reference import Approximation, OpenReference
from rewriter._verify.candidate import Candidate
from rewriter._verify.domains import Domain
from rewriter._verify.draws import Feed
from rewriter._verify.tables import WeightTable


@dataclass
class Subject:
    open_reference: OpenReference
    model: Candidate
    origin: Origin
    domains: Mapping[str, Domain]
    tables: Sequence[WeightTable] = ()
    step_counts: Sequence[int] = ()
    landmarks: Sequence[Probe] = ()  # every tensor that both models have, in order: to find where they part
    approximation: Approximation | None = None
    doubts: Sequence[str] = ()  # why the reference itself may be wrong
    small: Candidate | None = None  # the same model with small weights, whose difference is measured
    runs: Sequence[Sequence[Feed]] = ()  # the check fills this in: the inputs on which the model is alive

    @property
    def fed(self) -> list[TensorInfo]:
        """The inputs that the source has too, at its sizes. The others are its variables, or its constant states."""
        shared = [name for name in self.model.inputs if name in self.origin.tensors]
        return [self.origin.in_source(self.model.whole_input(name)) for name in shared]
