"""Variables' values. The restore ops of the meta graph's own Saver say which entry belongs to which variable.

Names cannot: a Keras layer's h and c share one, and their suffixes follow no order. Nor can any other Saver of the
graph, which may well map each weight to its moving average.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any, NamedTuple

from rewriter._base.errors import LoadError, first_line
from rewriter._base.workers.worker import WorkerError
from rewriter._front.tensorflow import host
from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.checkpoint_reader import CheckpointReader
from rewriter._front.tensorflow.load.paths import CheckpointFiles
from rewriter._front.tensorflow.ops.families import RESTORE_OPS
from rewriter._ir.value import Array
from rewriter._source import variable_ops
from rewriter._source.graph import Node, SourceGraph, malformed
from rewriter._source.places import Port

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_COPY = "checkpoint"


class _Entry(NamedTuple):
    key: str
    part: str  # of a partitioned variable
    shape: tuple[int, ...] | None  # what a reshaping Saver makes of it


class Checkpoint:
    def __init__(self, files: CheckpointFiles, graph: SourceGraph, saver: Any) -> None:
        self.prefix, self._files = files.prefix, files
        self.restore_op, self.path_tensor = saver.restore_op_name, saver.filename_tensor_name
        own = self._own = graph.upstream([self.restore_op]) if self.restore_op in graph else set()
        reads = [graph[name] for name in own if graph[name].op in RESTORE_OPS]
        for node in graph.with_kind("Restore"):
            if len(node.inputs) != (2 if node.op == "Restore" else 3):
                raise malformed(f"the node '{node.name}' ({node.op}) has {len(node.inputs)} inputs")
        self.reads_only_itself = {graph.origin(node.inputs[0]) for node in reads} == {Port.parse(self.path_tensor)}
        self._entries: dict[str, set[_Entry]] = defaultdict(set)
        for node in graph:  # a meta graph that names no Saver leaves only all of them to go by
            is_write = variable_ops.overwrites(node.op) and len(node.inputs) == 2
            if is_write and (node.name in own or not own) and (entry := _restored_by(node, graph)):
                self._entries[graph.origin(node.inputs[0]).node].add(entry)

    @functools.cached_property
    def copy(self) -> str:
        """The prefix to give TensorFlow."""
        named = {_COPY + path.name.removeprefix(self.prefix.name): path for path in self._files.paths}
        return str(host.copies_of(named) / _COPY) + self._files.shards

    @functools.cached_property
    def _reader(self) -> CheckpointReader:
        return host.make(CheckpointReader, self.copy, sum(path.stat().st_size for path in self._files.paths))

    @property
    def variables(self) -> set[str]:
        return set(self._entries)

    def holds(self, variable: str) -> bool:
        return variable in self._entries

    def value(self, variable: str) -> Array | None:
        if not self.holds(variable):
            return None
        if len(keys := sorted({entry.key for entry in self._entries[variable]})) > 1:
            raise LoadError(
                f"The variable '{variable}' is restored from both '{keys[0]}' and '{keys[1]}'.",
                "Write the .meta file with the Saver that wrote the checkpoint: saver.export_meta_graph(path).",
            )
        entry = max(self._entries[variable], key=lambda entry: entry.shape is not None)
        return self._read(entry, f"the variable '{variable}'")

    def restored(self, port: Port, graph: SourceGraph) -> Array | None:
        """What a result of one of the Saver's restore ops is."""
        read = graph[port.node]
        if read.op not in RESTORE_OPS or read.name not in self._own:
            return None
        key = _text(graph, read.inputs[1], port.number)
        return self._read(_Entry(key, "", None), f"'{key}'")

    def variables_of_objects(self) -> dict[int, str]:
        """The variable that each object of a TensorFlow 2 SavedModel stands for, by the object's number."""
        objects = schema.message("TrackableObjectGraph")
        objects.ParseFromString(self._read(_Entry(_OBJECT_GRAPH, "", None), "the list of objects").item())
        by_key = {entry.key: variable for variable, entries in self._entries.items() for entry in entries}
        keys = ((number, each.checkpoint_key) for number, node in enumerate(objects.nodes) for each in node.attributes)
        return {number: by_key[key] for number, key in keys if key in by_key}

    def _read(self, entry: _Entry, what: str) -> Array:
        try:
            with host.working_on(f"{what} in '{self.prefix}'", "The checkpoint may be damaged."):
                value = self._reader.read(entry.key)[_slices(entry.part)]
            return value if entry.shape is None else value.reshape(entry.shape)
        except (WorkerError, ValueError, IndexError) as error:
            cause = first_line(error).replace(self.copy, str(self.prefix))
            raise LoadError(
                f"Cannot read {what} from '{self.prefix}': {cause}.",
                "Copy the checkpoint again, with all its files.",
            ) from error


def _restored_by(write: Node, graph: SourceGraph) -> _Entry | None:
    value, shape = graph.origin(write.inputs[1]), None
    if (reshape := graph[value.node]).op == "Reshape" and len(reshape.inputs) == 2:
        value = graph.origin(reshape.inputs[0])
        if graph[value.node].op not in RESTORE_OPS or (sizes := _constant(graph, reshape.inputs[1])) is None:
            return None
        shape = tuple(sizes) if all(isinstance(size, int) for size in sizes) else None
    read = graph[value.node]
    if read.op not in RESTORE_OPS:
        return None
    key, *part = (_text(graph, port, value.number) for port in read.inputs[1:3])
    return _Entry(key, "".join(part), shape)


def _constant(graph: SourceGraph, port: Port) -> list[Any] | None:
    node = graph[graph.origin(port).node]
    return node.array.ravel().tolist() if node.op == "Const" else None


def _text(graph: SourceGraph, port: Port, position: int) -> str:
    node = graph[graph.origin(port).node]
    texts: Any = node.array.ravel() if node.op == "Const" else []
    return texts[position].decode(errors="replace") if position < len(texts) else ""


def _slices(part: str) -> Any:
    """A partition of a variable is written "8 4 0,4:-": the whole shape, then start,length for each axis."""
    if not part:
        return ...
    spans = [span.split(",") for span in part.split()[-1].split(":")]
    return tuple(slice(None) if s == ["-"] else slice(int(s[0]), int(s[0]) + int(s[1])) for s in spans)
