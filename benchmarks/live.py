"""One frame of three dilated convolutions and a GRU: from --stream, built by hand, as a window of 100, and in tract.

It prints the median microseconds of each, as JSON.
"""

from __future__ import annotations

import json
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import tract
from onnx import TensorProto, helper, numpy_helper

import rewriter
from rewriter.runtime import Stream

FEATURES, UNITS, CLASSES, WINDOW = 40, 128, 12, 100
WIDTH, DILATIONS = 3, (1, 2, 4)

Step = Callable[[np.ndarray], np.ndarray]


def source_model() -> keras.Model:
    keras.utils.set_random_seed(0)
    y = x = keras.Input((None, FEATURES), batch_size=1, name="x")
    for dilation in DILATIONS:
        y = keras.layers.Conv1D(UNITS, WIDTH, padding="causal", dilation_rate=dilation, activation="relu")(y)
    y = keras.layers.GRU(UNITS, return_sequences=True)(y)
    model = keras.Model(x, keras.layers.Dense(CLASSES, name="y")(y))
    model.set_weights([w if w.ndim > 1 else np.random.normal(0, 0.1, w.shape) for w in model.get_weights()])
    return model


def write_by_hand(model: keras.Model, path: Path) -> None:
    *convolutions, kernel, recurrent, bias, head, offset = model.get_weights()
    node, axis = helper.make_node, np.array([2])
    constants = {"W": kernel.T[None], "R": recurrent.T[None], "B": bias.reshape(1, -1), "head": head, "offset": offset}
    constants |= {"one": np.array([1]), "end": np.array([1 << 30]), "axis": axis}
    nodes, states = [node("Transpose", ["x"], ["a0"], perm=[0, 2, 1])], {}
    for k, dilation in enumerate(DILATIONS):
        constants |= {f"w{k}": convolutions[2 * k].T, f"b{k}": convolutions[2 * k + 1]}
        states[f"past{k}"] = [1, UNITS if k else FEATURES, (WIDTH - 1) * dilation]
        nodes += [
            node("Concat", [f"past{k}", f"a{k}"], [f"all{k}"], axis=2),
            node("Slice", [f"all{k}", "one", "end", "axis"], [f"next_past{k}"]),
            node("Conv", [f"all{k}", f"w{k}", f"b{k}"], [f"c{k}"], dilations=[dilation]),
            node("Relu", [f"c{k}"], [f"a{k + 1}"]),
        ]
    states["h"] = [1, 1, UNITS]
    nodes += [
        node("Transpose", [f"a{len(DILATIONS)}"], ["X"], perm=[2, 0, 1]),
        node("GRU", ["X", "W", "R", "B", "", "h"], ["", "next_h"], hidden_size=UNITS, linear_before_reset=1),
        node("MatMul", ["next_h", "head"], ["product"]),
        node("Add", ["product", "offset"], ["y"]),
    ]
    inputs = {"x": [1, 1, FEATURES], **states}
    outputs = {"y": [1, 1, CLASSES], **{f"next_{name}": shape for name, shape in states.items()}}
    ends = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in e.items()] for e in (inputs, outputs))
    graph = helper.make_graph(nodes, "by hand", *ends, [numpy_helper.from_array(x, n) for n, x in constants.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8), path)


def one_thread() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def carrying(path: Path) -> Step:
    session = onnxruntime.InferenceSession(path, one_thread())
    state = {info.name: np.zeros(info.shape, np.float32) for info in session.get_inputs()[1:]}
    wanted = ["y", *(f"next_{name}" for name in state)]

    def step(frame: np.ndarray) -> np.ndarray:
        y, *following = session.run(wanted, {"x": frame, **state})
        state.update(zip(state, following))
        return y

    return step


def windowed(path: Path) -> Step:
    session, window = onnxruntime.InferenceSession(path, one_thread()), np.zeros((1, WINDOW, FEATURES), np.float32)
    return lambda frame: session.run(None, {"x": window})[0]


def pulsed(path: Path) -> Step:
    loaded = tract.onnx().load(path)
    loaded.set_input_fact(0, f"1,S,{FEATURES},f32")
    loaded.set_output_fact(0, None)
    model = loaded.into_model()
    model.transform(tract.Pulse(1, symbol="S"))
    state = model.into_runnable().spawn_state()
    return lambda frame: state.run([frame])[0].to_numpy()


def measure(folder: Path) -> dict[str, float]:
    model, source = source_model(), folder / "live.keras"
    model.save(source)
    write_by_hand(model, folder / "hand.onnx")
    rewriter.convert(source, folder / "live.onnx", stream=True, steps=1)
    rewriter.convert(source, folder / "whole.onnx")
    steps = {"ours": carrying(folder / "live.onnx"), "hand": carrying(folder / "hand.onnx")}
    steps["tract"] = pulsed(folder / "whole.onnx")
    stream = Stream(folder / "live.onnx", sess_options=one_thread())
    steps["through Stream"] = lambda frame: stream(frame)["y"]
    frames = np.random.default_rng(0).normal(size=(30, 1, 1, FEATURES)).astype(np.float32)
    for step in steps.values():
        got = np.concatenate([step(frame).copy() for frame in frames], 1)
        np.testing.assert_allclose(got, model(frames.reshape(1, -1, FEATURES)), atol=1e-4)
    steps["window"] = windowed(folder / "whole.onnx")
    rounds = [
        [timeit.timeit(partial(step, frames[0]), number=100) * 1e4 for step in steps.values()] for _ in range(100)
    ]
    return dict(zip(steps, map(statistics.median, zip(*rounds))))


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]))))
