"""Weights in 16 or 8 bits, with a Cast and a Mul. A runtime folds those into constants, which its fast kernels need.

DequantizeLinear would not do: onnxruntime leaves that in the graph, for its own quantised kernels.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._ir.value import Array

AS_QUANTISED = "as quantised"  # in 8 bits wherever that changes nothing, since the source had them so
_FEWEST = 256  # elements, below which the nodes take more room than they save
_LARGEST_CODE, _SAMPLE = 127, 32

_Codes = tuple[Array, Array | None]  # the small numbers, and their scales


def store_small(graph: ir.Graph, kind: str) -> None:
    first = graph[0] if len(graph) else None
    for weights in list(graph.initializers.values()):
        assert weights.const_value is not None
        if weights.dtype != ir.DataType.FLOAT or weights.is_graph_input() or weights.const_value.size < _FEWEST:
            continue
        array = weights.const_value.numpy()
        axes = next(filter(None, (_within_a_unit(*use, array.ndim) for use in weights.uses())), None)
        stored = _FORMS[kind](array, axes) if axes and np.isfinite(array).all() else None
        if stored and first:
            graph.insert_before(first, _restoring(graph, weights, *stored))


def _within_a_unit(node: ir.Node, position: int, rank: int) -> tuple[int, ...]:
    """The axes that one scale covers. None at all, if the operand is not a layer's weights."""
    if rank < 2:
        return ()
    if (node.op_type in RECURRENT_OPS and position in (1, 2)) or (node.op_type, position) == ("Gather", 0):
        return (rank - 1,)
    if node.op_type in ("MatMul", "Gemm") and position < 2:
        return (rank - 1 if position == 0 or node.attributes.get_int("transB") else rank - 2,)
    if node.op_type in ("Conv", "ConvTranspose") and position == 1:
        return (1 if node.op_type == "Conv" else 0, *range(2, rank))
    return tuple(range(rank - 1)) if node.op_type == "Einsum" else ()


def _in_16_bits(array: Array, axes: tuple[int, ...]) -> _Codes | None:
    return (array.astype(np.float16), None) if np.abs(array).max() <= np.finfo(np.float16).max else None


def _in_8_bits(array: Array, axes: tuple[int, ...], codes: Array | int = _LARGEST_CODE) -> _Codes:
    """`codes` holds the code of each unit's largest weight."""
    scales = (np.abs(array).max(axes, keepdims=True) / codes).astype(np.float32)
    return np.round(array / np.where(scales > 0, scales, 1)).astype(np.int8), scales


def _as_quantised(array: Array, axes: tuple[int, ...]) -> _Codes | None:
    """Folding has rearranged the weights, so each unit's scale is found again. It may have been a whole matrix's."""
    largest = np.abs(array).max(axes, keepdims=True)
    sample = (array / np.where(largest > 0, largest, 1)).take(range(min(array.shape[axes[0]], _SAMPLE)), axes[0])
    codes, errors = np.full(largest.shape, _LARGEST_CODE), np.full(largest.shape, np.inf)
    for code in range(_LARGEST_CODE, 0, -1):
        error = np.abs(sample * code - np.round(sample * code)).max(axes, keepdims=True) / code
        codes, errors = np.where(error < errors - 1e-6, code, codes), np.minimum(error, errors)
    small, scales = _in_8_bits(array, axes, codes)
    assert scales is not None
    return (small, scales) if (np.abs(small * scales - array) <= 1e-6 * largest).all() else None


_FORMS: dict[str, Callable[[Array, tuple[int, ...]], _Codes | None]] = {
    "float16": _in_16_bits,
    "int8": _in_8_bits,
    AS_QUANTISED: _as_quantised,
}


def _restoring(graph: ir.Graph, weights: ir.Value, small: Array, scales: Array | None) -> list[ir.Node]:
    """The nodes that take the place of the weights, under their name."""
    name = weights.name

    def stored(array: Array, part: str) -> ir.Value:
        value = ir.val(f"{name}.{part}", const_value=ir.tensor(array))
        graph.register_initializer(value)
        return value

    nodes = [ir.node("Cast", [stored(small, small.dtype.name)], {"to": ir.DataType.FLOAT.value}, name=f"{name}.Cast")]
    if scales is not None:
        nodes[0].outputs[0].name = f"{name}.codes"
        nodes.append(ir.node("Mul", [nodes[0].outputs[0], stored(scales, "scales")], name=f"{name}.Mul"))
    weights.replace_all_uses_with(nodes[-1].outputs[0])
    del graph.initializers[name or ""]
    nodes[-1].outputs[0].name = name
    return nodes
