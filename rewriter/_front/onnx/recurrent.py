"""ONNX's LSTM, GRU and RNN, spelled out as ordinary steps so that the same patterns fold them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._base.onnx_terms import DEFAULT_ACTIVATIONS
from rewriter._front.onnx.arithmetic import PARAMETERS
from rewriter._front.onnx.layout import Attrs
from rewriter._front.onnx.table import operator
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.shapes import is_everywhere
from rewriter._ir.value import FLOAT32, Array, Value
from rewriter._lower.fused_cells import run_over
from rewriter._lower.onnx_cells import OnnxCell
from rewriter._source.graph import Node, malformed

_DIRECTIONS = {b"forward": 1, b"reverse": 1, b"bidirectional": 2}
_WITHOUT_DEFAULTS = {"Affine", "ScaledTanh", "ThresholdedRelu"}  # runtimes differ on their parameters
_NAMES = {name.lower(): name for name in (*PARAMETERS, "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")}


def check_layer(node: Node) -> None:
    """ONNX's checker does not look at what these attributes hold."""
    directions, names = _DIRECTIONS.get(node.attrs.get("direction", b"forward")), node.attrs.get("activations", ())
    if directions is None:
        raise malformed(f"the node '{node.name}' ({node.op}) has an unknown direction")
    if any(name.decode(errors="replace").lower() not in _NAMES for name in names):
        raise malformed(f"the node '{node.name}' ({node.op}) has an unknown activation")
    if 0 < len(names) < directions * len(DEFAULT_ACTIVATIONS[node.op]):
        raise malformed(f"the node '{node.name}' ({node.op}) has too few activations")


@operator("LSTM", "GRU", "RNN")
def _layer(attrs: Attrs, x: Value, *operands: Value | None) -> list[Value] | None:
    """A node whose weights are computed stays as it is."""
    weights, recurrent, bias, lengths, h, c, peepholes = (*operands, *[None] * 7)[:7]
    if x.dtype != FLOAT32 or any(each and each.const is None for each in (weights, recurrent, bias, peepholes)):
        return None
    if attrs.get("clip", 1) <= 0:  # to our cells, that means no clip
        return None
    assert weights and recurrent
    if len(weights.array) != _DIRECTIONS[attrs.get("direction", b"forward")]:
        raise malformed(f"the weights of '{attrs['node'].output[0]}' ({attrs['op']}) do not fit its direction")
    cells = _cells(attrs, weights.array, recurrent.array, *(each.array if each else None for each in (bias, peepholes)))
    if cells is None:
        return None
    is_one_step = x.size(1 if attrs.get("layout") else 0) == 1
    if is_one_step and attrs.get("direction", b"forward") != b"forward":
        return None  # spelled out, it would look like a forward one, and run as such at another length
    is_by_row, units = attrs.get("layout"), recurrent.array.shape[2]

    def turned(value: Value) -> Value:
        return build.transpose(value, (1, 0, 2)) if is_by_row else value

    x = turned(build.assume(x, (None, None, weights.array.shape[2])))
    lengths = None if lengths is None or is_everywhere(lengths, x.dims[0]) else build.with_rank(lengths, 1)
    zeros, runs = build.full(x.graph, (x.dims[1], units), 0, FLOAT32), []
    for side, cell in enumerate(cells):
        given = (h, c)[: 2 if attrs["op"] == "LSTM" else 1]
        initial = [build.take(turned(build.assume(s, (None, None, units))), 0, side) if s else zeros for s in given]
        if is_one_step and attrs["is_chained"] and lengths is None:  # the chain is the layer
            states = cell.step(build.take(x, 0, 0), initial)
            runs.append([build.expand_dims(states[0], 0), *states])
        else:
            runs.append(_run(cell, x, initial, lengths, backwards=side == 1 or attrs.get("direction") == b"reverse"))
    outputs, *finals = zip(*runs)
    sequence = build.stack(outputs, 1)
    sequence = build.transpose(sequence, (2, 0, 1, 3)) if is_by_row else sequence
    return [sequence, *(turned(build.stack(each)) for each in finals)]


def _cells(
    attrs: Attrs, weights: Array, recurrent: Array, bias: Array | None, peepholes: Array | None
) -> list[OnnxCell] | None:
    kind, count = attrs["op"], len(DEFAULT_ACTIVATIONS[attrs["op"]])
    names = [_NAMES[name.decode().lower()] for name in attrs.get("activations", ())]
    names = names or DEFAULT_ACTIVATIONS[kind] * len(weights)
    if "activation_alpha" not in attrs and not _WITHOUT_DEFAULTS.isdisjoint(names):
        return None
    given = [iter(attrs.get(key, ())) for key in ("activation_alpha", "activation_beta")]
    activations = []
    for name in names:
        activations.append((name, [next(each, usual) for each, usual in zip(given, PARAMETERS.get(name, ()))]))
    bias = np.zeros((len(weights), 2 * weights.shape[1]), FLOAT32) if bias is None else bias
    if attrs.get("input_forget"):  # f is 1 - i, which for a sigmoid is i of the opposite argument
        if any(name != "Sigmoid" for name in names[::count]):
            return None
        weights, recurrent, bias = (_with_f_from_i(each, recurrent.shape[2]) for each in (weights, recurrent, bias))
        peepholes = None if peepholes is None else _with_f_from_i(peepholes, recurrent.shape[2])
    cells, resets_after, clip = [], bool(attrs.get("linear_before_reset")), attrs.get("clip", 0)
    for side in range(len(weights)):
        own = activations[side * count : (side + 1) * count]
        looks = peepholes[side] if peepholes is not None and peepholes.any() else None
        cells.append(OnnxCell(kind, weights[side], recurrent[side], bias[side], looks, own, resets_after, clip))
    return cells


def _with_f_from_i(rows: Array, units: int) -> Array:
    rows = rows.copy()
    for first in range(0, rows.shape[1], 4 * units):  # a bias has two sets of gates
        rows[:, first + 2 * units : first + 3 * units] = -rows[:, first : first + units]
    return rows


def _run(cell: OnnxCell, x: Value, initial: Sequence[Value], lengths: Value | None, backwards: bool) -> list[Value]:
    """onnxruntime gives zeros as the final state of a row without steps."""
    outputs, *finals = run_over(cell.step, x, initial, lengths, backwards)
    if lengths and any(state.fill != 0 for state in initial):
        has_steps = build.expand_dims(apply(ops.Less, x.graph.const(0, lengths.dtype), lengths), 1)
        finals = [apply(ops.Where, has_steps, final, 0) for final in finals]
    return [outputs, *finals]
