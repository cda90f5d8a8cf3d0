"""The ONNX model under test."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from rewriter._base import files, metadata
from rewriter._base.errors import ConversionError, LoadError, first_line
from rewriter._base.external_data import weight_files, weights_beside
from rewriter._base.onnx_terms import all_nodes
from rewriter._base.report import TensorInfo
from rewriter._base.timing import read_timing
from rewriter._base.workers.worker import WorkerError
from rewriter._ir import walk
from rewriter._ir.value import Array
from rewriter._verify.in_pieces import in_pieces
from rewriter._verify.runner import Runner
from rewriter._verify.structure import reads, weighted_nodes

_keys = itertools.count()
_WITH_OPTIONAL_INPUTS = 4  # the first IR version in which weights can be fed


def tensor_info(info: onnx.ValueInfoProto) -> TensorInfo:
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return TensorInfo(info.name, dtype, shape if tensor.HasField("shape") else None)


def _axes_named_time(infos: Iterable[TensorInfo]) -> dict[str, int]:
    """A file of release 0.2 tells its time axes in no other way."""
    return {info.name: k for info in infos for k, size in enumerate(info.shape or ()) if str(size).startswith("time")}


def _stored(tensor: onnx.TensorProto) -> TensorInfo:
    return TensorInfo(tensor.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name, tuple(tensor.dims))


class Ranking(NamedTuple):
    """An op that picks by order, which a rounding error can change where two scores nearly tie."""

    scores: str
    axis: int
    largest: bool
    result: str
    decides: Collection[str]  # the tensors that depend on it


class Candidate:
    def __init__(self, path: Path, model: onnx.ModelProto | None = None) -> None:
        """`model` is what the file holds, if that is known. Its large weights may be left out."""
        model = model or read_model(path)
        graph = model.graph
        if not graph.output:
            raise LoadError(f"'{path}' is not an ONNX model.", "Give the source model first, then the ONNX file.")
        stored = {entry.key: entry.value for entry in model.metadata_props}
        self.pairs, self.origin = metadata.read_pairs(stored), metadata.read_origin(stored)
        self.stored_timing = read_timing(stored)
        self.timing = None if self.origin and self.origin.streamed_already else self.stored_timing  # for the check
        self.state_names = {name for pair in self.pairs for name in (pair.input, pair.output)}
        weights = {tensor.name: tensor for tensor in graph.initializer}
        ours = self.origin.tensors if self.origin else ()
        self.inputs = {x.name: tensor_info(x) for x in graph.input if x.name not in weights or x.name in ours}
        self.defaults = {name: onnx.numpy_helper.to_array(weights[name]) for name in self.inputs if name in weights}
        self.outputs = {info.name: tensor_info(info) for info in graph.output}
        self.declared = self.inputs | self.outputs  # those two have our names for the axes
        if self.origin:
            for infos in (self.inputs, self.outputs):
                infos.update({name: metadata.with_names(info, self.origin.axes) for name, info in infos.items()})
        if self.origin and self.origin.streams and not self.origin.time_axes:
            time_axes = _axes_named_time([*self.inputs.values(), *self.outputs.values()])
            self.origin = replace(self.origin, time_axes=time_axes)
        if not all(pair.input in self.inputs and pair.output in self.outputs for pair in self.pairs):
            raise LoadError(f"The state pairs of '{path}' do not fit its inputs and outputs.", "Convert it again.")
        self.stored = {name: _stored(tensor) for name, tensor in weights.items() if name not in self.inputs}
        self.nodes = list(graph.node)
        self.layers = weighted_nodes(self.nodes, self.stored) if model.ir_version >= _WITH_OPTIONAL_INPUTS else []
        self.edited = b""  # what runs in the place of the file
        self.ops = [node.op_type for node in all_nodes(graph.node)]
        self._followers: dict[str, list[str]] = defaultdict(list)
        for node in graph.node:
            for name in reads(node):
                self._followers[name] += node.output
        for pair in self.pairs:
            self._followers[pair.output].append(pair.input)
        self.tensors = {name for node in graph.node for name in node.output}
        draws = ("Random", "Multinomial", "Bernoulli")
        drawing = (node for node in graph.node if any(n.op_type.startswith(draws) for n in all_nodes([node])))
        self.random = self._downstream({name for node in drawing for name in node.output})
        self.rankings = [self._ranking(node) for node in graph.node if node.op_type in ("ArgMax", "ArgMin", "TopK")]
        self.path, self.weight_files = path, weight_files(model)

    def _downstream(self, names: set[str]) -> set[str]:
        """The tensors that depend on these, in this call or through a state."""
        return walk.reach(names, self._followers.__getitem__)

    def _ranking(self, node: onnx.NodeProto) -> Ranking:
        attrs = {attribute.name: attribute.i for attribute in node.attribute}
        axis = attrs.get("axis", -1 if node.op_type == "TopK" else 0)
        largest = node.op_type != "ArgMin" and bool(attrs.get("largest", 1))
        return Ranking(node.input[0], axis, largest, node.output[-1], self._downstream({node.output[-1]}))

    def whole_input(self, name: str) -> TensorInfo:
        """With room for a whole signal, although --steps may have fixed the size of a chunk."""
        info = self.inputs[name]
        if not self.timing or not self.timing.is_static or name not in self.timing.inputs:
            return info
        return metadata.with_size(info, self.timing.inputs[name].axis, "time")

    def rows(self, feed: Mapping[str, Array]) -> int:
        """The batch size."""
        sizes = [(size, n) for name in feed for size, n in zip(self.whole_input(name).shape or (), feed[name].shape)]
        return next((n for size, n in sizes if size == "batch"), next((n for size, n in sizes if size != n), 1))

    @functools.cached_property
    def has_nan_weights(self) -> bool:
        """As after a training that diverged."""
        stored = (onnx.numpy_helper.to_array(each) for each in onnx.load(self.path).graph.initializer)
        return any(x.dtype.kind == "f" and x.ndim > 1 and np.isnan(x).any() for x in stored)

    def start(self, batch: int) -> dict[str, Array]:
        infos = [self.inputs[pair.input] for pair in self.pairs]
        return {pair.input: pair.start(info.dtype, info.shape or (), batch) for pair, info in zip(self.pairs, infos)}

    def next_state(self, results: Mapping[str, Array]) -> dict[str, Array]:
        return {pair.input: results[pair.output] for pair in self.pairs}


class Session:
    """The model in onnxruntime. With `inner` tensors it is a copy that yields those, and is optimised less.

    Those of its layers' weights that are among them can also be given a fault.
    """

    def __init__(self, runner: Runner, model: Candidate, inner: Sequence[str] = (), is_ragged: bool = True) -> None:
        self._runner, self._key, self._model = runner, next(_keys), model
        self._is_ragged = is_ragged and not inner
        more = onnx.GraphProto()
        for name in dict.fromkeys(inner):
            if name not in model.outputs:
                more.output.add(name=name)
        for name in sorted({name for layer in model.layers for name in layer.weights}.intersection(inner)):
            dtype = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(model.stored[name].dtype))
            more.input.append(onnx.helper.make_tensor_value_info(name, dtype, model.stored[name].shape))
        added = onnx.ModelProto(graph=more).SerializeToString() if more.output else b""
        try:
            runner.load(self._key, model.path, model.weight_files, model.edited, added)
        except WorkerError as error:
            raise ConversionError(
                f"{runner.runtime} cannot load the model: {first_line(error)}.",
                "Another runtime may: --no-verify writes the file unchecked.",
            ) from error

    def call(self, feed: Mapping[str, Array], names: Iterable[str] = (), faulty: str | None = None) -> dict[str, Array]:
        """Without `names`, it gives the outputs."""
        wanted = list(dict.fromkeys(names)) or list(self._model.outputs)
        given = {name: np.asarray(feed[name]) for name in self._model.inputs if name in feed}
        if not self._model.timing:
            return self._run(wanted, faulty, given)
        run = functools.partial(self._run, list(dict.fromkeys([*wanted, *self._model.outputs])), faulty)
        results = in_pieces(self._model.timing, self._model.pairs, run, given, self._is_ragged)
        return {name: results[name] for name in wanted}

    def _run(self, names: list[str], faulty: str | None, feed: dict[str, Array]) -> dict[str, Array]:
        return dict(zip(names, self._runner.sessions.run(self._key, names, feed, faulty)))


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_from_string(b"" if path.is_dir() else files.read_bytes(path))
    except (DecodeError, UnicodeDecodeError):
        return onnx.ModelProto()
    weights_beside(path, model, may_link_out=True)
    return model
