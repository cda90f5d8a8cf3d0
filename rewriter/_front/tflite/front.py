"""This front end, as the other stages see it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from rewriter._base.errors import ConversionError
from rewriter._base.options import Options
from rewriter._base.variations import AS_IT_IS, Variation
from rewriter._base.workers.worker import Worker
from rewriter._front.hosted import HostedReference
from rewriter._front.interface import Approximation, Prepared, Reference
from rewriter._front.tensorflow.front import TensorFlowModel
from rewriter._front.tensorflow.load.model import Model, chosen_signature, made_of_nodes
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.reference.saved import Trusted
from rewriter._front.tflite import fused_state
from rewriter._front.tflite.graph import Lowering, graphs_behind
from rewriter._front.tflite.quantisation import first_inexact, input_ranges, make_float
from rewriter._front.tflite.reading import blamed_on, read_model, text
from rewriter._front.tflite.reference import Plan, TFLiteReference
from rewriter._ir.value import DType
from rewriter._language.library import Library


class TFLiteModel(TensorFlowModel):
    def __init__(self, path: Path, options: Options, worker: Callable[[], Worker]) -> None:
        file, self._worker = read_model(path), worker
        signatures = {text(each.signatureKey): each for each in file.signatureDefs}
        chosen = chosen_signature(signatures, options.signature_def)
        self._path, self._entry = path, signatures[chosen].subgraphIndex if chosen is not None else 0
        with blamed_on(path):
            graphs = [file.subgraphs[index] for index in graphs_behind(file, self._entry)]
            self._inexact, self._ranges = first_inexact(file, graphs), input_ranges(file, graphs[0])
            make_float(file)
            fused_state.fix_batch_size(file, graphs)
            self._is_unclipped = not options.keep_cell_clip and fused_state.remove_the_converters_clips(file)
            lowering = self._lowering = Lowering(file, self._entry)
            signature = None if chosen is None else signatures[chosen]
            inputs, outputs = (self._ends(graphs[0], signature, side) for side in ("inputs", "outputs"))
            model = made_of_nodes(path, "TFLite", *lowering.nodes(), inputs, outputs, lowering.zeros)
        model.graph.saved = {*lowering.tensor_names, *model.inlined}
        model.other_signature_names = tuple(sorted(name for name in signatures if name != chosen))
        model.decisions += fused_state.decisions(bool(lowering.zeros), self._is_unclipped)
        self._numbers = {str(port): number for number, port in lowering.main.ports.items()}
        super().__init__(model, functools.partial(self._reference_for, bool(self._inexact)))
        self.node_count = sum(len(graph.operators) for graph in graphs)

    def _ends(self, graph: Any, signature: Any, side: str) -> dict[str, Port]:
        """In the subgraph's order. Without a signature, tensors go by their own names."""
        given = {end.tensorIndex: text(end.name) for end in getattr(signature, side, ())}
        ends: dict[str, Port] = {}
        for number in getattr(graph, side):
            port = self._lowering.main.port(number)
            name = given.get(number) or text(graph.tensors[number].name)
            ends[port.node if not name or name in ends else name] = port
        return ends

    def prepare(self, options: Options, library: Library) -> Prepared:
        if self._inexact and not options.dequantize:
            raise ConversionError(
                f"TFLite quantises the activations at {self._inexact}, so no float model can equal it.",
                "--dequantize writes the float model, and measures the difference.",
                [{"dequantize": True}],
            )
        prepared = super().prepare(options, library)
        if self._inexact:
            original = functools.partial(self._reference_for, False, self._model, Trusted())
            ranges = {tensor: self._ranges[n] for tensor, n in self._numbers.items() if n in self._ranges}
            prepared.approximation = Approximation("TFLite's quantised model", original, ranges)
        return prepared

    def _reference_for(
        self,
        as_float: bool,
        model: Model,
        trusted: Trusted,
        fed: Mapping[str, DType],
        fetched: Collection[str],
        variation: Variation = AS_IT_IS,
    ) -> Reference:
        variables = self._lowering.variables_of_the_entry()
        worker = self._worker()
        copy = worker.copies_of({"model.tflite": self._path}) / "model.tflite"
        plan = Plan(copy, self._entry, self._numbers, variables, as_float, self._is_unclipped)
        return HostedReference(worker, TFLiteReference.name, TFLiteReference, plan, fed, fetched, variation)
