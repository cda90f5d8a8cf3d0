"""Fused recurrent ops, spelled out as ordinary steps and loops so that the same patterns fold them.

Each rule returns the op's results, and after them the next value of each of its state operands.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rewriter._front.tflite.operators import activation_of, biased, times_weights, with_activation
from rewriter._front.tflite.table import operator
from rewriter._ir import build, ops
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import Value
from rewriter._lower.fused_cells import CellStep, lstm_step, normalised, plain_lstm_step, run_over, within
from rewriter._source.graph import Node

STATE_OPERANDS = {
    "LSTM": (18, 19),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
    "RNN": (4,),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (4,),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
    "SVDF": (4,),
}

_NORM_EPSILON = 1e-8
_TANH_IS_ONE = 10  # from here on, in float32


class _Lstm:
    """By gate: input, forget, cell, output. Without an input gate, it is one less the forget gate."""

    def __init__(self, node: Node, w: Sequence[Any], auxiliary: Sequence[Any] = (), norms: Sequence[Any] = ()) -> None:
        """`w` holds the 17 operands that follow the input."""
        self.node = node
        self.kernels = [*map(_joined, w[:4], auxiliary or [None] * 4)]
        self.recurrent = w[4:8]
        self.peepholes: Sequence[Any] = (w[8], w[9], None, w[10])
        self.biases = w[11:15]
        self.projection = w[15:17]  # its weights and its bias
        self.norms = norms or [None] * 4

    def step(self, x: Value, states: Sequence[Value]) -> list[Value]:
        (h, c), attrs = states, self.node.attrs
        clip, is_between_steps = attrs.get("cellClip", 0), self._clip_leaves_h_alone()
        gate, activation = functools.partial(self._gate, x, h), functools.partial(with_activation, self.node)
        step = lstm_step(gate, c, activation, 0 if is_between_steps else clip, is_coupled=self.kernels[0] is None)
        h, kept = step.h, within(step.c, clip) if is_between_steps else step.c
        if self.projection[0] is not None:
            h = within(biased(times_weights(h, self.projection[0]), self.projection[1]), attrs.get("projClip", 0))
        return [h, kept]

    def _clip_leaves_h_alone(self) -> bool:
        """Then the step is an ONNX cell's, and the clip lies between two steps."""
        is_plain = activation_of(self.node) == "TANH" and self.peepholes[3] is None
        return is_plain and self.node.attrs.get("cellClip", 0) >= _TANH_IS_ONE

    def _gate(self, x: Value, h: Value, name: str, c: Value) -> Value:
        k = "ifgo".index(name)
        is_diagonal = self.recurrent[k].rank == 1
        kept = h * self.recurrent[k] if is_diagonal else times_weights(h, self.recurrent[k])
        total = times_weights(x, self.kernels[k]) + kept
        if self.peepholes[k] is not None:
            total = total + c * self.peepholes[k]
        if self.norms[k] is not None:
            total = normalised(total, _NORM_EPSILON) * self.norms[k]
        return biased(total, self.biases[k])


def _joined(own: Any, auxiliary: Value | None) -> Any:
    """An auxiliary input lies beside the other, and so do their weights."""
    return own if auxiliary is None else build.concat([own, auxiliary], len(own.dims) - 1)


def _rnn(node: Node, kernel: Value, recurrent: Value, bias: Value) -> CellStep:
    def step(x: Value, states: Sequence[Value]) -> list[Value]:
        return [with_activation(node, biased(times_weights(x, kernel) + times_weights(states[0], recurrent), bias))]

    return step


def _run(step: CellStep, node: Node, x: Value, states: Sequence[Value], backwards: bool = False) -> list[Value]:
    """The sequence of results, and the final states."""
    is_time_major = node.attrs.get("timeMajor", True)

    def turned(x: Value) -> Value:
        return x if is_time_major else build.transpose(x, (1, 0, 2))

    sequence = turned(build.with_rank(x, 3))
    results, *finals = run_over(step, sequence, [_by_row(state, sequence.dims[1]) for state in states], None, backwards)
    return [turned(results), *map(_shaped_like, finals, states)]


def _by_row(state: Value, batch: Any) -> Value:
    """TFLite asks only for the right number of elements."""
    return state if state.rank == 2 and state.dims[0] == batch else build.reshape(state, (batch, -1))


def _shaped_like(final: Value, state: Value) -> Value:
    return final if final.rank == state.rank and final.dims[0] == state.dims[0] else build.reshape(final, state.dims)


