"""Verifying an ONNX file that exists already, whichever converter made it."""

from __future__ import annotations

import functools
from pathlib import Path

from rewriter._base.errors import ConversionError, MismatchError, UsageError
from rewriter._base.metadata import Origin
from rewriter._base.options import InputSpec, Options
from rewriter._base.report import TensorInfo, Verification
from rewriter._front.tensorflow.load.formats import read_bytes
from rewriter._front.tensorflow.load.graph import Port
from rewriter._front.tensorflow.load.model import Model, load
from rewriter._front.tensorflow.prepare.prepare import prepare
from rewriter._front.tensorflow.reference.session import Decisions, TensorFlowReference
from rewriter._language.library import load_library
from rewriter._verify.candidate import Candidate
from rewriter._verify.check import Check
from rewriter._verify.domains import Domain

_WRONG_PAIR = "Check that the file was made from this model. If it was, convert the model again."


def verify_file(source: Path, converted: Path, options: Options) -> Verification:
    library = load_library(options.patterns)
    candidate = Candidate(b"" if converted.is_dir() else read_bytes(converted), str(converted))
    stored = candidate.origin or Origin()
    model = load(source, options.tag or stored.tag, options.signature_def or stored.signature_def)
    tensors = stored.tensors if candidate.origin else _tensors_by_name(model, candidate)
    for name in sorted({*candidate.inputs, *candidate.outputs} - (candidate.state_names - set(tensors))):
        if name not in tensors or Port.parse(tensors[name]).node not in model.graph:
            raise MismatchError(f"The ONNX model's '{name}' is not in '{source}'.", _WRONG_PAIR)
    inputs = {name: tensor for name, tensor in tensors.items() if name in candidate.inputs}
    outputs = tuple(tensor for name, tensor in tensors.items() if name in candidate.outputs)
    required = [name for name in inputs if name not in candidate.defaults]
    specs = tuple(InputSpec(inputs[name], _declared(stored.in_source(candidate.inputs[name]))) for name in required)
    found: dict[str, Domain] = {}
    pinned, decisions = stored.pinned, Decisions()
    try:  # only to learn which inputs are valid, and to decide about switches, dropout and writes once more
        prepared = prepare(model, Options(inputs=specs, outputs=outputs, keep_dropout=stored.keeps_dropout), library)
        by_tensor = {str(prepared.tensors.get(name)): domain for name, domain in prepared.domains().items()}
        found = {name: by_tensor[tensor] for name, tensor in inputs.items() if tensor in by_tensor}
        pinned, decisions = stored.pinned if candidate.origin else prepared.pins(), prepared.decisions
    except (ConversionError, UsageError):
        pass
    origin = candidate.origin or Origin(tensors=tensors, pinned=pinned)
    try:
        reference = functools.partial(TensorFlowReference, model, decisions)
        return Check(reference, candidate, origin, found).run(options.samples)
    except MismatchError as error:
        raise MismatchError(error.message, _WRONG_PAIR) from error


def _tensors_by_name(model: Model, candidate: Candidate) -> dict[str, str]:
    ports = {name: model.inputs.get(name) or Port.parse(name) for name in candidate.inputs}
    ports |= {name: model.outputs.get(name) or Port.parse(name) for name in candidate.outputs}
    known = {name: port for name, port in ports.items() if port.node in model.graph}
    return {name: str(port) for name, port in known.items() if not model.graph[port.node].op.startswith("Var")}


def _declared(info: TensorInfo) -> tuple[int | None, ...] | None:
    return None if info.shape is None else tuple(size if isinstance(size, int) else None for size in info.shape)
