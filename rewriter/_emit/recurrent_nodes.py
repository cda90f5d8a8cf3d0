"""A Recurrence becomes one ONNX node, with the few ops around it that ONNX's conventions need."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewriter._base.onnx_terms import DEFAULT_ACTIVATIONS
from rewriter._base.targets import Target
from rewriter._emit import native
from rewriter._emit.packing import Packing
from rewriter._fold.recurrence import Direction, End, Recurrence, Recurrent, Result, replace_results
from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Array, Value
from rewriter._match.weights import Cell


def lower(program: Program, target: Target) -> list[tuple[Value, int, End]]:
    """Returns each final state that the source has too: the node's result, its direction, and the tensor."""
    nodes: dict[Value, _CellNode] = {}
    origins: dict[Value, tuple[_CellNode, int]] = {}
    packing = functools.cache(Packing)

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        if value.op is ops.Output and inputs[0].op is Recurrent:
            if inputs[0] not in nodes:
                recurrence = Recurrence.of(inputs[0])
                nodes[inputs[0]] = _CellNode(recurrence, packing(recurrence.live) if recurrence.live else None, target)
            side, which = divmod(value.attrs["index"], len(Result))
            new = nodes[inputs[0]].result(Result(which), side)
            if which == Result.OUTPUTS:
                origins[new] = nodes[inputs[0]], side
            return new
        if value.op in (ops.Take, ops.Squeeze) and value.attrs["axis"] == 0 and inputs[0] in origins:
            node, side = origins[inputs[0]]
            if node.ends_at(value.attrs.get("index", 0), side):  # so that Y need not be read at all
                return node.last(1, side)
        return walk.rebuilt(value, inputs)

    if not target.runs_backwards:
        replace_results(program, _turned_forwards)
    program.rewrite(make=make)
    return [end for node in nodes.values() for end in node.ends]


def _turned_forwards(run: Recurrence, side: int, which: Result) -> Value | None:
    """A layer that runs backwards alone becomes one that runs forwards over the reversed steps."""
    if len(run.directions) > 1 or not run.directions[0].backwards:
        return None
    forwards = (replace(run.directions[0], backwards=False),)
    turned = Recurrence(build.reverse(run.sequence, 0), run.live and build.reverse(run.live, 0), forwards)
    return build.reverse(turned.result(which), 0) if which < Result.FINAL_H else turned.result(which)


class _CellNode:
    def __init__(self, recurrence: Recurrence, packing: Packing | None, target: Target) -> None:
        self._omits_zeros = not target.needs_initial_states
        self._directions = directions = recurrence.directions
        self._time, self._batch, _ = recurrence.sequence.dims
        self._packing = packing
        graph, cell = recurrence.sequence.graph, recurrence.cell
        x = self._packing.pack(recurrence.sequence) if self._packing else recurrence.sequence
        input_weights = [d.cell.input_weights.array for d in directions]
        for direction in (d for d in directions if d.cell.projection is not None and d.initial[0].fill != 0):
            # A projected state has no unprojected form to start from, so it enters as more columns of input.
            x = build.concat([x, self._at_first_step(direction)], 2)
            columns = [direction.cell.recurrent_weights.array * (other is direction) for other in directions]
            input_weights = [np.hstack(pair) for pair in zip(input_weights, columns)]
        no_peepholes = np.zeros(3 * cell.units, FLOAT32)
        peepholes = [no_peepholes if d.cell.peepholes is None else d.cell.peepholes.array for d in directions]
        biases = [d.cell.bias.array for d in directions]
        inputs: list[Value | None] = [x, graph.const(_stacked(input_weights))]
        inputs.append(graph.const(_stacked([_recurrent_weights(d.cell) for d in directions])))
        inputs.append(graph.const(np.stack(biases)) if np.any(biases) else None)
        inputs.append(self._packing.sequence_lens if self._packing else None)
        inputs += [self._initial(position) for position in range(len(cell.state_widths))]
        if np.any(peepholes):
            inputs.append(graph.const(np.stack(peepholes)))
        state = (len(directions), self._batch, cell.units)
        results = [(FLOAT32, (self._time, *state)), *[(FLOAT32, state)] * len(cell.state_widths)]
        self._results = native.onnx_op(graph, cell.kind, inputs, results, **_attributes(directions))
        self.ends = [(self._results[1 + end.position], k, end) for k, d in enumerate(directions) for end in d.ends]

    def _initial(self, position: int) -> Value | None:
        states = [direction.initial[position] for direction in self._directions]
        for side, direction in enumerate(self._directions):
            if position == 0 and direction.cell.projection is not None:
                states[side] = build.full(states[side].graph, (self._batch, direction.cell.units), 0, FLOAT32)
        return None if self._omits_zeros and all(state.fill == 0 for state in states) else build.stack(states)

    def _at_first_step(self, direction: Direction) -> Value:
        state = direction.initial[0]
        graph, times = state.graph, build.expand_dims(build.arange(state.graph, self._time), 1)
        lengths = self._packing.sequence_lens if self._packing else build.size_value(graph, self._time)
        first = lengths - 1 if direction.backwards else graph.const(0, lengths.dtype)
        return build.apply(ops.Where, build.expand_dims(build.apply(ops.Equal, times, first), 2), state, 0)

    def ends_at(self, index: int, side: int) -> bool:
        last = (-1, (fixed(self._time) or 0) - 1)
        return self._packing is None and (index == 0 if self._directions[side].backwards else index in last)

    def last(self, output: int, side: int) -> Value:
        return build.take(self._results[output], 0, side)

    def result(self, which: Result, side: int) -> Value:
        direction = self._directions[side]
        if which >= Result.FINAL_H:
            position = which - Result.FINAL_H
            final = self.last(1 + position, side)
            final = final if position else _projected(final, direction.cell)
            # For a row without live steps the source keeps the initial state, and onnxruntime would zero it.
            return self._packing.if_any_live(final, direction.initial[position]) if self._packing else final
        outputs = build.take(self._results[0], 1, side)
        if self._packing and (which == Result.HELD or not self._packing.is_packed):
            outputs = self._packing.spread(outputs, direction.backwards)
        return _projected(outputs, direction.cell) if which == Result.HELD else outputs


def _stacked(arrays: Sequence[Array]) -> Array:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)  # weights are not copied without need


def _projected(h: Value, cell: Cell) -> Value:
    return h if cell.projection is None else h @ cell.projection


def _recurrent_weights(cell: Cell) -> Array:
    weights = cell.recurrent_weights.array
    if cell.projection is None:
        return weights
    return (weights.astype(np.float64) @ cell.projection.array.T).astype(FLOAT32)


def _attributes(directions: Sequence[Direction]) -> dict[str, Any]:
    cell = directions[0].cell
    attrs: dict[str, Any] = {"hidden_size": cell.units}
    if directions[-1].backwards:
        attrs["direction"] = "bidirectional" if len(directions) == 2 else "reverse"
    if cell.clip:
        attrs["clip"] = cell.clip
    if cell.resets_after:
        attrs["linear_before_reset"] = 1
    if [activation.name for activation in cell.activations] != DEFAULT_ACTIVATIONS[cell.kind]:
        activations = cell.activations * len(directions)
        attrs["activations"] = [activation.name for activation in activations]
        # These are handed out in order, only to the activations that take them.
        for position, key in enumerate(("activation_alpha", "activation_beta")):
            if numbers := [a.parameters[position] for a in activations if len(a.parameters) > position]:
                attrs[key] = numbers
    return attrs
