"""The benchmark's models, and the hand-built ONNX model that each is compared with."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FEATURES, CLASSES = 40, 10


def parameters(units: int, layers: int) -> list[np.ndarray]:
    """A kernel and a bias for each layer, and then for the head."""
    random = np.random.default_rng(0)
    shapes = [shape for k in range(layers) for shape in (((units if k else FEATURES) + units, 4 * units), (4 * units,))]
    shapes += [(units, CLASSES), (CLASSES,)]
    return [random.normal(0, units**-0.5, shape).astype(np.float32) for shape in shapes]


def write_frozen(path: Path, steps: int, units: int = 128, layers: int = 1, stateful: bool = False) -> None:
    """The ops that static_rnn writes for BasicLSTMCell, under a dense head."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [1 if stateful else None, steps, FEATURES], "x")
        *cells, head, offset = (tf.identity(tf.constant(array)) for array in parameters(units, layers))
        sequence, writes = tf.unstack(x, axis=1), []
        for kernel, bias in zip(cells[::2], cells[1::2]):
            slots = [tf.compat.v1.Variable(tf.zeros([1, units])) for _ in "hc"] if stateful else []
            h, c = [slot.read_value() for slot in slots] or [tf.zeros([tf.shape(x)[0], units]) for _ in "hc"]
            outputs = []
            for step in sequence:
                i, g, f, o = tf.split(tf.nn.bias_add(tf.concat([step, h], 1) @ kernel, bias), 4, 1)
                c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(g)
                h = tf.tanh(c) * tf.sigmoid(o)
                outputs.append(h)
            sequence = outputs
            writes += [slot.assign(new, read_value=False) for slot, new in zip(slots, (h, c))]
        with tf.control_dependencies(writes):
            tf.nn.softmax(tf.nn.bias_add(sequence[-1] @ head, offset), name="scores")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def write_hand_built(path: Path, steps: int, units: int = 128, stateful: bool = False) -> None:
    """One LSTM node, with the same inputs and outputs as the converted model."""
    kernel, bias, head, offset = parameters(units, 1)
    bias[2 * units : 3 * units] += 1
    order = np.arange(4 * units).reshape(4, units)[[0, 3, 2, 1]].ravel()
    constants = {
        "W": kernel[:FEATURES, order].T[None],
        "R": kernel[FEATURES:, order].T[None],
        "B": np.concatenate([bias[order], np.zeros_like(bias)])[None],
        "head": head,
        "offset": offset,
        "first": np.array([0]),
    }
    node, names = helper.make_node, ["lstm1_h", "lstm1_c"] * stateful
    nodes = [
        node("Transpose", ["x:0"], ["X"], perm=[1, 0, 2]),
        *(node("Unsqueeze", [name, "first"], [f"{name}3"]) for name in names),
        node(
            "LSTM", ["X", "W", "R", "B", "", *(f"{n}3" for n in names)], ["", "h", *["c"] * stateful], hidden_size=units
        ),
        node("Squeeze", ["h", "first"], ["next_lstm1_h"]),
        *[node("Squeeze", ["c", "first"], ["next_lstm1_c"])] * stateful,
        node("Gemm", ["next_lstm1_h", "head", "offset"], ["logits"]),
        node("Softmax", ["logits"], ["scores:0"]),
    ]

    def info(name: str, *shape: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1 if stateful else "batch", *shape])

    inputs = [info("x:0", steps, FEATURES), *(info(name, units) for name in names)]
    outputs = [info("scores:0", CLASSES), *(info(f"next_{name}", units) for name in names)]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "hand-built", inputs, outputs, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8), path)


