"""Each lookup table gets its contents as operands, from the op that fills it when the model is loaded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._lower.translator import Translator
from rewriter._source import kinds
from rewriter._source.graph import Node
from rewriter._source.model import SourceModel, UnknownTableError
from rewriter._source.places import Port

_Filled: TypeAlias = tuple[dict[str, Path | None], tuple[Array, Array]]  # the op that must run, and the contents


def fill_tables(model: SourceModel, results: Collection[Port]) -> dict[str, Path | None]:
    """Returns the ops that the reference must run first, and the file that each reads."""
    graph = model.graph
    tables = graph.with_kind("Table")
    if not tables:
        return {}
    running = graph.upstream(port.node for port in results)
    writers: dict[object, list[Node]] = defaultdict(list)

    def copied(port: Port) -> list[Port]:
        return graph.passed_on(port) if graph[port.node].kind in kinds.COPIES else []

    for node in graph.with_kind("FillTable", "FillTableFromFile", "ChangeTable"):
        for handle in (graph[port.node] for port in reach(node.inputs[:1], copied)):
            writers[handle.table.identity(handle)].append(node)
    fillings: dict[str, Path | None] = {}
    for table in (table for table in tables if table.name in running):
        try:
            filling, contents = _contents(model, table, writers[table.table.identity(table)], running)
        except UnknownTableError as reason:
            graph.put(replace(table, inputs=[], controls=[], attrs={"unknown": str(reason)}))
            continue
        graph.put(replace(table, inputs=[graph.add(table, "Constant", value=array) for array in contents], attrs={}))
        fillings |= filling
    return fillings


def _contents(model: SourceModel, table: Node, writers: Sequence[Node], running: Collection[str]) -> _Filled:
    """The Saver restores a mutable table, and then no other op need run."""
    if any(node.name in running and node.kind == "ChangeTable" for node in writers):
        raise UnknownTableError("inference changes this table")
    for node in (node for node in writers if node.kind == "FillTable"):
        keys, values = (model.storage.restored(model.graph.origin(port)) for port in node.inputs[1:])
        if keys is not None and values is not None:
            return {}, _distinct(keys, values)
    found = [each for node in writers if node.kind != "ChangeTable" and (each := _filled_by(model, table, node))]
    if not found:
        raise UnknownTableError(
            "the file does not hold what fills this table; freezing drops that unless it is an output"
        )
    if any(not all(map(np.array_equal, contents, found[0][1])) for _, contents in found):
        raise UnknownTableError("several ops fill this table, each in its own way")
    return found[0]


def _filled_by(model: SourceModel, table: Node, node: Node) -> _Filled | None:
    if node.kind == "FillTableFromFile":
        path, *contents = model.storage.vocabulary(table, node)
        return {node.name: path}, _distinct(*contents)
    keys, values = (Translator(model.graph).constant(port) for port in node.inputs[1:])
    return None if keys is None or values is None else ({node.name: None}, _distinct(keys, values))


def _distinct(keys: Array, values: Array) -> tuple[Array, Array]:
    if keys.ndim != 1 or keys.shape != values.shape:
        raise UnknownTableError("its keys and values are not two vectors of one length")
    last = sorted({key: place for place, key in enumerate(keys.tolist())}.values())
    return keys[last], values[last]
