"""--pin: tensors that the user fixes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import UsageError
from rewriter._base.option_values import InputSpec
from rewriter._ir.value import Array
from rewriter._lower.translator import Translator
from rewriter._prepare.cuts import placeholder_attrs, replace_result
from rewriter._prepare.names import resolve_input
from rewriter._source import variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.model import SourceModel
from rewriter._source.places import Port


def read_pins(model: SourceModel, pins: Sequence[tuple[str, str]]) -> dict[Port, Array]:
    graph, upstream = model.graph, Translator(model.graph)
    values: dict[Port, Array] = {}
    for name, text in pins:
        for port in _read_as(graph, resolve_input(name, model, "--pin")[1]):
            value = _parsed(name, text, **placeholder_attrs(graph, port, InputSpec(name, None), upstream))
            if not np.array_equal(values.setdefault(port, value), value):
                raise UsageError(f"--pin gives '{name}' two values.", "Name it once.")
    return values


def apply_pins(graph: SourceGraph, values: Mapping[Port, Array]) -> set[Port]:
    """Returns those that lie inside a loop or a branch."""
    inner = {port for port in values if graph[port.node].place}
    for port, value in values.items():
        replace_result(graph, port, Node("", "Constant", attrs={"value": value}, place=graph[port.node].place))
    return inner


def _read_as(graph: SourceGraph, port: Port) -> list[Port]:
    """A variable is pinned where it is read."""
    if not variable_ops.is_variable(graph[port.node].op):
        return [port]
    users = graph.users(port.node)
    return [Port(user.name) for user in users if user.kind == "Identity" or variable_ops.reads_whole(user.op)]


def _parsed(name: str, text: str, dtype: Any, shape: tuple[int | None, ...] | None) -> Array:
    if not isinstance(dtype, np.dtype) or dtype.kind == "c":
        raise UsageError(f"--pin names '{name}', which holds neither real numbers nor text.", "Pin another tensor.")
    value = _of_type(text, dtype)
    if value is None:
        raise UsageError(
            f"--pin gives '{name}' {text}, but it holds {_WORDS[dtype.kind]} ({dtype}).", "Mend the value."
        )
    if shape is None or (len(shape) == value.ndim and all(a in (None, b) for a, b in zip(shape, value.shape))):
        return value
    sizes = [size for size in shape if size is not None]
    if value.ndim or len(sizes) < len(shape):
        wanted = [-1 if size is None else size for size in shape]
        raise UsageError(
            f"--pin gives '{name}' the shape {list(value.shape)}, but it has {wanted}.", "Write it as a list in JSON."
        )
    limits.check_constant(sizes, dtype.itemsize, name)
    return np.full(sizes, value, dtype)


_WORDS = {"b": "true or false", "i": "whole numbers", "u": "whole numbers", "f": "numbers", "O": "text"}


def _of_type(text: str, dtype: np.dtype[Any]) -> Array | None:
    try:
        given = np.array(json.loads(text if dtype.kind == "O" else text.lower()))
    except (ValueError, RecursionError):
        given = np.array(text)
    if dtype.kind == "O":
        return np.array(np.char.encode(given if given.dtype.kind == "U" else np.array(text), "utf-8"), object)
    if given.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        value = given.astype(dtype)
    return value if (np.isfinite(value).all() if dtype.kind == "f" else np.array_equal(value, given)) else None
