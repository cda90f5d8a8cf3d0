"""The targets' runtimes, behind the same calls as onnxruntime. They run in a worker, since they may crash."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from rewriter._verify.candidate import tensor_info
from rewriter._verify.draws import Feed


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def import_nothing() -> None:
    """A worker of their own, which has never held onnxruntime."""


_Infer: TypeAlias = Callable[[Feed], Sequence[Any]]  # the inputs and the outputs are in the model's order


def _openvino(openvino: Any, path: str, inputs: list[str], outputs: list[str]) -> _Infer:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "SNIPPETS_MODE": "DISABLE"}  # docs/targets.md says why
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda feed: model(feed).to_tuple()


def _opencv(cv2: Any, path: str, inputs: list[str], outputs: list[str]) -> _Infer:
    net = cv2.dnn.readNetFromONNX(path)

    def run(feed: Feed) -> Sequence[Any]:
        for name, x in feed.items():
            net.setInput(cv2.Mat(x, wrap_channels=False) if x.ndim > 2 else x, name)
        return net.forward(outputs)

    return run


def _tract(tract: Any, path: str, inputs: list[str], outputs: list[str]) -> _Infer:
    model = tract.onnx().load(path).into_model().into_runnable()
    return lambda feed: [y.to_numpy().copy() for y in model.run([np.require(x, None, "C") for x in feed.values()])]


def _mnn(mnn: Any, path: str, inputs: list[str], outputs: list[str]) -> _Infer:
    """Its converter is called directly, since the command around it sends logs."""
    own, expr = f"{path}.mnn", mnn.expr
    importlib.import_module("_tools").mnnconvert(["", "-f", "ONNX", "--modelFile", path, "--MNNModel", own])
    if not Path(own).is_file():
        raise ValueError("its converter refuses it")
    manager = mnn.nn.create_runtime_manager(({"precision": "high", "backend": 0, "numThread": 1},))
    module = mnn.nn.load_module_from_file(own, inputs, outputs, runtime_manager=manager)

    def run(feed: Feed) -> Sequence[Any]:
        given = []
        for x in feed.values():  # it has only these two types
            dtype, kind = (np.float32, expr.float) if x.dtype.kind == "f" else (np.int32, expr.int)
            given.append(expr.const(np.require(x, dtype, "C").reshape(-1), list(x.shape), expr.NCHW, kind))
        results = [expr.convert(each, expr.NCHW) for each in module.forward(given)]
        if len(results) < len(outputs):
            raise ValueError("it gives no results")
        return [np.array(each.read()).reshape(each.shape) for each in results]

    return run


# By package: the runtime's name, and what loads a file in it.
_RUNTIMES = {
    "openvino": ("OpenVINO", _openvino),
    "cv2": ("OpenCV", _opencv),
    "tract": ("tract", _tract),
    "MNN": ("MNN", _mnn),
}


class OtherSession:
    """Of one model."""

    def __init__(self, package: str) -> None:
        self._package = package
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # it then sends nothing

    def name(self) -> str:
        is_opencv = self._package == "cv2"  # whose distributions have many names
        version = importlib.import_module("cv2").__version__ if is_opencv else importlib.metadata.version(self._package)
        return f"{_RUNTIMES[self._package][0]} {version}"

    def load(self, key: int, path: str, edited: bytes, more: bytes) -> None:
        graph = onnx.load(path, load_external_data=False).graph
        optional = {tensor.name for tensor in graph.initializer}
        self._inputs = [info.name for info in graph.input if info.name not in optional]
        self._outputs = {info.name: tensor_info(info) for info in graph.output}
        load = _RUNTIMES[self._package][1]
        self._run = load(importlib.import_module(self._package), path, self._inputs, list(self._outputs))

    def run(self, key: int, names: list[str], feed: Feed, faulty: None) -> list[Any]:
        """Some narrow the types of their results, or give a scalar an axis."""
        results = dict(zip(self._outputs, self._run({name: feed[name] for name in self._inputs})))
        arrays = [np.asarray(results[name]).astype(self._outputs[name].dtype) for name in names]
        return [x.reshape(()) if self._outputs[name].shape == () else x for name, x in zip(names, arrays)]
