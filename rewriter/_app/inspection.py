"""`inspect`: whatever stops a conversion is a finding here, not an error."""

from __future__ import annotations

from dataclasses import replace

from rewriter._app.analysis import Analysis, analyse, describe_tensors
from rewriter._app.guidance import blockers_of, changed, check_ops, check_shapes, suggestions_tried
from rewriter._base.errors import ConversionError, RewriterError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Inspection
from rewriter._front.source import Source
from rewriter._prepare.survey import likely_outputs, possible_inputs


def inspect_model(source: Source, options: Options) -> tuple[Inspection, Analysis | None]:
    """If the options leave a choice open, the findings are those of the first suggestion."""
    analysis, refusal = None, None
    try:
        with suggestions_tried(source, options):
            analysis = analyse(source, options)
            analysis.fold()
            check_shapes(analysis)
            check_ops(analysis)
    except RewriterError as error:
        if analysis is None and not isinstance(error, ConversionError) and not error.suggestions:
            raise  # the file does not load, or the flags are wrong
        refusal = error
    if refusal is None:
        return _findings(source, options, analysis), analysis
    causes = [str(blocker) for blocker in blockers_of(analysis)] if analysis else []
    if isinstance(refusal, UsageError) or not causes:
        causes.insert(0, f"{refusal.message} {refusal.hint}")
    if analysis is None and refusal.suggestions:
        options = changed(options, refusal.suggestions[0])
        analysis = analyse(source, options)
        analysis.fold()
    found = _findings(source, options, analysis)
    return replace(found, blockers=tuple(causes), suggestions=tuple(map(dict, refusal.suggestions))), analysis


def _findings(source: Source, options: Options, analysis: Analysis | None) -> Inspection:
    model = source.open(options)
    inputs, others = possible_inputs(model), model.other_signature_names
    if analysis is None:
        outputs = likely_outputs(model)
        return Inspection(str(source.path), model.kind, model.node_count, inputs, outputs, other_signatures=others)
    prepared = analysis.prepared
    used = {*prepared.tensors, *prepared.tensors.values(), *prepared.pinned}
    unused = (info for info in inputs if info.name not in used and model.tensor(info.name, True) not in used)
    tensors = describe_tensors(analysis.program)
    return replace(analysis.inspection(), other_inputs=tuple(unused), other_signatures=others, tensors=tensors)
