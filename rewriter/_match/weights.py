"""A match's weights, arranged as ONNX wants them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewriter._ir.value import Array, Value
from rewriter._language.cells import Block, Variant
from rewriter._language.equations import Linear
from rewriter._match.activations import SIGMOID, Activation
from rewriter._match.blocks import ZeroFiller, as_matrix
from rewriter._match.matcher import Match, Weights

_GATES = {"LSTM": ("input", "output", "forget", "candidate"), "GRU": ("update", "reset", "candidate"), "RNN": ("own",)}
SATURATED = 128.0  # a gate with this bias and no weights is exactly 1 in float32, and with minus this, 0


@dataclass(frozen=True)
class Cell:
    """Constants are shared by content, so two cells are equal exactly if they compute the same."""

    kind: str
    pattern: str
    input_weights: Value  # [gates * units, inputs]
    recurrent_weights: Value  # [gates * units, units], or the projection's width
    bias: Value  # [2 * gates * units]
    peepholes: Value | None
    activations: tuple[Activation, ...]
    resets_after: bool
    units: int
    projection: Value | None = None  # [units, width]
    bound: float | None = None  # c is clipped to this after each step, once h has been computed from it

    @property
    def clip(self) -> float:
        """Of what enters the gates and the candidate, or 0."""
        return self.activations[0].clip

    @property
    def input_size(self) -> int:
        return self.input_weights.array.shape[1]

    @property
    def state_widths(self) -> tuple[int, ...]:
        return (self.recurrent_weights.array.shape[1], self.units)[: 1 + (self.kind == "LSTM")]

    def difference(self, other: Cell) -> str | None:
        """What sets apart two cells of one kind and size."""
        if (self.kind, self.input_weights.shape, self.units) != (other.kind, other.input_weights.shape, other.units):
            return None
        if (self.input_weights, self.recurrent_weights) != (other.input_weights, other.recurrent_weights):
            return "its weights differ from those of the step before"
        gaps = np.abs(self.bias.array - other.bias.array)
        if gaps.any():
            gates = _GATES[self.kind]
            gate = gates[int(gaps.argmax()) // self.units % len(gates)]
            return f"its {gate} biases differ by up to {gaps.max():.3g} from those of the step before"
        return None if self == other else "its activations or peepholes differ from those of the step before"

    def projected(self, projection: Value) -> Cell:
        return replace(self, projection=projection.graph.const(projection.array))


def input_columns(match: Match) -> dict[Value, dict[Linear, Value]]:
    """Each source of the input with its weights, in an order that every step of a chain agrees on."""
    columns: dict[Value, dict[Linear, Value]] = {}
    for term in sorted(match.weights, key=lambda term: term.index):
        for source, weights, _ in match.weights[term].inputs:
            known = columns.setdefault(source, {})
            known[term] = _sum(known[term], weights) if term in known else weights
    if len(columns) > 1:
        return dict(sorted(columns.items(), key=lambda item: [(t.index, w.index) for t, w in item[1].items()]))
    return columns


def _sum(first: Value, second: Value) -> Value:
    if first.rank != second.rank:
        first, second = (first.graph.const(as_matrix(weights)) for weights in (first, second))
    return first + second


class Cells:
    """Weights are compared by origin first, so each distinct set is arranged and hashed only once."""

    def __init__(self, padding: ZeroFiller) -> None:
        self._padding = padding
        self._known: dict[object, Cell | None] = {}

    def of(self, variant: Variant, match: Match, columns: Sequence[dict[Linear, Value]]) -> Cell | None:
        """None if ONNX cannot express its gates. Raises `TooLargeError` if it needs too many zeros."""
        others = frozenset((term, weights[1:]) for term, weights in match.weights.items())
        key = (others, *(tuple(column.items()) for column in columns), frozenset(match.activations.items()))
        if key not in self._known:
            self._padding.reserve([match.units**2] * _sparse_matrices(variant, match, columns))
            self._known[key] = _arrange(variant, match, columns)
        return self._known[key]


def _sparse_matrices(variant: Variant, match: Match, columns: Sequence[dict[Linear, Value]]) -> int:
    """How many square matrices are written for which the graph holds only a vector, or nothing."""
    count = sum(weights.rank == 1 for column in columns for weights in column.values())
    if not any(weights.recurrent and weights.recurrent.rank == 2 for weights in match.weights.values()):
        count += len(variant.pattern.layouts[variant].blocks)
    return count


def _arrange(variant: Variant, match: Match, columns: Sequence[dict[Linear, Value]]) -> Cell | None:
    layout, units = variant.pattern.layouts[variant], match.units
    clip = max((each.clip for each in match.activations.values()), default=0)
    gate = match.activations.get(None, SIGMOID._replace(clip=clip))
    for block in layout.blocks:
        if not (gate.saturates if block.linear is None else block.sign == 1 or gate.is_symmetric):
            return None
    widths = [next(iter(column.values())).array.shape[0] for column in columns]
    state_width = next((w.recurrent.array.shape[0] for w in match.weights.values() if w.recurrent), units)
    absent = Weights((), None, None, None)

    def part(weights: Value | None, *shape: int) -> Array:
        if weights is None:
            return np.zeros(shape, np.float32)
        return as_matrix(weights) if len(shape) == 2 else weights.array

    def gate_parts(block: Block) -> list[list[Array]]:
        own, hidden = (match.weights[term] if term else absent for term in (block.linear, block.hidden))
        blocks = [column.get(block.linear) if block.linear else None for column in columns]
        inputs = [part(weights, width, units).T for weights, width in zip(blocks, widths)]
        bias = part(own.bias, units) + (0 if block.linear else SATURATED)
        recurrent = part(own.recurrent or hidden.recurrent, state_width, units).T
        return [inputs, [recurrent], [bias], [part(hidden.bias, units)], [part(own.peephole, units)]]

    def joined(gates: Sequence[list[Array]]) -> Array:
        """The parts are views, so this is the one copy that is made of the weights."""
        first = gates[0][0]
        width = (sum(piece.shape[1] for piece in gates[0]),) if first.ndim == 2 else ()
        whole = np.empty((len(gates) * units, *width), first.dtype)
        for rows, pieces, block in zip(np.split(whole, len(gates)), gates, layout.blocks):
            np.concatenate(pieces, -1, out=rows)
            rows *= block.sign
        whole += 0  # which turns -0.0 into 0.0
        return whole

    inputs, recurrent, bias, hidden_bias, peepholes = map(joined, zip(*map(gate_parts, layout.blocks)))
    const = next(iter(columns[0].values())).graph.const
    weights = const(inputs), const(recurrent), const(np.concatenate([bias, hidden_bias]))
    seen = const(peepholes[: 3 * units]) if peepholes.any() else None
    activations = tuple(match.activations[role] if role and not role.is_gate else gate for role in layout.activations)
    resets_after = any(block.hidden for block in layout.blocks)
    return Cell(variant.pattern.kind, variant.pattern.name, *weights, seen, activations, resets_after, units)