def write_large(path: Path, kind: str) -> None:
    """200 MB of weights: in an embedding before a small LSTM, or in one LSTM."""
    import tensorflow as tf

    random, units = np.random.default_rng(0), 16 if kind == "embedding" else 2500
    with tf.Graph().as_default() as graph:
        if kind == "embedding":
            table = tf.constant(random.standard_normal((200_000, 250), np.float32))
            x = tf.gather(table, tf.compat.v1.placeholder(tf.int32, [None, 4], "x"))
        else:
            x = tf.compat.v1.placeholder(tf.float32, [None, 4, units], "x")
        shape = (x.shape[2] + units, 4 * units)
        kernel = tf.constant(random.standard_normal(shape, np.float32) * np.float32(shape[0] ** -0.5))
        h = c = tf.zeros([tf.shape(x)[0], units])
        for step in tf.unstack(x, axis=1):
            i, g, f, o = tf.split(tf.concat([step, h], 1) @ kernel, 4, 1)
            c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(g)
            h = tf.tanh(c) * tf.sigmoid(o)
        tf.identity(h, "scores")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def write_upsampling(path: Path, steps: int) -> None:
    """The ops of Keras 2's UpSampling1D: a Split into every step, and a Concat of each one twice."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        parts = tf.split(tf.compat.v1.placeholder(tf.float32, [None, steps, FEATURES], "x"), steps, 1)
        tf.concat([part for part in parts for _ in range(2)], 1, name="scores")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def write_layer_norm(path: Path, steps: int, units: int) -> None:
    """The ops that static_rnn writes for LayerNormBasicLSTMCell, which no ONNX cell can express."""
    import tensorflow as tf

    def normalised(x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), shift, scale, 1e-12)

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, steps, FEATURES], "x")
        kernel, _, head, offset = map(tf.constant, parameters(units, 1))
        noise = np.random.default_rng(1).normal(0, 0.05, (5, 2, units)).astype(np.float32)
        norms = [(tf.constant(0.3 + scale), tf.constant(shift)) for scale, shift in noise]  # at 1 it is chaotic
        h = c = tf.zeros([tf.shape(x)[0], units])
        for step in tf.unstack(x, axis=1):
            gates = tf.split(tf.concat([step, h], 1) @ kernel, 4, 1)
            i, g, f, o = (normalised(gate, *norm) for gate, norm in zip(gates, norms))
            c = normalised(c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(g), *norms[4])
            h = tf.tanh(c) * tf.sigmoid(o)
        tf.nn.softmax(tf.nn.bias_add(h @ head, offset), name="scores")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def write_fourier(path: Path, length: int, as_matrix: bool) -> None:
    """The real and the imaginary part of a real signal's spectrum, side by side."""
    node = helper.make_node
    if as_matrix:
        basis = np.fft.rfft(np.eye(length))
        constants = {"basis": np.stack([basis.real, basis.imag], -1).reshape(length, -1).astype(np.float32)}
        nodes = [node("MatMul", ["x:0", "basis"], ["scores:0"])]
    else:
        constants = {"last": np.array([-1])}
        nodes = [
            node("Unsqueeze", ["x:0", "last"], ["signal"]),
            node("DFT", ["signal"], ["spectrum"], axis=1, onesided=1),
            node("Flatten", ["spectrum"], ["scores:0"]),
        ]
    ends = (("x:0", ["batch", length]), ("scores:0", None))
    signal, spectrum = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ends)
    arrays = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "fourier", [signal], [spectrum], arrays)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def write_keras(path: Path, generation: int, unroll: bool) -> None:
    """An LSTM(128) of 500 steps under a dense head."""
    keras = importlib.import_module("keras" if generation == 3 else "tf_keras")
    layers = [keras.Input((500, FEATURES)), keras.layers.LSTM(128, unroll=unroll), keras.layers.Dense(CLASSES)]
    saved = path.with_suffix(".keras" if generation == 3 else ".h5")
    keras.Sequential(layers).save(str(saved))
    saved.rename(path)


def write_keras_onnx(path: Path, layer: str, unroll: bool) -> None:
    """64 units over 100 steps under a dense head, as Keras 3 exports them."""
    keras = importlib.import_module("keras")
    cell = getattr(keras.layers, layer)(64, unroll=unroll)
    model = keras.Sequential([keras.Input((100, FEATURES)), cell, keras.layers.Dense(CLASSES)])
    model(np.zeros((1, 100, FEATURES), np.float32))
    model.export(
        str(path), format="onnx", input_signature=[keras.InputSpec(shape=(None, 100, FEATURES), dtype="float32")]
    )


def write_counter(path: Path, writes: int, form: str) -> None:
    """So many writes to state, each followed by a read. The forms differ in what orders them."""
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        y = x = v1.placeholder(tf.float32, [4], "x")
        total, flag = v1.Variable(tf.zeros([4])), v1.placeholder(tf.bool, [], "flag")
        last = []
        for _ in range(writes):
            if form == "to many variables":
                total = v1.Variable(tf.zeros([4]))
            with tf.control_dependencies([y] if form != "standing apart" else last):
                add = functools.partial(total.assign_add, tf.tanh(x if form == "standing apart" else y))
                last = [v1.cond(flag, add, total.read_value) if form == "under conditions" else add()]
            y = tf.identity(last[0]) if form != "standing apart" else y
        tf.add(y, total.read_value() if form == "standing apart" else x, name="scores")
    path.write_bytes(graph.as_graph_def().SerializeToString())