def _once(step: CellStep, x: Value, states: Sequence[Value]) -> list[Value]:
    following = step(build.with_rank(x, 2), [_by_row(state, x.dims[0]) for state in states])
    return [following[0], *map(_shaped_like, following, states)]


def _both_ways(
    node: Node, steps: Sequence[CellStep], x: Value, other: Value | None, has_weights: bool, states: Sequence[Any]
) -> list[Value]:
    """An `other` input with weights of its own goes to both directions. Without, it is the backward one's input."""
    inputs = [_joined(x, other)] * 2 if has_weights else [x, other or x]
    forward, backward = (_run(steps[k], node, inputs[k], states[k], backwards=k == 1) for k in (0, 1))
    results = [forward[0], backward[0]]
    if node.attrs.get("mergeOutputs"):
        results = [build.concat(results, 2)]
    return [*results, *forward[1:], *backward[1:]]


@operator("LSTM")
def _lstm_step(node: Node, x: Value, *w: Any) -> list[Value]:
    if node.attrs.get("kernelType"):
        return _basic_lstm(x, *w)
    cell = _Lstm(node, w[:17], norms=w[19:23])
    return _run(cell.step, node, x, w[17:19]) if x.rank == 3 else _once(cell.step, x, w[17:19])


def _basic_lstm(x: Value, h: Value, weights: Value, bias: Value, c: Value) -> list[Value]:
    """Its states are ordinary operands. The last two results are its scratch space."""
    joined = build.concat([x, h], -1)
    gates = biased(times_weights(joined, weights), bias)
    step = plain_lstm_step(gates, "igfo", c)
    return [step.h, step.c, joined, gates]


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm_sequence(node: Node, x: Value, *w: Any) -> list[Value]:
    return _run(_Lstm(node, w[:17], norms=w[19:23]).step, node, x, w[17:19])


@operator("BIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm_both_ways(node: Node, x: Value, *w: Any) -> list[Value]:
    steps = [_Lstm(node, w[:17], w[39:43]).step, _Lstm(node, w[17:34], w[43:47]).step]
    if node.attrs.get("mergeOutputs") and x.dims[1 if node.attrs.get("timeMajor", True) else 0] != 1:
        raise NoFormError("merges the outputs of several rows, for which TFLite's kernel reads outside its state")
    return _both_ways(node, steps, x, w[38], w[40] is not None, [w[34:36], w[36:38]])


@operator("RNN")
def _rnn_step(node: Node, x: Value, kernel: Value, recurrent: Value, bias: Value, h: Value) -> list[Value]:
    return _once(_rnn(node, kernel, recurrent, bias), x, [h])


@operator("UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn_sequence(node: Node, x: Value, kernel: Value, recurrent: Value, bias: Value, h: Value) -> list[Value]:
    return _run(_rnn(node, kernel, recurrent, bias), node, x, [h])


@operator("BIDIRECTIONAL_SEQUENCE_RNN")
def _rnn_both_ways(node: Node, x: Value, *w: Any) -> list[Value]:
    steps = [_rnn(node, _joined(w[0], w[9]), w[1], w[2]), _rnn(node, _joined(w[4], w[10]), w[5], w[6])]
    other, has_weights, is_time_major = w[8], w[9] is not None, node.attrs.get("timeMajor", True)
    if has_weights and is_time_major and other.dims[-1] != x.dims[-1]:
        raise NoFormError("has a second input of another width, through which TFLite's kernel steps wrongly")
    if not has_weights and not is_time_major:
        other = None  # the kernel never reads it
    return _both_ways(node, steps, x, other, has_weights, [w[3:4], w[7:8]])


@operator("SVDF")
def _svdf(node: Node, x: Value, features: Value, times: Value, bias: Value | None, state: Value) -> list[Value]:
    """Each filter keeps its last projections of the input, and weighs them."""
    (filters, memory), rank, batch = times.array.shape, node.attrs["rank"], x.dims[0]
    kept = build.narrow(build.reshape(state, (batch, filters, memory)), 2, 1, memory)
    history = build.concat([kept, build.expand_dims(times_weights(x, features), 2)], 2)
    weighed = build.reshape(history * times, (batch, filters // rank, rank * memory))
    output = with_activation(node, biased(build.reduce(ops.Sum, weighed, [2]), bias))
    return [output, build.reshape(history, state.dims)]
