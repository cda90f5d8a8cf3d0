"""What a TensorFlow model keeps outside its graph: a checkpoint, and assets. Only its own assets are ever read."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rewriter._base import files
from rewriter._base.errors import LoadError
from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.checkpoint import Checkpoint
from rewriter._front.tensorflow.load.paths import asset_files
from rewriter._ir.value import Array, DType
from rewriter._ir.walk import reach
from rewriter._source import variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.model import Storage, UnknownTableError
from rewriter._source.places import Port

_ASSETS = "saved_model_assets"  # where TensorFlow 1 lists them
_WHOLE_LINE, _LINE_NUMBER = -2, -1


class TensorFlowStorage(Storage):
    def __init__(self, path: Path, kind: str, graph: SourceGraph) -> None:
        """`path` is the file that holds the graph."""
        super().__init__({})
        self._path, self._kind, self._graph = path, kind, graph
        self.expects_values = kind != "GraphDef"
        self.checkpoint: Checkpoint | None = None
        self.assets: dict[str, str] = {}  # the file's name, by the node that holds its path

    def value(self, variable: str) -> Array | None:
        return self.checkpoint.value(variable) if self.checkpoint else super().value(variable)

    def lacks(self, variable: str) -> bool:
        return self.checkpoint is not None and not self.checkpoint.holds(variable)

    def why_missing(self) -> tuple[str, str]:
        if self.checkpoint:
            return "its checkpoint does not hold it", "Save the model again, with all its variables."
        if self._kind == "SavedModel":
            return "the SavedModel lacks its variables folder", f"Put 'variables' beside '{self._path.name}'."
        if self._kind == "MetaGraphDef":
            return "the checkpoint's data is missing", f"Put its .index and .data files beside '{self._path.name}'."
        return super().why_missing()

    def restored(self, port: Port) -> Array | None:
        return self.checkpoint.restored(port, self._graph) if self.checkpoint else None

    def vocabulary(self, table: Node, filling: Node) -> tuple[Path, Array, Array]:
        path, dtypes = self._asset(filling.inputs[1]), (table.attrs["key_dtype"], table.attrs["value_dtype"])
        try:
            return path, *_read_vocabulary(files.read_bytes(path), filling.attrs, dtypes)
        except ValueError as error:
            raise LoadError(f"The vocabulary '{path}' is damaged: {error}.", "Copy the model again.") from error

    def _asset(self, path: Port) -> Path:
        """TensorFlow 2 passes the path through a variable."""
        graph = self._graph

        def sources(name: str) -> list[str]:
            writes = graph.users(name) if variable_ops.is_variable(graph[name].op) else ()
            stored = [write.inputs[-1].node for write in writes if variable_ops.overwrites(write.op)]
            return [*(port.node for port in graph[name].inputs), *stored]

        nodes = [graph[name] for name in sorted(reach([graph.origin(path).node], sources))]
        names = [self.assets[node.name] for node in nodes if node.name in self.assets]
        if not names:
            arrays = (node.array for node in nodes if node.kind == "Constant")
            shown = next((x.item().decode(errors="replace") for x in arrays if x.dtype == object and x.size == 1), "")
            raise UnknownTableError(f"it is filled from the file '{shown}', and only a SavedModel's assets are read")
        for file in asset_files(self._path):
            if file.name == names[0]:
                return file
        raise LoadError(
            f"The SavedModel's assets folder lacks the file '{names[0]}'.",
            "Put it there, and not as a link to elsewhere.",
        )


def asset_names(meta: Any) -> dict[str, str]:
    """The name of each asset file, by the node that TensorFlow feeds with its path."""
    listed = list(meta.asset_file_def)
    for packed in meta.collection_def[_ASSETS].any_list.value if _ASSETS in meta.collection_def else ():
        with contextlib.suppress(DecodeError):
            listed.append(schema.message("AssetFileDef").FromString(packed.value))
    return {Port.parse(asset.tensor_info.name).node: asset.filename for asset in listed}


def _read_vocabulary(data: bytes, attrs: Mapping[str, Any], dtypes: Sequence[DType]) -> tuple[Array, Array]:
    """A text file of keys and values, read as InitializeTableFromTextFile reads it.

    TensorFlow drops every carriage return, and keeps a byte order mark as part of the first word.
    """
    lines = data.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    size = attrs.get("vocab_size", -1)
    if len(lines) < size:
        raise ValueError(f"it has {len(lines)} lines, and not {size}")
    lines = lines if size < 0 else lines[:size]
    if b"" in lines:
        raise ValueError(f"line {lines.index(b'') + 1} is empty")
    keys = _column(lines, attrs, attrs["key_index"], dtypes[0])
    return keys, _column(lines, attrs, attrs["value_index"], dtypes[1])


def _column(lines: Sequence[bytes], attrs: Mapping[str, Any], index: int, dtype: DType) -> Array:
    offset = attrs.get("offset", 0)
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype)
    try:
        texts = lines if index == _WHOLE_LINE else [line.split(attrs.get("delimiter", b"\t"))[index] for line in lines]
    except IndexError:
        raise ValueError(f"a line has no column {index + 1}") from None
    if dtype.kind == "O":
        return np.array(texts, dtype)
    return np.array([*map(float if dtype.kind == "f" else int, texts)], dtype)
