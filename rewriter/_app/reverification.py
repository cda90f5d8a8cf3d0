"""Verifying an ONNX file that exists already, whichever converter made it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rewriter._base import metadata
from rewriter._base.errors import ConversionError, MismatchError, UsageError
from rewriter._base.option_values import InputSpec
from rewriter._base.options import Options
from rewriter._base.report import TensorInfo, Verification
from rewriter._front.source import Source
from rewriter._ir.sizes import fixed_part
from rewriter._language.library import load_library
from rewriter._prepare.prepare import prepare
from rewriter._prepare.survey import likely_outputs
from rewriter._source.model import SourceModel
from rewriter._stream.channels import channels_first_names
from rewriter._verify.candidate import Candidate
from rewriter._verify.check import check
from rewriter._verify.domains import domains
from rewriter._verify.subject import Subject
from rewriter._verify.tables import source_tables

_WRONG_PAIR = "Check that the file was made from this model. If it was, convert the model again."


def verify_file(source: Source, converted: Path, options: Options) -> Verification:
    library, candidate = load_library(options.patterns), Candidate(converted)
    stored = candidate.origin or metadata.Origin()
    chooser = options if options.signature_def or options.concrete_function is not None else stored
    tag = stored.tag if options.tag is None else options.tag
    chosen = replace(options, tag=tag, signature_def=chooser.signature_def, concrete_function=chooser.concrete_function)
    chosen = replace(chosen, keep_cell_clip=stored.keeps_cell_clip, chooses_where_it_can=True)
    declared = (InputSpec(name, _declared(candidate.whole_input(name), stored)) for name in candidate.inputs)
    results = tuple(name for name in candidate.outputs if name not in candidate.state_names)
    model = source.open(replace(chosen, inputs=tuple(declared), outputs=results if candidate.origin else ()))
    tensors = _tensors(model, candidate, source.path)
    lacking = _lacking_outputs(model, candidate, tensors)
    turned = channels_first_names(options, _ranks(candidate.inputs), _ranks(candidate.outputs), tensors, model.tensor)
    origin = candidate.origin or metadata.Origin(tensors=tensors)
    origin = replace(origin, channels_first=sorted({*origin.channels_first, *turned}))
    inputs = {name: tensor for name, tensor in tensors.items() if name in candidate.inputs}
    outputs = tuple(tensor for name, tensor in tensors.items() if name in candidate.outputs)
    required = [name for name in inputs if name not in candidate.defaults]
    specs = tuple(InputSpec(inputs[name], _declared(candidate.whole_input(name), origin)) for name in required)
    subject = Subject(model.reference, candidate, origin, {})
    # To learn which inputs are valid, and to decide about switches, dropout and writes once more.
    with contextlib.suppress(ConversionError, UsageError):
        pins = tuple(stored.pin_flags.items())
        chosen = Options(specs, outputs, pin=pins, keep_dropout=stored.keeps_dropout, dequantize=True)
        prepared = prepare(model, chosen, library)
        by_tensor = {prepared.tensors.get(name): domain for name, domain in domains(prepared).items()}
        found = {name: by_tensor[tensor] for name, tensor in inputs.items() if tensor in by_tensor}
        if not candidate.origin:
            origin = replace(origin, pinned=metadata.pins(prepared.pinned))
        tables = source_tables(prepared.program)
        subject = Subject(prepared.open_reference, candidate, origin, found, tables, approximation=model.approximation)
    try:
        verification = check(replace(subject, doubts=model.doubts), options.samples)
    except MismatchError as error:
        raise MismatchError(error.message, _WRONG_PAIR) from error
    return replace(verification, caveats=(*verification.caveats, *lacking))


def _tensors(model: SourceModel, candidate: Candidate, source: Path) -> dict[str, str]:
    """The source's tensor for each input and output. Another converter's go by their names."""
    tensors = {}
    for name in (*candidate.inputs, *candidate.outputs):
        given = candidate.origin.tensors.get(name) if candidate.origin else name
        if tensor := given and model.tensor(given, name in candidate.inputs):
            tensors[name] = tensor
        elif name not in candidate.state_names or (candidate.origin and given):
            raise MismatchError(f"The ONNX model's '{name}' is not in '{source}'.", _WRONG_PAIR)
    return tensors


def _lacking_outputs(model: SourceModel, candidate: Candidate, tensors: Mapping[str, str]) -> list[str]:
    """Our own file says which outputs it was given. Another converter's user may have chosen only some."""
    if candidate.origin:
        if lacking := [name for name in candidate.origin.tensors if name not in tensors]:
            raise MismatchError(f"The ONNX model lacks '{lacking[0]}', with which it was converted.", _WRONG_PAIR)
        return []
    names = [info.name for info in likely_outputs(model) if model.tensor(info.name, False) not in tensors.values()]
    return [f"The source also has the output '{name}', which the ONNX model lacks." for name in names]


def _ranks(infos: Mapping[str, TensorInfo]) -> dict[str, int | None]:
    return {name: None if info.shape is None else len(info.shape) for name, info in infos.items()}


def _declared(info: TensorInfo, origin: metadata.Origin) -> tuple[int | None, ...] | None:
    """An input's shape in the source."""
    shape = origin.in_source(info).shape
    if shape is None:
        return None
    if info.name in origin.channels_first:
        shape = tuple(shape[axis] for axis in metadata.TO_NHWC)
    return fixed_part(shape)
