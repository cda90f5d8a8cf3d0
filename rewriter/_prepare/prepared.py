"""What the later stages get of a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rewriter._ir.program import Program
from rewriter._ir.value import Array, Value
from rewriter._source.reference import OpenReference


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
