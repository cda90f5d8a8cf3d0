"""A format's table of ops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from rewriter._ir.value import DType, Graph, Value

if TYPE_CHECKING:
    from rewriter._source.graph import Node, SourceGraph

Lowered: TypeAlias = Value | Sequence[Value] | None  # None: the rule turns this use of the op down
_Lowering = TypeVar("_Lowering", bound=Callable[..., Lowered])
DeclaredShape: TypeAlias = tuple[int | None, ...] | None
Declared: TypeAlias = tuple[DType | None, DeclaredShape]


class OpRule(NamedTuple):
    function: Callable[..., Lowered]
    takes_any_type: bool  # else only the types that ONNX computes with


class OpTable:
    """A format fills it with its ops. As it stands here, it serves the nodes that no file holds."""

    def __init__(self, keywords: Mapping[str, str]) -> None:
        self.keywords = keywords  # by attribute: the common rules' name for it, where that differs
        self.rules: dict[str, OpRule] = {}

    def rule(self, *ops: str, any_type: bool = False) -> Callable[[_Lowering], _Lowering]:
        """For ops that no common rule fits. The function takes the node, and its operands with None for absent ones."""

        def register(function: _Lowering) -> _Lowering:
            self.rules.update(dict.fromkeys(ops, OpRule(function, any_type)))
            return function

        return register

    def kind(self, op: str) -> str:
        return "Other"

    def result_count(self, node: Node) -> int:
        return len(node.results)

    def result_types(self, node: Node) -> Sequence[DType | object]:
        """Whatever is no numpy type stands for one that numpy lacks."""
        return [dtype for dtype, _ in node.results]

    def result_shapes(self, node: Node) -> Sequence[DeclaredShape]:
        """As far as the file declares them."""
        return [shape for _, shape in node.results]

    def identity(self, node: Node) -> Hashable:
        """It is equal for the nodes that stand for one variable or one lookup table."""
        return node.name

    def initialises(self, write: str, variable: str) -> bool:
        """An initialiser and a reset look alike, but the format may tell them apart."""
        return False

    def slice_stops(self, operands: Sequence[Value]) -> tuple[int, ...]:
        """For each axis from the first on, where a slice of these operands ends."""
        return tuple(operands[2].array.tolist())

    def foreign(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        """The results of a node that no rule takes."""
        return None

    def tidy(self, graph: SourceGraph) -> None:
        """Respell what the format writes in a roundabout way. It comes last before lowering, and so after any cut."""


STRUCTURE = OpTable({})
