"""A Triton model folder, in which the server itself keeps the state of each sequence."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import text_encoding
from onnx import helper

from rewriter._base import metadata
from rewriter._base.delivery import Delivery
from rewriter._base.external_data import data_files
from rewriter._base.names import unused
from rewriter._base.onnx_terms import all_nodes
from rewriter._base.report import TensorInfo
from rewriter._verify.candidate import Candidate, tensor_info

MAX_BATCH_SIZE = 32
MAX_SEQUENCES = 64  # for each instance. The `direct` strategy would fill idle slots with uninitialised memory
IDLE_MINUTES = 10  # Triton's own default forgets a sequence after one second
_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "object": "STRING"}


def write_model_folder(drafts: Delivery, folder: Path, model: Candidate) -> None:
    served = _Served(onnx.load(model.path, format="protobuf", load_external_data=False), model)
    contents: dict[Path, bytes | Path] = {Path("1", path.name): path for path in data_files(model.path)}
    changed = served.differs and served.proto.SerializeToString(deterministic=True)
    contents[Path("1", "model.onnx")] = changed or model.path
    for number, (pair, start) in enumerate(zip(model.pairs, model.start(1).values())):
        if pair.initial is not None:
            contents[Path("initial_state", f"state{number}")] = start.astype(start.dtype.newbyteorder("<")).tobytes()
    contents[Path("config.pbtxt")] = "".join(f"{line}\n" for line in served.config()).encode()
    for path, data in reversed(contents.items()):
        drafts.write(folder / path, data)
    drafts.remove_afterwards(data_files(folder / "1" / model.path.name))


class _Served:
    """A copy of the model, changed where Triton would refuse it or misread it."""

    def __init__(self, proto: onnx.ModelProto, model: Candidate) -> None:
        self.proto, self._model, self._pairs = proto, model, list(model.pairs)
        graph, len_before = proto.graph, len(proto.graph.node)
        self._names = {*model.inputs, *(name for node in graph.node for name in node.output)}
        if not _sort_alike(self._pairs):
            self._add_outputs_that_sort_alike()
        for info in graph.input:
            if info.name not in model.defaults and tensor_info(info).shape == ():
                self._widen_input(info)
        for info in graph.output:
            if tensor_info(info).shape == ():
                self._widen_output(info)
        self.differs = len(graph.node) > len_before
        self._infos = {info.name: tensor_info(info) for info in (*graph.input, *graph.output)}

    def _add_outputs_that_sort_alike(self) -> None:
        """Triton sorts the states' input names and output names, and pairs them by position."""
        prefix = "next_"
        while any(prefix + pair.input in self._names for pair in self._pairs):
            prefix += "_"
        types = {info.name: info.type for info in self.proto.graph.output}
        for pair in self._pairs:
            self.proto.graph.node.append(helper.make_node("Identity", [pair.output], [prefix + pair.input]))
            self.proto.graph.output.append(helper.make_value_info(prefix + pair.input, types[pair.output]))
        self._pairs = [replace(pair, output=prefix + pair.input) for pair in self._pairs]
        for entry in self.proto.metadata_props:
            if entry.key == metadata.STATE_KEY:
                entry.value = metadata.encode_pairs(self._pairs)

    def _widen_input(self, info: onnx.ValueInfoProto) -> None:
        """Triton has no scalars, so each is served as a vector of one element."""
        inner = self._move_inside(info)
        self.proto.graph.node.insert(0, helper.make_node("Squeeze", [info.name], [inner]))

    def _widen_output(self, info: onnx.ValueInfoProto) -> None:
        if info.name in self._model.inputs:
            info.type.tensor_type.shape.dim.add(dim_value=1)
            return
        inner = self._move_inside(info)
        self.proto.graph.node.append(helper.make_node("Constant", [], [f"{inner}.axes"], value_ints=[0]))
        self.proto.graph.node.append(helper.make_node("Unsqueeze", [inner, f"{inner}.axes"], [info.name]))

    def _move_inside(self, info: onnx.ValueInfoProto) -> str:
        """Give the scalar another name inside the graph, and its old name the shape [1]."""
        inner = unused(f"{info.name}.scalar", self._names)
        _rename(self.proto.graph, info.name, inner)
        info.type.tensor_type.shape.dim.add(dim_value=1)
        return inner

    def config(self) -> Iterator[str]:
        model = self._model
        shown = [name for name in model.outputs if model.origin and name in model.origin.tensors]
        fed = [name for name in model.inputs if name not in model.state_names and name not in model.defaults]
        # Triton batches only along the first axis of every tensor, and leaves that axis out of the dims.
        batches = all((self._infos[name].shape or ())[:1] == ("batch",) for name in (*fed, *shown, *model.state_names))
        batches = batches and all(len(self._infos[pair.input].shape or ()) > 1 for pair in self._pairs)

        def dims(name: str, free: int = -1) -> list[int]:
            sizes = [size if isinstance(size, int) else free for size in self._infos[name].shape or ()]
            return sizes[1:] if batches else sizes

        yield 'backend: "onnxruntime"'
        yield f"max_batch_size: {MAX_BATCH_SIZE if batches else 0}"
        for side, names in (("input", fed), ("output", shown)):
            for name in names:
                shape = f"dims: {dims(name)}" if dims(name) else "dims: [1] reshape { shape: [] }"
                yield f"{side} {{ name: {_quoted(name)} {_type(self._infos[name])} {shape} }}"
        if not self._pairs:
            return
        yield "sequence_batching {"
        yield f"  max_sequence_idle_microseconds: {IDLE_MINUTES * 60_000_000}"
        yield f"  oldest {{ max_candidate_sequences: {MAX_SEQUENCES} }}"
        for number, pair in enumerate(self._pairs):
            kind = _type(self._infos[pair.input])
            # Without an initial_state, a sequence's first request would get uninitialised memory.
            source = "zero_data: true" if pair.initial is None else f'data_file: "state{number}"'
            yield "  state {"
            yield f"    input_name: {_quoted(pair.input)}"
            yield f"    output_name: {_quoted(pair.output)}"
            yield f"    {kind}"
            yield f"    dims: {dims(pair.input)}"
            yield f'    initial_state {{ name: "state{number}" {kind} dims: {dims(pair.input, 1)} {source} }}'
            yield "  }"
        yield "}"


def _sort_alike(pairs: list[metadata.Pair]) -> bool:
    return sorted(pairs, key=lambda pair: pair.input) == sorted(pairs, key=lambda pair: pair.output)


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in all_nodes(graph.node):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]


def _type(info: TensorInfo) -> str:
    name = np.dtype(info.dtype).name
    return f"data_type: TYPE_{_TYPES.get(name, name.upper())}"


def _quoted(name: str) -> str:
    return f'"{text_encoding.CEscape(name.encode(), as_utf8=False)}"'
