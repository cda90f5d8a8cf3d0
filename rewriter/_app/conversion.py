"""One conversion from start to end. Nothing is written until every check has passed."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from rewriter._app.analysis import analyse
from rewriter._app.guidance import check_ops, check_shapes, suggestions_tried
from rewriter._app.sidecar import sidecar
from rewriter._app.triton import write_model_folder
from rewriter._base import metadata
from rewriter._base.delivery import Delivery, check_target, delivery, writing
from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.external_data import data_files
from rewriter._base.options import Options
from rewriter._base.report import Decision, Report, Verification
from rewriter._base.timing import STREAM_KEY
from rewriter._emit.model import Emitted
from rewriter._emit.naming import keep_axis_names
from rewriter._emit.portability import risks_elsewhere
from rewriter._emit.small_weights import AS_QUANTISED, store_small
from rewriter._emit.storage import save
from rewriter._front.source import Source, files_of
from rewriter._stream.axes import batch_axes
from rewriter._stream.chunks import chunking_hazards
from rewriter._stream.timeline import time_axes
from rewriter._verify.candidate import Candidate
from rewriter._verify.check import check
from rewriter._verify.final import check_final
from rewriter._verify.subject import Subject


class Conversion:
    def __init__(
        self,
        source: Source,
        target: Path,
        options: Options,
        triton: Path | None = None,
        page: Path | None = None,
        progress: Callable[[str], object] = lambda stage: None,
        sidecar: Path | None = None,
    ) -> None:
        self._started = time.perf_counter()
        self._options, self._progress = options, progress
        self._target, self._triton, self._page, self._sidecar = target, triton, page, sidecar
        if sidecar and sidecar.resolve() in {path.resolve() for path in (target, page) if path}:
            raise UsageError(f"--sidecar would overwrite '{sidecar}'.", "Choose another name.")
        for path in filter(None, (target, sidecar)):
            check_target(path, [*files_of(source.path, options), *options.patterns, *filter(None, [options.samples])])
        with suggestions_tried(source, options):
            self.analysis = analyse(source, options)

    def run(self) -> Report:
        with suggestions_tried(self.analysis.source, self._options), delivery() as drafts:
            report, emitted = self._draft(drafts)
            if self._page:
                from rewriter._app.page.page import render

                drafts.write(self._page, render(self.analysis, report, emitted.model).encode())
        return report

    def close(self) -> None:
        self.analysis.program.graph.close()

    def _draft(self, drafts: Delivery) -> tuple[Report, Emitted]:
        options, program = self._options, self.analysis.program
        step_counts = self._fold()
        origin = self._reshape()
        self._progress("Converting")
        path = drafts.draft(self._target)
        emitted, candidate, verification = self._write_and_verify(origin, path, step_counts)
        if self._sidecar:
            drafts.write(self._sidecar, sidecar(candidate))
        if options.runtime == "onnxruntime":
            program.decisions += risks_elsewhere(program)
        if self._triton:
            write_model_folder(drafts, self._triton, candidate)
        program.decisions += emitted.decisions
        for file in data_files(path):
            what = f"The weights are in '{file.name}', which must stay beside the model"
            program.decisions.append(Decision(what, kind="note"))
        return self._report(candidate, emitted.model.opset_imports[""], verification), emitted

    def _fold(self) -> list[int]:
        """Returns the layers' numbers of steps, before any flag changes them."""
        check_shapes(self.analysis)
        self.analysis.fold()
        found = self.analysis.inspection()
        if self._options.require_fold and (found.unfolded or not found.layers):
            left = found.unfolded[:1]
            cause = f"at '{left[0].node}' {left[0].reason}" if left else "no recurrent layer was found"
            raise ConversionError(f"--require-fold is set, but {cause}.", "'rewriter explain' shows more.")
        return sorted(filter(None, {each.steps for each in found.layers} | {each.steps for each in found.rolled}))

    def _reshape(self) -> metadata.Origin:
        """By the flags for state and sizes. Returns how the program then relates to its source."""
        options, program = self._options, self.analysis.program
        lengths = self.analysis.make_streamable()
        streams = bool((options.frees_time or options.expose_state) and program.states and not options.stream)
        hazards = chunking_hazards(program) if streams else []
        program.decisions += hazards
        origin = self._origin(lengths, streams and not hazards)
        self.analysis.fix_batch_size()
        return origin

    def _write_and_verify(
        self, origin: metadata.Origin, path: Path, step_counts: Sequence[int]
    ) -> tuple[Emitted, Candidate, Verification]:
        """The source checks the model in float and at its own length. That model then checks what is made of it."""
        analysis, options, model = self.analysis, self._options, self.analysis.model
        was_small = model.approximation and not options.dequantize  # such a file does not grow
        small = options.weights or (AS_QUANTISED if was_small else None)
        is_remade = bool(options.steps) or options.target.is_written_out
        emitted, candidate = self._emit(origin, path, None, is_final=not is_remade and not small)
        subject = Subject(
            analysis.prepared.open_reference,
            candidate,
            candidate.origin or origin,
            analysis.domains,
            analysis.tables,
            step_counts,
            emitted.landmarks,
            model.approximation,
            model.doubts,
        )
        origin = dataclasses.replace(origin, weights=options.weights)
        if small:
            emitted, candidate = self._emit(origin, path, small, is_final=not is_remade)
            subject.small = candidate
        verification = Verification("skipped")
        if options.verify:
            self._progress("Verifying")
            verification = check(subject, options.samples)
        if is_remade:
            analysis.fix_steps()
            streams = origin.streams and not options.steps
            emitted, candidate = self._emit(dataclasses.replace(origin, streams=streams), path, small, is_final=True)
        if verification.calls and (is_remade or options.target.packages):
            verification = check_final(subject, candidate, options.target, verification)
        return emitted, candidate, verification

    def _report(self, candidate: Candidate, opset: int, verification: Verification) -> Report:
        found = self.analysis.inspection()
        findings = {each.name: getattr(found, each.name) for each in dataclasses.fields(found) if each.init}
        findings["inputs"] = tuple(candidate.declared[x] for x in candidate.inputs if x not in candidate.defaults)
        findings["outputs"] = tuple(candidate.declared[x] for x in candidate.outputs)
        ops = Counter(op for op in candidate.ops if op != "Constant")
        return Report(
            **findings,
            target=str(self._target),
            opset=opset,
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
            concrete_function=self._options.concrete_function,
            channels_first=self.analysis.program.channels_first,
            tensors=prepared.tensors,
            pin_flags=dict(self._options.pin),
            pinned=metadata.pins(prepared.pinned),
            variables={state.input: state.variable for state in states if state.variable},
            finals={state.input: [list(pair) for pair in state.tensors] for state in states if state.tensors},
            exposed=[state.input for state in states if state.exposed],
            lengths=lengths,
            rows=batch_axes(self.analysis.program),
            time_axes=time_axes(self.analysis.program) if streams else {},
            streams=streams,
            keeps_dropout=self._options.keep_dropout,
            keeps_cell_clip=self._options.keep_cell_clip,
            streamed_already=STREAM_KEY in self.analysis.model.metadata,
        )

    def _emit(
        self, origin: metadata.Origin, path: Path, small: str | None, is_final: bool
    ) -> tuple[Emitted, Candidate]:
        """One that is not final is written beside `path`, for the check alone."""
        program = self.analysis.program
        path = path if is_final else path.with_name(f"{'small' if small else 'float'} {path.name}"[:64])
        try:
            emitted = self.analysis.emit(is_final)
        except ConversionError:
            check_ops(self.analysis)  # which names every cause
            raise
        if small:
            store_small(emitted.model.graph, small)
        emitted.model.metadata_props.update(self.analysis.model.metadata)
        emitted.model.doc_string = self.analysis.model.description or None
        pairs = [metadata.Pair(s.input, s.output, metadata.raw_bytes(s.initial)) for s in program.states]
        axes = keep_axis_names(emitted.model.graph, self._axis_names())
        origin = dataclasses.replace(origin, probes=emitted.probes, axes=axes)
        emitted.model.metadata_props.update(metadata.encode(pairs, origin))
        emitted.model.metadata_props.update(program.timing.encode() if program.timing else {})
        with writing(self._target):
            saved = save(emitted.model, path, self._options.large_model)
        return emitted, Candidate(path, saved)

    def _axis_names(self) -> dict[str, Sequence[str]]:
        """Those of the source, by our name for each input."""
        names, turned = self.analysis.model.axis_names, self.analysis.program.channels_first
        tensors = self.analysis.prepared.tensors.items()
        return {name: names[tensor] for name, tensor in tensors if tensor in names and name not in turned}
