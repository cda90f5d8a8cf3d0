"""ONNX sources in ONNX's own text form, judged by onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from rewriter.runtime import Stream
from support import assert_close, weights

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def write(path, text, opset=15, **constants):
    domains = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{domains}]> main {text}")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def cell_weights(kind, directions=1):
    """For 3 inputs and 4 units."""
    rows = 4 * GATES[kind]
    return {"W": weights(directions, rows, 3), "R": weights(directions, rows, 4), "B": weights(directions, 2 * rows)}


def run_source(path, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return dict(zip([info.name for info in session.get_outputs()], session.run(None, feed)))


def assert_same(report, source, **feed):
    results = Stream(report.target)(feed)
    for name, expected in run_source(source, feed).items():
        assert_close(results[name], expected)
