"""The targets' runtimes, behind the same calls as onnxruntime. They run in a worker, since they may crash."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rewriter._verify.candidate import described
from rewriter._verify.draws import Feed


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def import_nothing() -> None:
    """A worker of their own, which has never held onnxruntime."""


class _Sessions:
    """Of one model."""

    def name(self) -> str:
        raise NotImplementedError

    def _run(self, feed: Feed) -> Feed:
        raise NotImplementedError

    def _load(self, path: str) -> None:
        raise NotImplementedError

    def load(self, key: int, path: str, edited: bytes, more: bytes) -> None:
        graph = onnx.load(path, load_external_data=False).graph
        optional = {tensor.name for tensor in graph.initializer}
        self._inputs = [info.name for info in graph.input if info.name not in optional]
        self._outputs = {info.name: described(info) for info in graph.output}
        self._load(path)

    def run(self, key: int, names: list[str], feed: Feed, faulty: None) -> list[Any]:
        """Some narrow the types of their results, or give a scalar an axis."""
        results = self._run({name: feed[name] for name in self._inputs})
        arrays = [np.asarray(results[name]).astype(self._outputs[name].dtype) for name in names]
        return [x.reshape(()) if self._outputs[name].shape == () else x for name, x in zip(names, arrays)]


class _OpenVino(_Sessions):
    def name(self) -> str:
        return f"OpenVINO {importlib.metadata.version('openvino')}"

    def _load(self, path: str) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # it then sends nothing
        settings = {"INFERENCE_PRECISION_HINT": "f32", "SNIPPETS_MODE": "DISABLE"}  # docs/targets.md says why
        self._model = importlib.import_module("openvino").Core().compile_model(path, "CPU", settings)

    def _run(self, feed: Feed) -> Feed:
        results = self._model(feed)
        return {name: results[place] for place, name in enumerate(self._outputs)}


class _OpenCv(_Sessions):
    def name(self) -> str:
        return f"OpenCV {importlib.import_module('cv2').__version__}"

    def _load(self, path: str) -> None:
        self._net = importlib.import_module("cv2").dnn.readNetFromONNX(path)

    def _run(self, feed: Feed) -> Feed:
        for name, x in feed.items():
            self._net.setInput(importlib.import_module("cv2").Mat(x, wrap_channels=False) if x.ndim > 2 else x, name)
        return dict(zip(self._outputs, self._net.forward(list(self._outputs))))


class _Tract(_Sessions):
    def name(self) -> str:
        return f"tract {importlib.import_module('tract').version()}"

    def _load(self, path: str) -> None:
        self._model = importlib.import_module("tract").onnx().load(path).into_model().into_runnable()

    def _run(self, feed: Feed) -> Feed:
        results = self._model.run([np.require(x, requirements="C") for x in feed.values()])
        return {name: result.to_numpy().copy() for name, result in zip(self._outputs, results)}


class _Mnn(_Sessions):
    def name(self) -> str:
        return f"MNN {importlib.metadata.version('MNN')}"

    def _load(self, path: str) -> None:
        """Its converter is called directly, since the command around it sends logs."""
        own, self._mnn = f"{path}.mnn", importlib.import_module("MNN")
        importlib.import_module("_tools").mnnconvert(["", "-f", "ONNX", "--modelFile", path, "--MNNModel", own])
        if not Path(own).is_file():
            raise ValueError("its converter refuses it")
        manager = self._mnn.nn.create_runtime_manager(({"precision": "high", "backend": 0, "numThread": 1},))
        self._module = self._mnn.nn.load_module_from_file(
            own, self._inputs, list(self._outputs), runtime_manager=manager
        )

    def _run(self, feed: Feed) -> Feed:
        expr = self._mnn.expr
        given = []
        for x in feed.values():  # it has only these two types
            dtype, kind = (np.float32, expr.float) if x.dtype.kind == "f" else (np.int32, expr.int)
            given.append(expr.const(np.require(x, dtype, "C").reshape(-1), list(x.shape), expr.NCHW, kind))
        results = [expr.convert(each, expr.NCHW) for each in self._module.forward(given)]
        if len(results) < len(self._outputs):
            raise ValueError("it gives no results")
        return {
            name: np.array(each.read()).reshape(each.shape) for name, each in zip(self._outputs, results, strict=True)
        }


SESSIONS: dict[str, type[_Sessions]] = {"openvino": _OpenVino, "cv2": _OpenCv, "tract": _Tract, "MNN": _Mnn}
