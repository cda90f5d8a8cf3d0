"""One conversion from start to end. Nothing is written until every check has passed."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from rewriter._app.analysis import Analysis, analyse, describe_interface
from rewriter._app.triton import write_model_folder
from rewriter._base import files, metadata
from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Report, Verification
from rewriter._emit.model import emit
from rewriter._front.tensorflow.load.paths import files_of
from rewriter._front.tensorflow.reference.session import TensorFlowReference
from rewriter._stream.axes import batch_axes
from rewriter._stream.chunks import chunking_hazards
from rewriter._stream.fixed_sizes import fix_sizes
from rewriter._stream.requests import make_streamable
from rewriter._verify.candidate import Candidate
from rewriter._verify.check import Check


class Conversion:
    def __init__(
        self,
        source: Path,
        target: Path,
        options: Options,
        triton: Path | None = None,
        progress: Callable[[str], object] = lambda stage: None,
    ) -> None:
        self._started = time.perf_counter()
        self._target, self._options, self._triton, self._progress = target, options, triton, progress
        files.check_target(target, [*files_of(source), *options.patterns, *filter(None, [options.samples])])
        progress("Reading and matching")
        self.analysis = analyse(source, options)

    def run(self) -> Report:
        analysis, options, program = self.analysis, self._options, self.analysis.program
        _check_shapes(analysis)
        analysis.fold()
        found = analysis.inspection()
        if options.require_fold and (found.unfolded or not found.layers):
            left = found.unfolded[:1]
            cause = f"at '{left[0].node}' {left[0].reason}" if left else "no recurrent layer was found"
            raise ConversionError(f"--require-fold is set, but {cause}.", "'rewriter explain' shows more.")
        lengths = make_streamable(program, options, found.unfolded)
        program.notes += analysis.prepared.mentions({length for _, length in lengths.values()})
        streams = bool((options.frees_time or options.expose_state) and program.states)
        hazards = chunking_hazards(program) if streams else []
        program.notes += hazards
        origin = self._origin(lengths, streams and not hazards)
        if options.batch_size:
            fix_sizes(program, options.batch_size, None)
        self._progress("Converting")
        step_counts = sorted({layer.steps for layer in found.layers if layer.steps})
        data, candidate = self._emit(origin)
        reference = functools.partial(TensorFlowReference, analysis.model, analysis.prepared.decisions)
        check = Check(reference, candidate, origin, analysis.domains, step_counts)
        verification = self._verify(check)
        if options.steps:  # TensorFlow runs only the old length, so the free model is the link between the two
            fix_sizes(program, None, options.steps)
            data, candidate = self._emit(dataclasses.replace(origin, streams=False))
            if verification.status == "passed":
                check.same_as(candidate)
        summary = analysis.inspection()
        if self._triton:
            write_model_folder(self._triton, data, candidate)
        files.write_atomically(self._target, data)
        ops = Counter(op for op in candidate.ops if op != "Constant")
        return Report(
            **{
                **vars(summary),
                "inputs": tuple(info for name, info in candidate.inputs.items() if name not in candidate.defaults),
                "outputs": tuple(candidate.outputs.values()),
            },
            target=str(self._target),
            opset=options.opset,
            onnx_ops=dict(sorted(ops.items())),
            onnx_nodes=ops.total(),
            verification=verification,
            seconds=round(time.perf_counter() - self._started, 3),
        )

    def _origin(self, lengths: dict[str, list[int]], streams: bool) -> metadata.Origin:
        prepared, states = self.analysis.prepared, self.analysis.program.states
        return metadata.Origin(
            tag=self._options.tag,
            signature_def=self._options.signature_def,
            tensors={name: str(port) for name, port in prepared.tensors.items()},
            pinned=prepared.pins(),
            variables={state.input: state.variable for state in states if state.variable},
            finals={state.input: [list(pair) for pair in state.tensors] for state in states if state.tensors},
            exposed=[state.input for state in states if state.exposed],
            lengths=lengths,
            rows=batch_axes(self.analysis.program),
            streams=streams,
            keeps_dropout=self._options.keep_dropout,
        )

    def _emit(self, origin: metadata.Origin) -> tuple[bytes, Candidate]:
        program = dataclasses.replace(self.analysis.program)
        interface = describe_interface(program)
        self.analysis.apply_rules(program)
        pairs = [metadata.Pair(s.input, s.output, metadata.raw_bytes(s.initial)) for s in program.states]
        data = emit(program, interface, self._options.opset, metadata.encode(pairs, origin))
        return data, Candidate(data, str(self._target))

    def _verify(self, check: Check) -> Verification:
        if not self._options.verify:
            return Verification("skipped")
        self._progress("Verifying")
        return check.run(self._options.samples)


def _check_shapes(analysis: Analysis) -> None:
    if shapeless := analysis.prepared.shapeless:
        flag = ",".join(f"{name}[{guess}]" for name, guess in shapeless.items())
        raise UsageError(
            f"The graph does not tell the shape of {' and '.join(map(repr, shapeless))}.",
            f"Add it: --inputs '{flag}', with each size for SIZE, -1 for a free one, or [] for a scalar.",
        )
