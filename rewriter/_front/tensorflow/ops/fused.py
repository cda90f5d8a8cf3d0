"""TensorFlow's block cells, and cuDNN's layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir import build, loop, ops
from rewriter._ir.build import apply
from rewriter._ir.shapes import is_everywhere
from rewriter._ir.sizes import fixed
from rewriter._ir.value import INT32, Value
from rewriter._lower.fused_cells import columns, gru_step, lstm_step, plain_lstm_step, run_over
from rewriter._source.graph import Node


def _dense(parts: Sequence[Value], kernel: Value, bias: Value) -> Value:
    return build.concat([build.with_rank(p, 2) for p in parts], 1) @ kernel + bias


@translates("LSTMBlockCell")
def _lstm_step(node: Node, x: Value, c: Value, h: Value, kernel: Value, *vectors: Value) -> list[Value]:
    *peepholes, bias = vectors
    version_2 = node.op == "BlockLSTMV2"
    gates = dict(zip("ifgo" if version_2 else "igfo", columns(_dense([x, h], kernel, bias), 4)))
    gates["f"] = gates["f"] + node.attrs.get("forget_bias", 0 if version_2 else 1)

    def gate(name: str, seen: Value) -> Value:
        if name == "g" or not node.attrs.get("use_peephole"):
            return gates[name]
        return gates[name] + seen * peepholes["ifo".index(name)]

    return list(lstm_step(gate, c, clip=node.attrs.get("cell_clip", 0 if version_2 else 3)))


@translates("GRUBlockCell")
def _gru_step(node: Node, x: Value, h: Value, *weights: Value) -> list[Value]:
    gate_kernel, kernel, gate_bias, bias = weights
    reset, update = columns(_dense([x, h], gate_kernel, gate_bias), 2)
    return gru_step(reset, update, lambda r: _dense([x, r * h], kernel, bias), h)


@translates("BlockLSTM", "BlockLSTMV2")
def _lstm_sequence(node: Node, limit: Value, x: Value, c: Value, h: Value, *weights: Value) -> list[Value]:
    x = build.with_rank(x, 3)

    def step(time: Value, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = _lstm_step(node, build.gather(x, time), states[0], states[1], *weights)
        return [results[1], results[6]], results

    length = build.size_value(x.graph, x.dims[0])
    results = loop.scan(step, length, [c, h])[2:]
    limit = build.cast(limit, INT32)
    if limit is length:
        return results
    is_run = build.reshape(apply(ops.Less, build.arange(x.graph, x.dims[0]), limit), (x.dims[0], 1, 1))
    return [apply(ops.Where, is_run, rows, 0) for rows in results]


_CUDNN_GATES = {b"lstm": 4, b"gru": 3, b"rnn_tanh": 1, b"rnn_relu": 1}


@translates("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def _cudnn(node: Node, x: Value, h: Value, c: Value, packed: Value, lengths: Value | None = None) -> list[Value]:
    """The parameters are every layer's and direction's two matrices, then their two biases in the same order."""
    attrs, mode = node.attrs, node.attrs.get("rnn_mode", b"lstm")
    is_time_major = attrs.get("time_major", True)

    def time_first(value: Value) -> Value:
        value = build.with_rank(value, 3)
        return value if is_time_major else build.transpose(value, (1, 0, 2))

    def cells_first(state: Value) -> Value:
        """Without time_major the op swaps a state's first two sizes, but does not move its elements."""
        first, second, last = build.with_rank(state, 3).dims
        return build.with_rank(state, 3) if is_time_major else build.reshape(state, (second, first, last))

    x, states = time_first(x), [cells_first(state) for state in ([h, c] if mode == b"lstm" else [h])]
    if lengths and is_everywhere(lengths, x.dims[0]):
        lengths = None  # Keras passes full lengths where it has no mask
    directions = 2 if attrs.get("direction") == b"bidirectional" else 1
    cells, units, width = fixed(states[0].size(0)), fixed(states[0].size(2)), fixed(x.size(2))
    if cells is None or units is None or width is None:
        raise ValueError("the sizes of its input and state are unknown")
    input_mode = attrs.get("input_mode", b"linear_input")
    if input_mode == b"skip_input" or (input_mode == b"auto_select" and width == units) or attrs.get("num_proj"):
        raise ValueError("only linear input without a projection is supported")
    if attrs.get("dropout") and attrs.get("is_training", True) and cells > directions:
        raise ValueError("it was saved in training mode, with dropout between its layers")
    rows = _CUDNN_GATES[mode] * units
    widths = [width if k < directions else directions * units for k in range(cells)]
    shapes = [(rows, n) for w in widths for n in (w, units)] + [(rows, 1)] * (2 * cells)
    if packed.shape != (sum(a * b for a, b in shapes),):
        raise ValueError("the number of its parameters does not fit its sizes")
    pieces, offset = [], 0
    for a, b in shapes:
        pieces.append(build.transpose(build.reshape(build.narrow(packed, 0, offset, offset + a * b), (a, b)), (1, 0)))
        offset += a * b
    finals = []
    for first in range(0, cells, directions):
        outputs = []
        for k in range(first, first + directions):
            weights = pieces[2 * k : 2 * k + 2] + pieces[2 * (cells + k) : 2 * (cells + k) + 2]
            initial = [build.take(state, 0, k) for state in states]
            step = functools.partial(_cudnn_step, mode, weights)
            y, *final = run_over(step, x, initial, lengths and build.with_rank(lengths, 1), backwards=k > first)
            outputs.append(y)
            finals.append(final)
        x = build.concat(outputs, 2)
    stacked = [cells_first(build.stack(parts)) for parts in zip(*finals)]
    if mode != b"lstm":
        stacked.append(x.graph.const(0, x.dtype))  # in the place of c
    return [time_first(x), *stacked]


def _cudnn_step(mode: bytes, weights: Sequence[Value], x: Value, states: Sequence[Value]) -> list[Value]:
    from_input, from_state = _dense([x], weights[0], weights[2]), _dense(states[:1], weights[1], weights[3])
    both = from_input + from_state
    if mode == b"lstm":
        step = plain_lstm_step(both, "ifgo", states[1])
        return [step.h, step.c]
    if mode == b"gru":
        reset, update, _ = columns(both, 3)
        own, recurrent = columns(from_input, 3)[2], columns(from_state, 3)[2]
        return gru_step(reset, update, lambda r: own + r * recurrent, states[0])[-1:]
    return [apply(ops.Tanh if mode == b"rnn_tanh" else ops.Relu, both)]
