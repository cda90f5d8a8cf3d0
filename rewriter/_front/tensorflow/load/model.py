"""A model on disk: its graph, and the signature and checkpoint that may come with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError, UsageError
from rewriter._front.tensorflow.load.checkpoint import Checkpoint
from rewriter._front.tensorflow.load.formats import read_message
from rewriter._front.tensorflow.load.functions import Site, flatten
from rewriter._front.tensorflow.load.graph import Port, SourceGraph, malformed
from rewriter._front.tensorflow.load.paths import checkpoint_prefix, graph_file
from rewriter._front.tensorflow.load.validation import validate
from rewriter._front.tensorflow.load.weights import without_weights
from rewriter._ir.value import Array

_DEFAULT_SIGNATURE = "serving_default"


@dataclass
class Model:
    path: Path  # the file that holds the graph
    kind: str
    graph_def: Any  # as saved, for TensorFlow's own run, less the contents of `weights`
    weights: dict[str, Array]
    graph: SourceGraph
    inlined: dict[str, Site]
    inputs: dict[str, Port] = field(default_factory=dict)  # the signature, if there is one
    outputs: dict[str, Port] = field(default_factory=dict)
    other_signatures: list[Port] = field(default_factory=list)  # their outputs
    checkpoint: Checkpoint | None = None
    other_signature_names: tuple[str, ...] = ()

    def site(self, name: str) -> Site:
        return self.inlined.get(name) or Site(name)


def load(source: Path, tag: str | None = None, signature: str | None = None) -> Model:
    path = graph_file(source)
    message = read_message(path)
    kind = message.DESCRIPTOR.name
    if kind == "GraphDef":
        return _model(path, kind, message)
    meta = _tagged(message, tag) if kind == "SavedModel" else message
    model = _model(path, kind, meta.graph_def)
    prefix = checkpoint_prefix(path, kind == "SavedModel")
    if Path(f"{prefix}.index").is_file():
        model.checkpoint = Checkpoint(prefix, model.graph, meta.saver_def)
    if chosen := _signature(meta, signature):
        model.inputs, model.outputs = (_ports(side, model.graph) for side in (chosen.inputs, chosen.outputs))
        others = (info.name for each in meta.signature_def.values() if each != chosen for info in each.outputs.values())
        model.other_signatures = [port for port in map(Port.parse, others) if port.node in model.graph]
    elif meta.HasField("object_graph_def"):  # TensorFlow 2's own graph then only reads and restores the variables
        raise LoadError(
            f"The SavedModel '{path.parent}' has no signature, so it does not say what to compute.",
            "Load it, and save it again with tf.saved_model.save(model, path, signatures=FUNCTION).",
        )
    return model


def _model(path: Path, kind: str, saved: Any) -> Model:
    graph_def, weights = without_weights(saved)
    nodes, sites = flatten(graph_def)
    graph = SourceGraph(nodes)
    validate(graph)
    for name, array in weights.items():
        graph[name].attrs["value"] = array
    return Model(path, kind, graph_def, weights, graph, sites)


def _tagged(saved_model: Any, tag: str | None) -> Any:
    metas = {",".join(sorted(meta.meta_info_def.tags)): meta for meta in saved_model.meta_graphs}
    if tag is None and len(metas) == 1:
        return saved_model.meta_graphs[0]
    wanted = ",".join(sorted(("serve" if tag is None else tag).split(",")))
    if wanted not in metas:
        raise UsageError(f"The SavedModel has no graph tagged '{wanted}'.", _choose("--tag", list(metas)))
    return metas[wanted]


def _signature(meta: Any, name: str | None) -> Any:
    names = sorted(key for key in meta.signature_def if not key.startswith("__"))
    if name is None and len(names) <= 1:
        return meta.signature_def[names[0]] if names else None
    wanted = name or _DEFAULT_SIGNATURE
    if wanted not in names:
        raise UsageError(f"The model has no signature '{wanted}'.", _choose("--signature_def", names))
    return meta.signature_def[wanted]


def _choose(flag: str, choices: list[str]) -> str:
    return f"Give {flag} one of: {'; '.join(choices)}." if choices else f"Leave {flag} out."


def _ports(tensors: Any, graph: SourceGraph) -> dict[str, Port]:
    ports = {name: Port.parse(tensors[name].name) for name in sorted(tensors)}
    for name, port in ports.items():
        if port.node not in graph:
            raise malformed(f"the signature's '{name}' is not a dense tensor of the graph")
    return ports
