"""The ONNX model under test."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from rewriter import _metadata
from rewriter._emit.subgraphs import all_nodes, reads
from rewriter._errors import ConversionError, LoadError, MismatchError, first_line
from rewriter._ir.value import Array
from rewriter._report import TensorInfo


def described(info: onnx.ValueInfoProto) -> TensorInfo:
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return TensorInfo(info.name, dtype, shape if tensor.HasField("shape") else None)


class Candidate:
    def __init__(self, data: bytes, name: str) -> None:
        try:
            model = onnx.load_from_string(data)
        except (DecodeError, UnicodeDecodeError):
            model = onnx.ModelProto()
        if not model.graph.output:
            raise LoadError(f"'{name}' is not an ONNX model.", "Give the TensorFlow model first, then the ONNX file.")
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.pairs, self.origin = _metadata.read_pairs(metadata), _metadata.read_origin(metadata)
        self.state_names = {name for pair in self.pairs for name in (pair.input, pair.output)}
        weights = {tensor.name for tensor in model.graph.initializer}
        self.inputs = {info.name: described(info) for info in model.graph.input if info.name not in weights}
        self.outputs = {info.name: described(info) for info in model.graph.output}
        if not all(pair.input in self.inputs and pair.output in self.outputs for pair in self.pairs):
            raise LoadError(f"The state pairs of '{name}' do not fit its inputs and outputs.", "Convert it again.")
        self.ops = [node.op_type for node in all_nodes(model.graph.node)]
        self.random: set[str] = set()  # the tensors that depend on a random draw
        for node in model.graph.node:
            draws = any(n.op_type.startswith(("Random", "Multinomial", "Bernoulli")) for n in all_nodes([node]))
            if draws or not self.random.isdisjoint(reads(node)):
                self.random.update(node.output)
        self._data = data
        self._session: onnxruntime.InferenceSession | None = None

    def load(self) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1  # idle threads spin, and TensorFlow needs the cores
        try:
            self._session = onnxruntime.InferenceSession(self._data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base
            raise ConversionError(
                f"onnxruntime cannot load the model: {first_line(error)}.", "Try another --opset, or --no-verify."
            ) from error

    def start(self, batch: int) -> dict[str, Array]:
        infos = [self.inputs[pair.input] for pair in self.pairs]
        return {pair.input: pair.start(info.dtype, info.shape or (), batch) for pair, info in zip(self.pairs, infos)}

    def call(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        assert self._session is not None
        try:
            results = self._session.run(None, {name: np.asarray(feed[name]) for name in self.inputs})
        except Exception as error:
            raise MismatchError(
                f"onnxruntime fails on inputs that TensorFlow accepts: {first_line(error)}.",
                "Give fixed shapes with --inputs, or try --no-fold.",
            ) from error
        return dict(zip(self.outputs, results))

    def next_state(self, results: Mapping[str, Array]) -> dict[str, Array]:
        return {pair.input: results[pair.output] for pair in self.pairs}
