"""A model on disk: its graph, and the signature and checkpoint that may come with it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewriter._base.errors import UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._front.hosted import HostedReference
from rewriter._front.tensorflow import host
from rewriter._front.tensorflow.load.attributes import array_of, is_plain
from rewriter._front.tensorflow.load.checkpoint import Checkpoint
from rewriter._front.tensorflow.load.concrete_functions import Caller, by_index, concrete_functions, obvious_index
from rewriter._front.tensorflow.load.graph_def import read_graph
from rewriter._front.tensorflow.load.messages import read_message
from rewriter._front.tensorflow.load.paths import checkpoint_files, graph_file
from rewriter._front.tensorflow.load.stored import TensorFlowStorage, asset_names
from rewriter._front.tensorflow.reference.saved import Restoring, SavedGraph
from rewriter._front.tensorflow.reference.session import TensorFlowReference
from rewriter._ir.value import Array
from rewriter._source.graph import Node, SourceGraph, malformed
from rewriter._source.model import Aliases, SourceModel, chosen_signature
from rewriter._source.places import Port
from rewriter._source.reference import Reference, Request

_LARGE = 1 << 16  # elements
_WORTH_A_COPY = 1 << 22  # bytes


def load(source: Path, options: Options) -> SourceModel:
    path = graph_file(source)
    message = read_message(path)
    kind = message.DESCRIPTOR.name
    meta = _tagged(message, options.tag) if kind == "SavedModel" else message
    is_traced = kind != "GraphDef" and meta.HasField("object_graph_def")
    options.refuse_idle(source, tag=kind == "SavedModel", signature_def=kind != "GraphDef", concrete_function=is_traced)
    file = GraphFile(path, kind, message if kind == "GraphDef" else meta.graph_def)
    if kind == "GraphDef":
        return file.model()
    if files := checkpoint_files(path, kind == "SavedModel"):
        file.storage.checkpoint = Checkpoint(files, file.graph, meta.saver_def)
    file.storage.assets = asset_names(meta)
    offered = [name for name in meta.signature_def if not name.startswith("__")]
    chosen = chosen_signature(offered, options.signature_def) if options.concrete_function is None else None
    needs_a_call = chosen is None and is_traced  # TensorFlow 2's own graph only reads and restores the variables
    model = _calling(file, meta, options.concrete_function) if needs_a_call else file.model()
    if chosen is not None:
        signature = meta.signature_def[chosen]
        model.inputs, model.outputs = _ports(signature.inputs, model.graph), _ports(signature.outputs, model.graph)
    if chosen is not None or is_traced:
        _add_other_signatures(model, meta.signature_def, chosen)
    if is_traced:
        model.aliases = _find_aliases(file.graph_def, model.outputs.values())
    return model


class GraphFile:
    def __init__(self, path: Path, kind: str, graph_def: Any) -> None:
        self.path, self._kind = path, kind
        self.graph_def, self._weights = _without_weights(graph_def)  # as saved, for TensorFlow's own run
        self.read()

    def read(self) -> None:
        self.graph, self._sites = read_graph(self.graph_def)
        for name, array in self._weights.items():
            self.graph[name].attrs["value"] = array
        self.storage = TensorFlowStorage(self.path, self._kind, self.graph)

    def model(self) -> SourceModel:
        return SourceModel(self._kind, self.graph, self._reference, self.storage, len(self.graph), self._sites)

    def _reference(self, request: Request) -> Reference:
        trusted = request.trusted
        fillings = {op: file and host.copies_of({"table": file}) / "table" for op, file in trusted.fillings.items()}
        arguments = self._as_saved(), request._replace(trusted=replace(trusted, fillings=fillings))
        worker = host.worker()
        return HostedReference(worker, TensorFlowReference, *arguments) if worker else TensorFlowReference(*arguments)

    def _as_saved(self) -> SavedGraph:
        restoring = None
        if stored := self.storage.checkpoint:
            restoring = Restoring(
                stored.copy, stored.restore_op, stored.path_tensor, stored.reads_only_itself, stored.variables
            )
        narrow = self.graph.downstream((node.name for node in self.graph if _is_narrow(node)), controls=False)
        graph_def = self.graph_def.SerializeToString()
        return SavedGraph(graph_def, self._weights, self.storage.values, self._sites, restoring, narrow)


def _is_narrow(node: Node) -> bool:
    """Weights that are only stored in 16 bits are widened exactly."""
    dtypes = () if node.kind in ("Constant", "Identity") else (node.attrs.get("DstT"), node.attrs.get("T"))
    return any(isinstance(dtype, np.dtype) and dtype == np.float16 for dtype in dtypes)


def _calling(file: GraphFile, meta: Any, index: int | None) -> SourceModel:
    """The model with a call of one of its concrete functions, which takes the place of a signature."""
    functions, decisions, stored = concrete_functions(meta), [], file.storage
    if index is None:
        index = obvious_index(functions, str(file.path.parent))
        what = f"Took concrete function {index}, {functions[index]}"
        decisions.append(Decision(what, "the SavedModel has no signature", "--concrete_function N"))
    function = by_index(functions, index)
    variables = stored.checkpoint.variables_of_objects() if stored.checkpoint else {}
    inputs, outputs = Caller(file.graph_def, meta, variables).call(function)
    file.read()
    file.storage.checkpoint, file.storage.assets = stored.checkpoint, stored.assets
    return replace(file.model(), inputs=inputs, outputs=outputs, decisions=decisions)


def _add_other_signatures(model: SourceModel, signatures: Any, chosen: str | None) -> None:
    """One may be the chosen one under another name."""
    others = {name: each for name, each in signatures.items() if chosen is None or each != signatures[chosen]}
    ports = (Port.parse(info.name) for each in others.values() for info in each.outputs.values())
    model.other_signatures = [port for port in ports if port.node in model.graph]
    model.other_signature_names = tuple(sorted(name for name in others if not name.startswith("__")))


def _tagged(saved_model: Any, tag: str | None) -> Any:
    """An empty `tag` is the graph without tags, as TensorFlow Hub's modules have one."""
    metas = {",".join(sorted(meta.meta_info_def.tags)): meta for meta in saved_model.meta_graphs}
    if not tag and len(metas) == 1:
        return saved_model.meta_graphs[0]
    wanted = ",".join(sorted(("serve" if tag is None else tag).split(",")))
    if wanted not in metas:
        offered = "; ".join(tags or '""' for tags in metas)
        raise UsageError(
            f"The SavedModel has no graph tagged '{wanted}'.",
            f"Give --tag one of: {offered}.",
            [{"tag": tags} for tags in metas if tag is None],
        )
    return metas[wanted]


