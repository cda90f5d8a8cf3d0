"""Variables' values. The graph's own restore ops say which entry belongs to which variable.

Names cannot: a Keras layer's h and c share one, and their suffixes follow no order.
"""

from __future__ import annotations

import functools
import glob
import math
from pathlib import Path
from typing import Any

import numpy as np

from rewriter._base.errors import LoadError, first_line
from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.library import tensorflow
from rewriter._front.tensorflow.load.attributes import array_of
from rewriter._front.tensorflow.load.graph import Port, SourceGraph
from rewriter._ir.value import Array


class Checkpoint:
    def __init__(self, prefix: Path, graph: SourceGraph, saver: Any) -> None:
        self.prefix, self.restore_op, self.path_tensor = prefix, saver.restore_op_name, saver.filename_tensor_name
        restoring = graph.upstream([self.restore_op]) if self.restore_op in graph else set()
        paths = {graph.origin(graph[name].inputs[0]) for name in restoring if graph[name].op == "RestoreV2"}
        self.reads_only_itself = paths == {Port.parse(self.path_tensor)}
        self._entries: dict[str, tuple[str, str]] = {}
        for node in graph:
            if variable_ops.overwrites(node.op) and len(node.inputs) == 2:
                variable, value = map(graph.origin, node.inputs)
                if graph[value.node].op == "RestoreV2":
                    key, part = (_text(graph, port, value.number) for port in graph[value.node].inputs[1:3])
                    self._entries[variable.node] = key, part

    @functools.cached_property
    def _reader(self) -> Any:
        return tensorflow().compat.v1.train.NewCheckpointReader(str(self.prefix))

    @functools.cached_property
    def _shapes(self) -> dict[str, list[int]]:
        return self._reader.get_variable_to_shape_map()

    @functools.cached_property
    def _data_files(self) -> list[Path]:
        return list(self.prefix.parent.glob(glob.escape(self.prefix.name) + ".data-*"))

    def holds(self, variable: str) -> bool:
        return variable in self._entries

    def value(self, variable: str) -> Array | None:
        if not self.holds(variable):
            return None
        key, part = self._entries[variable]
        try:
            if math.prod(self._shapes.get(key, [])) > sum(path.stat().st_size for path in self._data_files):
                raise ValueError("its shape is larger than the checkpoint")
            return np.asarray(self._reader.get_tensor(key))[_slices(part)]
        except (tensorflow().errors.OpError, RuntimeError, ValueError, IndexError) as error:
            raise LoadError(
                f"Cannot read the variable '{variable}' from '{self.prefix}': {first_line(error)}.",
                "Copy the checkpoint again, with its .index and all its .data files.",
            ) from error


def _text(graph: SourceGraph, port: Port, position: int) -> str:
    node = graph[graph.origin(port).node]
    texts: Any = array_of(node.attrs["value"], node.name).ravel() if node.op == "Const" else []
    return texts[position].decode(errors="replace") if position < len(texts) else ""


def _slices(part: str) -> Any:
    """A partition of a variable is written "8 4 0,4:-": the whole shape, then start,length for each axis."""
    if not part:
        return ...
    spans = [span.split(",") for span in part.split()[-1].split(":")]
    return tuple(slice(None) if s == ["-"] else slice(int(s[0]), int(s[0]) + int(s[1])) for s in spans)
