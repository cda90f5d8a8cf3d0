"""Placeholders: which are pinned, and which have a default."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import NamedTuple

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import scalars
from rewriter._front.tensorflow.prepare.names import resolve_input
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir.build import constant_rows
from rewriter._ir.value import Array

_FIRST_WITH_SCALAR_SHAPES = 22  # before this GraphDef version, a scalar shape meant "unknown"


def normalise(model: Model) -> None:
    is_old = model.graph_def.versions.producer < _FIRST_WITH_SCALAR_SHAPES
    for node in model.graph.with_op("Placeholder", "PlaceholderV2"):
        is_unknown = is_old and node.op == "Placeholder" and node.attrs.get("shape") == ()
        # TensorFlow does not follow the control edges of a node that is fed.
        model.graph.put(Node(node.name, "Placeholder", attrs=node.attrs | ({"shape": None} if is_unknown else {})))


class Pins(NamedTuple):
    fixed: dict[str, Array]
    optional: dict[str, Array]  # inputs that have this value unless they are fed


def pin(model: Model, options: Options, inference: dict[str, Array]) -> Pins:
    """Switches get their inference value. Any other placeholder is an input, unless the user takes its default."""
    graph, chosen = model.graph, {}
    for flag, names in (("--use_default", options.use_default), ("--ignore_default", options.ignore_default)):
        for name in names:
            node = graph[resolve_input(name, model, flag)[1].node]
            if node.op != "PlaceholderWithDefault" and flag == "--use_default":
                raise UsageError(f"{flag} names '{name}', which has no default.", "Leave it out.")
            chosen[node.name] = flag == "--use_default"
    pins = Pins({name: value for name, value in inference.items() if name not in chosen}, {})
    for name, value in pins.fixed.items():
        graph.put(Node(name, "Const", attrs={"value": value}))
    for node in [node for node in graph.with_op("PlaceholderWithDefault") if node.inputs]:
        default = Translator(graph).constant(node.inputs[0])
        is_scalar = default is not None and default.ndim == 0 and node.name not in chosen
        if chosen.get(node.name) or (is_scalar and not _can_be_optional(graph, node)):
            graph.put(Node(node.name, "Identity", node.inputs))
            if default is not None and default.size <= 16 and default.dtype != object:
                pins.fixed[node.name] = default
            continue
        shape = node.attrs.get("shape")
        if default is not None and shape is None:
            shape = default.shape
        if default is not None and is_scalar:
            pins.optional[node.name] = default
        graph.put(Node(node.name, "Placeholder", attrs={"dtype": node.attrs.get("dtype"), "shape": shape}))
    return pins


def _can_be_optional(graph: SourceGraph, node: Node) -> bool:
    """A number that goes into a shape cannot, since the layers need their sizes."""
    if not scalars.is_scalar(node):
        return False
    users = (user for name in scalars.steered_by(graph, node.name) for user in graph.users(name))
    return node.attrs["dtype"].kind not in "iu" or not any(user.op in ("Pack", "ConcatV2") for user in users)


def defaults(graph: SourceGraph, named: Collection[Port]) -> dict[Port, Array]:
    """The constant that each placeholder with a default, and each cut, would be if it were not fed."""
    sources = {port: port for port in named if graph[port.node].op != "Placeholder"}
    sources |= {Port(node.name): node.inputs[0] for node in graph.with_op("PlaceholderWithDefault")}
    translator, found = Translator(graph), {}
    for port, source in sources.items():
        with contextlib.suppress(ConversionError):  # what lies before a cut need not be convertible
            if (rows := constant_rows(translator.value(source))) is not None:
                found[port] = rows
    return found
