"""ONNX's table of ops. One that no rule takes passes through unchanged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._front.onnx.passing import passed_through
from rewriter._ir.value import Graph, Value
from rewriter._source.graph import Node
from rewriter._source.table import DeclaredShape, Function, Lowered, OpTable

# The common rule of each of these kinds fits the op as it is. Any other op needs a rule of its own.
_SPELLED_ALIKE = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Floor Greater Less Log Mul
    Neg Reciprocal Relu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh Where"""
_KINDS = {
    **{op: op for op in _SPELLED_ALIKE.split()},
    **{op: f"Logical{op}" for op in ("And", "Or", "Not")},
    **{f"{op}OrEqual": f"{op}Equal" for op in ("Greater", "Less")},
    "IsNaN": "IsNan",
    "Round": "Rint",
}
# These tell the other stages what an op is for.
_PURPOSES = {
    **{op: op for op in ("Cast", "Concat", "Gather", "Range", "Reshape", "Shape", "Squeeze", "Tile", "Transpose")},
    **dict.fromkeys(RECURRENT_OPS, "Cell"),
    **dict.fromkeys(("MatMul", "Gemm"), "BatchMatMul"),
    **dict.fromkeys(("stack", "ConcatFromSequence"), "ListStack"),
    "Unsqueeze": "ExpandDims",
    "Expand": "BroadcastTo",
    "Slice": "StridedSlice",
}


class _OnnxOps(OpTable):
    """A node's attributes are its op's, and those that `graphs.py` adds, such as `node`, `absent` and `results`."""

    def kind(self, op: str) -> str:
        return _KINDS.get(op) or _PURPOSES.get(op, "Other")

    def result_count(self, node: Node) -> int:
        return len(self.result_types(node))

    def result_types(self, node: Node) -> Sequence[object]:
        return [dtype for dtype, _ in node.attrs.get("results", [(None, None)])]

    def result_shapes(self, node: Node) -> Sequence[DeclaredShape]:
        return [shape for _, shape in node.attrs.get("results", ())]

    def slice_stops(self, operands: Sequence[Value]) -> tuple[int, ...]:
        x, _, stops, *others = operands
        axes = others[0].array % len(x.dims) if others and others[0].const is not None else range(len(x.dims))
        given = dict(zip(axes, stops.array.tolist()))
        return tuple(given.get(axis, 0) for axis in range(len(x.dims)))

    def foreign(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        return passed_through(graph, node, operands)


ONNX = _OnnxOps({})


def operator(*names: str, any_type: bool = False) -> Callable[[Function], Function]:
    """The rule gets the node's attributes, and None for each operand that is left out."""

    def register(rule: Function) -> Function:
        def with_gaps(node: Node, *inputs: Value) -> Lowered:
            operands: list[Any] = list(inputs)
            for position in node.attrs.get("absent", ()):
                operands.insert(position, None)
            return rule(node.attrs | {"op": node.op}, *operands)

        ONNX.rule(*names, any_type=any_type)(with_gaps)
        return rule

    return register
