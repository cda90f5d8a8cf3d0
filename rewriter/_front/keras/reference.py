"""Keras's own results. The traced graph supplies only what Keras does not hand out: the tensors inside."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._base.errors import ConversionError
from rewriter._base.workers.worker import WorkerError
from rewriter._front.hosted import unavailable_on_failure
from rewriter._front.keras.live import LiveModel
from rewriter._front.keras.tracing import Trace
from rewriter._ir.value import Array, Arrays
from rewriter._source.reference import Reference


class KerasReference(Reference):
    def __init__(self, live: LiveModel, traced: Trace, graph: Reference, jitter: bool) -> None:
        self._live, self._graph, self._jitter = live, graph, jitter
        self._inputs, self._outputs = list(traced.inputs.values()), list(traced.outputs.values())
        self.name, self._fetchable = live.library(), graph.fetchable()

    def reset(self) -> None:
        self._graph.reset()
        try:
            self._live.reset(self._jitter)
        except WorkerError as error:  # passing over the other inputs would hide that they were not tried
            raise ConversionError("Keras's process ended during the check.", "Try it with --samples.") from error

    def call(self, tensors: Sequence[str], inputs: Arrays, seconds: float, update: bool = True) -> Arrays:
        results = self._graph.call(tensors, inputs, seconds, update)  # first, since it can be stopped in time
        if not update:
            return results
        with unavailable_on_failure("Keras cannot run the model"):
            own = self._live.predict([inputs[tensor] for tensor in self._inputs])
        return results | {tensor: result for tensor, result in zip(self._outputs, own) if tensor in results}

    def variable(self, name: str) -> Array | None:
        with unavailable_on_failure(f"Keras cannot read '{name}'"):
            return self._live.variable(name)

    def is_narrow(self, tensor: str) -> bool:
        return self._graph.is_narrow(tensor)

    def close(self) -> None:
        self._graph.close()
