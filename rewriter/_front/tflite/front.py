"""This format, as `formats.py` sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rewriter._base.options import Options
from rewriter._base.workers.worker import Worker
from rewriter._front.hosted import HostedReference
from rewriter._front.tflite import fused_state, layers  # noqa: F401  (it declares rules)
from rewriter._front.tflite.quantisation import first_inexact, has_float_activations, input_ranges, make_float
from rewriter._front.tflite.reading import blamed_on, read_flatbuffer, text
from rewriter._front.tflite.reference import Recipe, TFLiteReference
from rewriter._front.tflite.subgraphs import Subgraphs, graphs_behind
from rewriter._source.graph import SourceGraph
from rewriter._source.model import SourceModel, Storage, chosen_signature
from rewriter._source.places import Port
from rewriter._source.reference import Approximation, Reference, Request
from rewriter._source.validation import validate


class Reader:
    def __init__(self, path: Path, options: Options, worker: Callable[[], Worker]) -> None:
        self._path, self._worker = path, worker

    def model(self, options: Options) -> SourceModel:
        file = read_flatbuffer(self._path)
        signatures = {text(each.signatureKey): each for each in file.signatureDefs}
        chosen = chosen_signature(signatures, options.signature_def)
        signature = None if chosen is None else signatures[chosen]
        entry = signature.subgraphIndex if signature else 0
        with blamed_on(self._path):
            graphs = [file.subgraphs[index] for index in graphs_behind(file, entry)]
            inexact, ranges = first_inexact(file, graphs), input_ranges(file, graphs[0])
            only_weights = has_float_activations(file, graphs)
            make_float(file)
            fused_state.keep_stored_batch(file, graphs)
            is_unclipped = not options.keep_cell_clip and fused_state.remove_the_converters_clips(file)
            subgraphs = Subgraphs(file, entry)
            inputs, outputs = (_ends(subgraphs, signature, side) for side in ("inputs", "outputs"))
            nodes, sites = subgraphs.nodes()
            validate(graph := SourceGraph(nodes))
        graph.saved = {*subgraphs.tensor_names, *sites}
        tensors = graphs[0].tensors  # a fused op overwrites its variable tensors, so those cannot be fetched
        ports = subgraphs.main.ports
        numbers = {str(ports[k]): k for k in ports if not tensors[k].isVariable or k in graphs[0].inputs}
        plan = Recipe(self._path, entry, numbers, subgraphs.variables_of_the_entry(), bool(inexact), is_unclipped)
        reference, count = functools.partial(self._reference, plan), sum(len(each.operators) for each in graphs)
        model = SourceModel("TFLite", graph, reference, Storage(subgraphs.zeros), count, sites, inputs, outputs)
        model.other_signature_names = tuple(sorted(name for name in signatures if name != chosen))
        model.decisions = fused_state.decisions(bool(subgraphs.zeros), is_unclipped)
        if inexact:
            model.approximation = Approximation(
                "TFLite's quantised model",
                f"TFLite quantises the activations at {inexact}",
                functools.partial(self._reference, plan._replace(as_float=False)),
                {tensor: ranges[number] for tensor, number in numbers.items() if number in ranges},
                only_weights,
            )
        return model

    def _reference(self, plan: Recipe, request: Request) -> Reference:
        worker = self._worker()
        plan = plan._replace(path=worker.copies_of({"model.tflite": plan.path}) / "model.tflite")
        return HostedReference(worker, TFLiteReference, plan, request)


def _ends(subgraphs: Subgraphs, signature: Any, side: str) -> dict[str, Port]:
    """In the subgraph's order. Without a signature, tensors go by their own names."""
    given, graph = {end.tensorIndex: text(end.name) for end in getattr(signature, side, ())}, subgraphs.main.graph
    ends: dict[str, Port] = {}
    for number in getattr(graph, side):
        port = subgraphs.main.port(number)
        name = given.get(number) or text(graph.tensors[number].name)
        ends[port.node if not name or name in ends else name] = port
    return ends
