"""Both models side by side, called in the same way."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rewriter._base.errors import MismatchError
from rewriter._base.metadata import TO_NCHW, TO_NHWC, Origin, Probe
from rewriter._base.variations import Variation
from rewriter._ir.value import Array
from rewriter._source.reference import OpenReference, Reference, Request, UnavailableError
from rewriter._verify.candidate import Candidate, Session
from rewriter._verify.draws import Feed
from rewriter._verify.in_pieces import share_of
from rewriter._verify.judge import Observation
from rewriter._verify.runner import Runner


class NanError(UnavailableError):
    def __init__(self, is_in_the_weights: bool) -> None:
        super().__init__(f"the source's {'weights' if is_in_the_weights else 'results'} hold NaN")
        self.is_in_the_weights = is_in_the_weights


class Call(NamedTuple):
    inputs: Feed  # as the ONNX model got them, with its state
    seen: list[Observation]


class Rig(contextlib.ExitStack):
    def __init__(
        self,
        open_reference: OpenReference,
        runner: Runner,
        model: Candidate,
        origin: Origin,
        probes: Sequence[Probe],
        others: Sequence[str] = (),
    ) -> None:
        """`others` names further tensors of the model that `inside` is to yield."""
        super().__init__()
        self.model, self._origin, self._runner = model, origin, runner
        self._outputs = {name: origin.tensors[name] for name in model.outputs if name in origin.tensors}
        self._pinned = {tensor: np.array(pin["value"], pin["dtype"]) for tensor, pin in origin.pinned.items()}
        fed = {origin.tensors[name]: np.dtype(x.dtype) for name, x in model.inputs.items() if name in origin.tensors}
        fed |= {tensor: value.dtype for tensor, value in self._pinned.items()}
        inner = [tensor for pairs in origin.finals.values() for pair in pairs for tensor in pair]
        inner += [tensor for probe in probes for tensor in (probe.tensor, probe.initial) if tensor]
        self._open, self._request = open_reference, Request(fed, [*self._outputs.values(), *inner])
        self.reference = self.enter_context(contextlib.closing(open_reference(self._request)))
        fetchable = set(self.reference.fetchable())
        if hidden := set(self._outputs.values()) - fetchable:
            name = self.reference.name
            self.close()
            raise UnavailableError(f"{name} cannot fetch '{min(hidden)}', which lies inside a loop or a branch")
        self._finals = {name: [p for p in pairs if fetchable >= set(p)] for name, pairs in origin.finals.items()}
        probes = [probe for probe in probes if probe.onnx in model.tensors]
        self.probes = [probe for probe in probes if fetchable >= {probe.tensor, probe.initial or probe.tensor}]
        self._varied: dict[Variation, Reference] = {}
        ranked = [name for ranking in model.rankings for name in (ranking.scores, ranking.result)]
        self._compared_inside, self._others = [*(probe.onnx for probe in self.probes), *ranked], others
        self._fetches = [tensor for tensor in dict.fromkeys([*self._outputs.values(), *inner]) if tensor in fetchable]

    def varied(self, variation: Variation) -> Reference:
        if variation not in self._varied:
            request = self._request._replace(variation=variation)
            self._varied[variation] = self.enter_context(contextlib.closing(self._open(request)))
        return self._varied[variation]

    @functools.cached_property
    def session(self) -> Session:
        return Session(self._runner, self.model)

    @functools.cached_property
    def inside(self) -> Session:
        return Session(self._runner, self.model, [*self._compared_inside, *self._others])

    def inner_results(self, inputs: Feed) -> Feed:
        return self.inside.call(inputs, self._compared_inside)

    def observe(
        self, feeds: Sequence[Feed], seconds: float, reference: Reference | None = None, chunks: Sequence[int] = ()
    ) -> list[Call]:
        """Call both from their initial state. `chunks` holds the layers' step counts, if it is also to stream."""
        reference, origin, model = reference or self.reference, self._origin, self.model
        reference.reset()
        start = model.start(model.rows(feeds[0]))
        state, calls = start, []
        for feed in feeds:
            given = self._for_source(model.defaults | feed) | self._pinned
            expected = reference.call(self._fetches, given, seconds)
            for array in (expected[tensor] for tensor in self._outputs.values()):
                if array.dtype.kind == "f" and np.isnan(array).any():
                    raise NanError(model.has_nan_weights)
            inputs = state | {name: start[name] for name in origin.exposed} | feed
            results = self.session.call(inputs)
            state = model.next_state(results)
            seen = self._probed(inputs, expected)
            wanted = self._from_source(expected)
            seen += [Observation(name, results[name], wanted[name], self._is_narrow(name)) for name in wanted]
            for pair in model.pairs:
                got = state[pair.input]
                if variable := origin.variables.get(pair.input):
                    if (stored := reference.variable(variable)) is None:
                        raise MismatchError(f"The source has no state like '{pair.input}'.", "Check the source model.")
                    seen.append(Observation(pair.output, got, stored, reference.is_narrow(variable)))
                for initial, final in self._finals.get(pair.input, ()):  # fed back, it must unpack to the final state
                    fed_back = given | self._for_source({pair.input: got})
                    again = reference.call([initial], fed_back, seconds, update=False)
                    seen.append(self._seen(pair.output, again[initial], expected, final))
            if chunks:
                seen += self._in_chunks(inputs, results | wanted, chunks)
            calls.append(Call(inputs, seen))
        return calls

    def _for_source(self, feed: Feed) -> Feed:
        turned = {name: x.transpose(TO_NHWC) for name, x in feed.items() if name in self._origin.channels_first}
        return {self._origin.tensors[name]: x for name, x in (feed | turned).items()}

    def _from_source(self, results: Feed) -> Feed:
        outputs = {name: results[tensor] for name, tensor in self._outputs.items()}
        for name, x in outputs.items():
            if name in self._origin.channels_first and x.ndim == len(TO_NCHW):
                outputs[name] = x.transpose(TO_NCHW)
        return outputs

    def _is_narrow(self, output: str) -> bool:
        return output in self._outputs and self.reference.is_narrow(self._outputs[output])

    def _seen(self, label: str, got: Array, expected: Feed, tensor: str) -> Observation:
        return Observation(label, got, expected[tensor], self.reference.is_narrow(tensor))

    def _probed(self, inputs: Feed, expected: Feed) -> list[Observation]:
        results, seen = self.inner_results(inputs) if self.probes else {}, []
        for probe in self.probes:
            got, wanted = results[probe.onnx], expected[probe.tensor]
            if probe.side is not None:
                got = got[probe.side]
            if probe.initial is not None and got.shape == wanted.shape:
                start = expected[probe.initial] if probe.initial else 0
                got = np.where((wanted == start).all(-1, keepdims=True), wanted, got)  # such a row took no step
            if got.shape != wanted.shape and probe.side is not None and len(wanted) == 1:
                continue  # the source broadcasts one row
            if wanted.dtype.kind != "f" or np.isfinite(wanted).all():
                seen.append(self._seen(probe.label, got, expected, probe.tensor))
        return seen

    def _in_chunks(self, inputs: Feed, whole: Feed, step_counts: Sequence[int]) -> list[Observation]:
        model = self.model
        timed = {name: axis for name, axis in self._origin.time_axes.items() if name in model.inputs}
        steps = min((inputs[name].shape[axis] for name, axis in timed.items()), default=1)
        steps = min([steps, *filter(None, step_counts)])
        state: Feed = {}
        pieces = []
        for first, last in itertools.pairwise(sorted({0, 1, (steps + 1) // 2, steps})):
            chunk = {name: share_of(inputs[name], axis, first, last, steps) for name, axis in timed.items()}
            pieces.append(self.session.call(inputs | state | chunk))
            state = model.next_state(pieces[-1])
        seen = []
        for name in model.outputs:
            parts, along = [piece[name] for piece in pieces], self._origin.time_axes.get(name)
            if along is not None or parts[-1].shape == whole[name].shape:
                got = parts[-1] if along is None else np.concatenate(parts, along)
                seen.append(Observation(f"{name} in chunks", got, whole[name], self._is_narrow(name)))
        return seen
