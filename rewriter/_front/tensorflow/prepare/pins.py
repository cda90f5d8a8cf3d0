"""--pin: tensors that the user fixes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import UsageError
from rewriter._base.options import InputSpec
from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.cuts import described, replace_result
from rewriter._front.tensorflow.prepare.names import resolve_input
from rewriter._front.tensorflow.translate.guards import Guards
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.value import Array


def read_pins(model: Model, pins: Sequence[tuple[str, str]]) -> dict[Port, Array]:
    graph, upstream = model.graph, Translator(model.graph)
    values: dict[Port, Array] = {}
    for name, text in pins:
        for port in _read_as(graph, resolve_input(name, model, "--pin")[1]):
            value = _parsed(name, text, **described(graph, port, InputSpec(name, None), upstream))
            if not np.array_equal(values.setdefault(port, value), value):
                raise UsageError(f"--pin gives '{name}' two values.", "Name it once.")
    return values


def apply_pins(graph: SourceGraph, values: Mapping[Port, Array]) -> set[Port]:
    """Returns those that lie inside a loop or a branch."""
    guards = Guards(graph) if values else None
    inner = {port for port in values if guards and guards.of_port(port)}
    for port, value in values.items():
        node = Node("", "Const", attrs={"value": value})
        if port in inner:  # an operand that it does not pass on keeps it in its branch
            constant = graph.put(Node(graph.fresh_name(f"{port.node}/pinned"), "Const", attrs=node.attrs))
            node = Node("", "IdentityN", [constant, *graph[port.node].inputs[:1]], graph[port.node].controls)
        replace_result(graph, port, node)
    return inner


def _read_as(graph: SourceGraph, port: Port) -> list[Port]:
    """A variable is pinned where it is read."""
    if not variable_ops.is_variable(graph[port.node].op):
        return [port]
    users = graph.users(port.node)
    return [Port(user.name) for user in users if user.op == "Identity" or variable_ops.reads_whole(user.op)]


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
