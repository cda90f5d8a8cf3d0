"""ONNX's table of ops. One that no rule takes passes through unchanged."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._front.onnx.passing import passed_through
from rewriter._ir.value import Graph, Value
from rewriter._source.graph import Node
from rewriter._source.table import Lowered, OpTable, _Lowering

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
    """A node's attributes are its op's, and those that `graphs.py` adds, such as `node` and `opsets`."""

    def kind(self, op: str) -> str:
        return _KINDS.get(op) or _PURPOSES.get(op, "Other")

    def slice_stops(self, operands: Sequence[Value]) -> tuple[int, ...]:
        x, _, stops, *others = operands
        axes = others[0].array % len(x.dims) if others and others[0].const is not None else range(len(x.dims))
        given = dict(zip(axes, stops.array.tolist()))
        return tuple(given.get(axis, 0) for axis in range(len(x.dims)))

    def foreign(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        return passed_through(graph, node, operands)


ONNX = _OnnxOps({})


def operator(*names: str, any_type: bool = False) -> Callable[[_Lowering], _Lowering]:
    """The rule gets the node's attributes in place of the node, with `op` and `results` among them."""

    def register(rule: _Lowering) -> _Lowering:
        def with_attributes(node: Node, *operands: Value | None) -> Lowered:
            return rule(node.attrs | {"op": node.op, "results": node.results}, *operands)

        ONNX.rule(*names, any_type=any_type)(with_attributes)
        return rule

    return register
