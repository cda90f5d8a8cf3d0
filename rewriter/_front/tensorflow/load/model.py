"""A model on disk: its graph, and the signature and checkpoint that may come with it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.aliases import Aliases, find_aliases
from rewriter._front.tensorflow.load.assets import asset_names
from rewriter._front.tensorflow.load.checkpoint import Checkpoint
from rewriter._front.tensorflow.load.concrete_functions import Caller, by_index, concrete_functions, obvious_index
from rewriter._front.tensorflow.load.formats import read_message
from rewriter._front.tensorflow.load.functions import flatten
from rewriter._front.tensorflow.load.graph import Node, SourceGraph, malformed
from rewriter._front.tensorflow.load.paths import checkpoint_files, graph_file
from rewriter._front.tensorflow.load.validation import validate
from rewriter._front.tensorflow.load.weights import without_weights
from rewriter._front.tensorflow.places import Port, Site
from rewriter._ir.value import Array

_DEFAULT_SIGNATURE = "serving_default"
_RECENT_VERSION = 1000  # of the GraphDef format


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
    aliases: Aliases = field(default_factory=lambda: Aliases({}))
    decisions: list[Decision] = field(default_factory=list)
    other_signature_names: tuple[str, ...] = ()
    assets: dict[str, str] = field(default_factory=dict)  # the file's name, by the node that holds its path
    variables: dict[str, Array] = field(default_factory=dict)  # their values, where no checkpoint holds them

    def site(self, name: str) -> Site:
        return self.inlined.get(name) or Site(name)


def load(
    source: Path, tag: str | None = None, signature: str | None = None, concrete_function: int | None = None
) -> Model:
    path = graph_file(source)
    message = read_message(path)
    kind = message.DESCRIPTOR.name
    meta = _tagged(message, tag) if kind == "SavedModel" else message
    is_traced = kind != "GraphDef" and meta.HasField("object_graph_def")
    if concrete_function is not None and not is_traced:
        raise UsageError(f"--concrete_function is set, but '{source}' is no TensorFlow 2 SavedModel.", "Leave it out.")
    if kind == "GraphDef":
        return made_of_graph(path, kind, message)
    model = made_of_graph(path, kind, meta.graph_def)
    if files := checkpoint_files(path, kind == "SavedModel"):
        model.checkpoint = Checkpoint(files, model.graph, meta.saver_def)
    chosen = _signature(meta, signature) if concrete_function is None else None
    if chosen:
        model.inputs, model.outputs = (_ports(side, model.graph) for side in (chosen.inputs, chosen.outputs))
    elif is_traced:  # TensorFlow 2's own graph then only reads and restores the variables
        model = _calling(model, meta, concrete_function)
    if chosen or is_traced:
        others = (info.name for each in meta.signature_def.values() if each != chosen for info in each.outputs.values())
        model.other_signatures = [port for port in map(Port.parse, others) if port.node in model.graph]
        names = (name for name, each in meta.signature_def.items() if each != chosen and not name.startswith("__"))
        model.other_signature_names = tuple(sorted(names))
    if is_traced:
        model.aliases = find_aliases(model.graph_def, model.outputs.values())
    model.assets = asset_names(meta)
    return model


def made_of_nodes(
    path: Path,
    kind: str,
    nodes: list[Node],
    sites: dict[str, Site],
    inputs: dict[str, Port],
    outputs: dict[str, Port],
    variables: dict[str, Array],
) -> Model:
    """For another front end that runs its file itself, and so needs no GraphDef."""
    graph = SourceGraph(nodes)
    validate(graph)
    graph_def = schema.message("GraphDef")
    graph_def.versions.producer = _RECENT_VERSION
    return Model(path, kind, graph_def, {}, graph, sites, inputs, outputs, variables=variables)


def made_of_graph(path: Path, kind: str, graph_def: Any) -> Model:
    return _model(path, kind, *without_weights(graph_def))


def _model(path: Path, kind: str, graph_def: Any, weights: dict[str, Array]) -> Model:
    nodes, sites = flatten(graph_def)
    graph = SourceGraph(nodes)
    if len(nodes) != len(graph_def.node):
        graph.saved = {node.name for node in graph_def.node}.union(sites)
    validate(graph)
    for name, array in weights.items():
        graph[name].attrs["value"] = array
    return Model(path, kind, graph_def, weights, graph, sites)


def _calling(model: Model, meta: Any, index: int | None) -> Model:
    """The model with a call of one of its concrete functions, which takes the place of a signature."""
    functions, decisions = concrete_functions(meta), []
    if index is None:
        index = obvious_index(functions, str(model.path.parent))
        what = f"Took concrete function {index}, {functions[index]}"
        decisions.append(Decision(what, "the SavedModel has no signature", "--concrete_function N"))
    function = by_index(functions, index)
    variables = model.checkpoint.variables_of_objects() if model.checkpoint else {}
    inputs, outputs = Caller(model.graph_def, meta, variables).call(function)
    called = _model(model.path, model.kind, model.graph_def, model.weights)
    return replace(called, inputs=inputs, outputs=outputs, checkpoint=model.checkpoint, decisions=decisions)


def _tagged(saved_model: Any, tag: str | None) -> Any:
    """An empty `tag` is the graph without tags, as TensorFlow Hub's modules have one."""
    metas = {",".join(sorted(meta.meta_info_def.tags)): meta for meta in saved_model.meta_graphs}
    if not tag and len(metas) == 1:
        return saved_model.meta_graphs[0]
    wanted = ",".join(sorted(("serve" if tag is None else tag).split(",")))
    if wanted not in metas:
        raise UsageError(
            f"The SavedModel has no graph tagged '{wanted}'.",
            _choose("--tag", [tags or '""' for tags in metas]),
            [{"tag": tags} for tags in metas if tag is None],
        )
    return metas[wanted]


def _signature(meta: Any, name: str | None) -> Any:
    chosen = chosen_signature((key for key in meta.signature_def if not key.startswith("__")), name)
    return None if chosen is None else meta.signature_def[chosen]


def chosen_signature(offered: Iterable[str], name: str | None) -> str | None:
    names = sorted(offered)
    if name is None and len(names) <= 1:
        return names[0] if names else None
    wanted = name or _DEFAULT_SIGNATURE
    if wanted not in names:
        choices = [{"signature_def": other} for other in names if name is None]
        raise UsageError(f"The model has no signature '{wanted}'.", _choose("--signature_def", names), choices)
    return wanted


def _choose(flag: str, choices: list[str]) -> str:
    return f"Give {flag} one of: {'; '.join(choices)}." if choices else f"Leave {flag} out."


def _ports(tensors: Any, graph: SourceGraph) -> dict[str, Port]:
    ports = {name: Port.parse(tensors[name].name) for name in sorted(tensors)}
    for name, port in ports.items():
        if port.node not in graph:
            raise malformed(f"the signature's '{name}' is not a dense tensor of the graph")
    return ports
