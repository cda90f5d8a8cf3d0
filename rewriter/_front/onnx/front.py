"""This format, as `formats.py` sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from rewriter._base import metadata
from rewriter._base.external_data import weights_beside
from rewriter._base.names import unused
from rewriter._base.onnx_terms import graphs_in
from rewriter._base.options import Options
from rewriter._base.workers.worker import Worker
from rewriter._front.hosted import HostedReference
from rewriter._front.onnx import arithmetic, layout, loops, recurrent, sequences  # noqa: F401  # they fill the table
from rewriter._front.onnx.files import damaged, parsed
from rewriter._front.onnx.graphs import Graphs
from rewriter._front.onnx.reading import opset_of, read_checked
from rewriter._front.onnx.reference import OnnxReference
from rewriter._source.graph import SourceGraph
from rewriter._source.model import SourceModel, Storage
from rewriter._source.reference import Reference, Request
from rewriter._source.validation import validate


class Reader:
    def __init__(self, path: Path, options: Options, worker: Callable[[], Worker]) -> None:
        self._path, self._worker, self._file = path, worker, read_checked(path)

    def model(self, options: Options) -> SourceModel:
        file = self._file
        stored = {entry.key: entry.value for entry in file.metadata_props}
        origin = metadata.read_origin(stored)
        try:
            graphs = Graphs(file, list(origin.tensors) if origin else ())
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(self._path, f"a node lacks or misuses {error}") from error
        validate(graph := SourceGraph(graphs.nodes))
        for node in graph.with_kind("Cell"):
            recurrent.check_layer(node)
        graph.saved = {port.node for port in graphs.ports.values()} | {node.name for node in graph if node.op}
        names = {str(port): name for name, port in graphs.ports.items()}
        count = sum(len(each.node) for each in graphs_in(file.graph))
        model = SourceModel("ONNX", graph, functools.partial(self._reference, names), Storage({}), count, {})
        model.inputs = {name: graphs.ports[name] for name in graphs.inputs}
        model.outputs = {info.name: graphs.ports[info.name] for info in file.graph.output}
        model.opset, model.metadata, model.description = opset_of(file), stored, file.doc_string
        sizes = {str(graphs.ports[info.name]): info.type.tensor_type.shape.dim for info in file.graph.input}
        model.axis_names = {tensor: [dim.dim_param for dim in dims] for tensor, dims in sizes.items()}
        return model

    @functools.cached_property
    def _copy(self) -> Path:
        files = weights_beside(self._path, parsed(self._path))
        name = unused("model.onnx", files)
        return self._worker().copies_of({name: self._path, **files}) / name

    def _reference(self, names: Mapping[str, str], request: Request) -> Reference:
        return HostedReference(self._worker(), OnnxReference, self._copy, names, request)