def _ports(tensors: Any, graph: SourceGraph) -> dict[str, Port]:
    ports = {name: Port.parse(tensors[name].name) for name in sorted(tensors)}
    for name, port in ports.items():
        if port.node not in graph:
            raise malformed(f"the signature's '{name}' is not a dense tensor of the graph")
    return ports


def _find_aliases(graph_def: Any, outputs: Iterable[Port]) -> Aliases:
    """tf2onnx's names for the tensors of a TensorFlow 2 SavedModel. It sees them inside the signature's function."""
    callers = {port.node for port in outputs}
    calls = [node for node in graph_def.node if node.name in callers and node.op.endswith("PartitionedCall")]
    if len(callers) != 1 or not calls:
        return Aliases({})
    call = calls[0]
    function = next(each for each in graph_def.library.function if each.signature.name == call.attr["f"].func.name)
    placeholders = {node.name for node in graph_def.node if node.op == "Placeholder"}
    operands = zip(function.signature.input_arg, map(Port.parse, call.input))
    ends = {Port(argument.name): port for argument, port in operands if port.node in placeholders}
    for number in range(len(function.signature.output_arg)):
        ends.setdefault(Port(f"Identity_{number}" if number else "Identity"), Port(call.name, number))
    return Aliases(ends, f"{call.name}/")


def _without_weights(graph_def: Any) -> tuple[Any, dict[str, Array]]:
    """The graph with its large top-level constants emptied, and their values. So only one copy stays in memory."""
    weights = {}
    for node in graph_def.node:
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            if (dims := tensor.tensor_shape.dim) and math.prod(dim.size for dim in dims) >= _LARGE and is_plain(tensor):
                array = array_of(tensor, node.name)
                if all(array.strides):
                    weights[node.name] = array
                    tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    if sum(array.nbytes for array in weights.values()) >= _WORTH_A_COPY:
        graph_def = type(graph_def).FromString(graph_def.SerializeToString())  # protobuf frees only a whole message
    return graph_def, weights
