"""This front end, as the other stages see it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from rewriter._base.options import Options
from rewriter._base.variations import AS_IT_IS, Variation
from rewriter._front.hosted import HostedReference
from rewriter._front.interface import Prepared, Reference, Survey
from rewriter._front.tensorflow import host
from rewriter._front.tensorflow.find.survey import likely_outputs, possible_inputs
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.prepare.names import find_tensor
from rewriter._front.tensorflow.prepare.prepare import prepare
from rewriter._front.tensorflow.reference.saved import Trusted, as_saved
from rewriter._front.tensorflow.reference.session import TensorFlowReference
from rewriter._ir.value import DType
from rewriter._language.library import Library


def tensorflow_reference(
    model: Model,
    trusted: Trusted,
    fed: Mapping[str, DType],
    fetched: Collection[str],
    variation: Variation = AS_IT_IS,
) -> Reference:
    fillings = {op: file and host.copies_of({"table": file}) / "table" for op, file in trusted.fillings.items()}
    arguments = as_saved(model), replace(trusted, fillings=fillings), fed, fetched, variation
    if (worker := host.worker()) is None:
        return TensorFlowReference(*arguments)
    return HostedReference(worker, TensorFlowReference.name, TensorFlowReference, *arguments)


class TensorFlowModel:
    def __init__(self, model: Model, reference: Callable[..., Reference], doubts: Sequence[str] = ()) -> None:
        """`reference` takes the model, what it trusts, and the arguments of `OpenReference`."""
        self._model, self._reference = model, reference
        self.doubts = doubts
        self.kind, self.node_count = model.kind, len(model.graph)

    def survey(self) -> Survey:
        model = self._model
        return Survey(possible_inputs(model), functools.partial(likely_outputs, model), model.other_signature_names)

    def prepare(self, options: Options, library: Library) -> Prepared:
        prepared = prepare(self._model, options, library, self._reference)
        prepared.program.decisions[:0] = self._model.decisions
        return prepared

    def tensor(self, name: str, is_input: bool) -> str | None:
        graph, signature = self._model.graph, self._model.inputs if is_input else self._model.outputs
        port = find_tensor(name, self._model, signature)
        return str(port) if port and port.node in graph and not graph[port.node].op.startswith("Var") else None

    def open_reference(
        self, fed: Mapping[str, DType], fetched: Collection[str], variation: Variation = AS_IT_IS
    ) -> Reference:
        return self._reference(self._model, Trusted(), fed, fetched, variation)
