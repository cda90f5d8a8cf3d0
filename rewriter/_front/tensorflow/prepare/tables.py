"""Each lookup table gets its contents as operands, from the op that fills it when the model is loaded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rewriter._base import files
from rewriter._base.errors import LoadError
from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.load.paths import asset_files
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.scalars import COPIES, passed_on
from rewriter._front.tensorflow.prepare.vocabulary import read_vocabulary
from rewriter._front.tensorflow.translate.text import TABLES
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.value import Array
from rewriter._ir.walk import reach

_FROM_TENSORS = ("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
_FROM_A_FILE = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_CHANGING = ("LookupTableInsert", "LookupTableInsertV2", "LookupTableRemoveV2")


class Filling(NamedTuple):
    """An op that the reference must run first."""

    node: str
    file: Path | None


class _UnknownError(Exception):
    """Why a table's contents are not known."""


def fill_tables(model: Model, results: Collection[Port]) -> list[Filling]:
    graph = model.graph
    tables = graph.with_op(*TABLES)
    if not tables:
        return []
    running = graph.upstream(port.node for port in results)
    writers: dict[object, list[Node]] = defaultdict(list)
    for node in (node for node in graph.with_op(*_FROM_TENSORS, *_FROM_A_FILE, *_CHANGING) if node.inputs):
        for handle in reach(
            node.inputs[:1], lambda port: passed_on(graph, port) if graph[port.node].op in COPIES else []
        ):
            writers[_identity(graph[handle.node])].append(node)
    fillings: list[Filling] = []
    for table in (table for table in tables if table.name in running):
        try:
            filling, contents = _contents(model, table, writers[_identity(table)], running)
        except _UnknownError as reason:
            graph.put(Node(table.name, table.op, attrs={"unknown": str(reason)}))
            continue
        names = (graph.fresh_name(f"{table.name}/{part}") for part in ("keys", "values"))
        operands = [graph.put(Node(name, "Const", attrs={"value": array})) for name, array in zip(names, contents)]
        graph.put(Node(table.name, table.op, operands, table.controls))
        fillings += filter(None, [filling])
    return fillings


def _identity(table: Node) -> object:
    return table.attrs.get("container", b""), table.attrs.get("shared_name") or table.name


def _contents(
    model: Model, table: Node, writers: Sequence[Node], running: Collection[str]
) -> tuple[Filling | None, tuple[Array, Array]]:
    """The Saver restores a mutable table, and then no other op need run."""
    if any(node.name in running and node.op in _CHANGING for node in writers):
        raise _UnknownError("inference changes this table")
    for node in (node for node in writers if node.op in _FROM_TENSORS and model.checkpoint):
        assert model.checkpoint
        keys, values = (model.checkpoint.restored(model.graph.origin(port), model.graph) for port in node.inputs[1:])
        if keys is not None and values is not None:
            return None, _distinct(keys, values)
    found = [each for node in writers if node.op not in _CHANGING and (each := _filled_by(model, table, node))]
    if not found:
        raise _UnknownError("the file does not hold what fills this table; freezing drops that unless it is an output")
    if any(not all(map(np.array_equal, contents, found[0][1])) for _, contents in found):
        raise _UnknownError("several ops fill this table, each in its own way")
    return found[0]


def _filled_by(model: Model, table: Node, node: Node) -> tuple[Filling, tuple[Array, Array]] | None:
    if node.op in _FROM_A_FILE:
        path = _asset(model, node.inputs[1])
        dtypes = table.attrs["key_dtype"], table.attrs["value_dtype"]
        try:
            return Filling(node.name, path), _distinct(*read_vocabulary(files.read_bytes(path), node.attrs, dtypes))
        except ValueError as error:
            raise LoadError(f"The vocabulary '{path}' is damaged: {error}.", "Copy the model again.") from error
    keys, values = (Translator(model.graph).constant(port) for port in node.inputs[1:])
    return None if keys is None or values is None else (Filling(node.name, None), _distinct(keys, values))


def _asset(model: Model, path: Port) -> Path:
    """TensorFlow 2 passes the path through a variable."""
    graph = model.graph

    def sources(name: str) -> list[str]:
        writes = graph.users(name) if variable_ops.is_variable(graph[name].op) else ()
        stored = [write.inputs[-1].node for write in writes if variable_ops.overwrites(write.op)]
        return [*(port.node for port in graph[name].inputs), *stored]

    nodes = [graph[name] for name in sorted(reach([graph.origin(path).node], sources))]
    names = [model.assets[node.name] for node in nodes if node.name in model.assets]
    if not names:
        texts = [array_of(node.attrs["value"], node.name) for node in nodes if node.op == "Const"]
        shown = next(
            (text.item().decode(errors="replace") for text in texts if text.dtype == object and text.size == 1), ""
        )
        raise _UnknownError(f"it is filled from the file '{shown}', and only a SavedModel's assets are read")
    for file in asset_files(model.path):
        if file.name == names[0]:
            return file
    raise LoadError(
        f"The SavedModel's assets folder lacks the file '{names[0]}'.", "Put it there, and not as a link to elsewhere."
    )


def _distinct(keys: Array, values: Array) -> tuple[Array, Array]:
    if keys.ndim != 1 or keys.shape != values.shape:
        raise _UnknownError("its keys and values are not two vectors of one length")
    last = sorted({key: place for place, key in enumerate(keys.tolist())}.values())
    return keys[last], values[last]
