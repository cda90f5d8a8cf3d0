"""What a file shows of its interface before it is prepared, which may fail."""

from __future__ import annotations

import contextlib

import numpy as np

from rewriter._base.errors import RewriterError
from rewriter._base.report import TensorInfo
from rewriter._lower.translator import Translator
from rewriter._prepare.cuts import type_and_shape
from rewriter._prepare.fetchers import find_fetchers
from rewriter._prepare.find.outputs import find_outputs
from rewriter._source import kinds
from rewriter._source.model import SourceModel
from rewriter._source.places import Port


def possible_inputs(model: SourceModel) -> tuple[TensorInfo, ...]:
    """A Saver's file name is none."""
    graph, fetchers = model.graph, find_fetchers(model.graph)
    saving = graph.upstream(node.name for node in graph.with_kind(*kinds.SAVING))
    ports = {Port(node.name) for node in graph.with_kind(*kinds.INPUTS) if node.name not in saving}
    ports |= {port for name in fetchers for user in graph.users(name) for port in user.inputs if port.node == name}
    names = {port: name for name, port in model.inputs.items()}
    return _described(model, {names.get(port, str(port)): port for port in sorted(ports)})


def likely_outputs(model: SourceModel) -> tuple[TensorInfo, ...]:
    found = dict(model.outputs)
    with contextlib.suppress(RewriterError):
        found = found or {str(port): port for port in find_outputs(model, (), [])}
    return _described(model, found)


def _described(model: SourceModel, ports: dict[str, Port]) -> tuple[TensorInfo, ...]:
    infos, translator = [], Translator(model.graph)
    for name, port in ports.items():
        dtype, shape = None, None
        with contextlib.suppress(RewriterError):
            dtype, shape = type_and_shape(model.graph, port, translator)
        infos.append(TensorInfo(name, dtype.name if isinstance(dtype, np.dtype) else None, shape))
    return tuple(infos)
