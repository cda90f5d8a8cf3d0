"""A model on disk: its graph, and the signature and checkpoint that may come with it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewriter._errors import LoadError, UsageError
from rewriter._load.checkpoint import Checkpoint
from rewriter._load.formats import read_message
from rewriter._load.functions import flatten
from rewriter._load.graph import Port, SourceGraph, malformed

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")
_DEFAULT_SIGNATURE = "serving_default"


@dataclass
class Model:
    path: Path  # the file that holds the graph
    kind: str
    graph_def: Any  # as saved, for TensorFlow's own run
    graph: SourceGraph
    inputs: dict[str, Port] = field(default_factory=dict)  # the signature, if there is one
    outputs: dict[str, Port] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    saver: Any = None


def load(source: Path, tag: str | None = None, signature: str | None = None) -> Model:
    path = graph_file(source)
    message = read_message(path)
    kind = message.DESCRIPTOR.name
    if kind == "GraphDef":
        if tag or signature:
            raise UsageError(
                f"'{path}' is a plain graph, without tags or signatures.", "Leave those flags out."
            )
        return Model(path, kind, message, _graph(message))
    meta = _tagged(message, tag) if kind == "SavedModel" else message
    model = Model(path, kind, meta.graph_def, _graph(meta.graph_def), saver=meta.saver_def)
    prefix = checkpoint_prefix(path, kind == "SavedModel")
    if Path(f"{prefix}.index").is_file():
        model.checkpoint = Checkpoint(prefix, model.graph)
    if chosen := _signature(meta, signature):
        model.inputs, model.outputs = (_ports(side, model.graph) for side in (chosen.inputs, chosen.outputs))
    return model


def graph_file(source: Path) -> Path:
    """The file with the graph, given it, its folder, or any part of its checkpoint."""
    if source.is_dir():
        found = [source / name for name in SAVED_MODEL_FILES if (source / name).is_file()]
        found = found[:1] or sorted(source.glob("*.meta"))
        if len(found) != 1:
            what = "several checkpoints" if found else "no saved_model.pb and no checkpoint"
            raise LoadError(
                f"The folder '{source}' holds {what}.", "Name one file, or convert all with 'rewriter batch'."
            )
        return found[0]
    meta = Path(_CHECKPOINT_PART.sub("", str(source)) + ".meta")
    is_part = bool(_CHECKPOINT_PART.search(source.name))
    if (is_part or not source.exists()) and meta.is_file():
        return meta
    if is_part and source.is_file():
        raise LoadError(
            f"'{source}' is part of a checkpoint, which holds weights but no graph.",
            f"Put '{meta.name}' beside it, or give the SavedModel's folder.",
        )
    return source


def checkpoint_prefix(path: Path, saved_model: bool) -> Path:
    return path.parent / "variables" / "variables" if saved_model else path.with_suffix("")


def files_of(source: Path) -> list[Path]:
    """Every file that may be read for this model."""
    path = graph_file(source)
    files = [path]
    for prefix in (checkpoint_prefix(path, True), checkpoint_prefix(path, False)):
        if Path(f"{prefix}.index").is_file():
            files += sorted(
                f for f in prefix.parent.iterdir() if _CHECKPOINT_PART.sub("", str(f)) == str(prefix)
            )
    return list(dict.fromkeys(files))


def _graph(graph_def: Any) -> SourceGraph:
    graph = SourceGraph(flatten(graph_def))
    graph.order()  # refuses cycles
    return graph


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
