"""Placeholders: which are pinned, and which have a default."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import NamedTuple

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._ir.build import constant_rows
from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._lower.translator import Translator
from rewriter._prepare import scalars
from rewriter._prepare.flow import value_operands
from rewriter._prepare.names import resolve_input
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.model import SourceModel
from rewriter._source.places import Port


class Pins(NamedTuple):
    fixed: dict[str, Array]
    optional: dict[str, Array]  # inputs that have this value unless they are fed
    decisions: dict[str, Decision]  # by placeholder. Each counts only if the outputs need that.


def pin(model: SourceModel, options: Options, inference: dict[str, Array], named: Collection[str]) -> Pins:
    """Switches get their inference value. Any other placeholder is an input, unless its default is taken.

    `named` holds the placeholders that the user or a signature gave.
    """
    graph, chosen = model.graph, _takes_its_default(model, options)
    pins = Pins({name: value for name, value in inference.items() if name not in chosen}, {}, {})
    for name, value in pins.fixed.items():
        graph.put(Node(name, "Constant", attrs={"value": value}))
        pins.decisions[name] = pinned(Port(name), value, "that turns training off", f"--inputs {Port(name)}")
    for node in graph.with_kind("InputWithDefault"):
        name, port = node.name, Port(node.name)
        default, behind = Translator(graph).constant(node.inputs[0]), _placeholders_behind(graph, node)
        is_scalar = default is not None and default.ndim == 0 and name not in chosen
        is_needed_for_sizes = is_scalar and not _can_be_optional(graph, node)
        if chosen.get(name, not behind.isdisjoint(named)) or is_needed_for_sizes:
            graph.put(Node(name, "Identity", node.inputs, place=node.place))
            if default is not None and default.size <= 16 and default.dtype != object:
                pins.fixed[name] = default
                if is_needed_for_sizes:
                    pins.decisions[name] = pinned(port, default, "it goes into a shape", f"--ignore_default {port}")
                else:
                    pins.decisions[name] = pinned(port, default, "--use_default names it")
            continue
        shape = node.attrs.get("shape")
        if default is not None and shape is None:
            shape = default.shape
        if default is not None and is_scalar:
            pins.optional[name] = default
            pins.decisions[name] = Decision(f"{port} = {default.tolist()} unless it is fed", kind="optional")
        elif behind and name not in chosen:
            evidence = f"the graph computes only its default from '{Port(min(behind))}'"
            pins.decisions[name] = Decision(f"'{port}' is an input", evidence, f"--use_default {port}")
        graph.put(Node(name, "Input", attrs={"dtype": node.attrs.get("dtype"), "shape": shape}))
    return pins


def pinned(port: Port, value: Array, evidence: str, otherwise: str = "") -> Decision:
    return Decision(f"{port} = {value.tolist()}", evidence, otherwise, "pinned")


def _takes_its_default(model: SourceModel, options: Options) -> dict[str, bool]:
    chosen = {}
    for flag, names in (("--use_default", options.use_default), ("--ignore_default", options.ignore_default)):
        for name in names:
            node = model.graph[resolve_input(name, model, flag)[1].node]
            if node.kind != "InputWithDefault" and flag == "--use_default":
                raise UsageError(f"{flag} names '{name}', which has no default.", "Leave it out.")
            chosen[node.name] = flag == "--use_default"
    return chosen


def _placeholders_behind(graph: SourceGraph, node: Node) -> set[str]:
    """Those whose elements go into its default. One that only gives it a size, as of a zero state, does not count."""

    behind = reach(node.inputs, lambda port: value_operands(graph, port))
    return {port.node for port in behind if graph[port.node].kind == "Input"}


def _can_be_optional(graph: SourceGraph, node: Node) -> bool:
    """A number that goes into a shape cannot, since the layers need their sizes."""
    if not scalars.is_scalar(node):
        return False
    users = (user for name in scalars.steered_by(graph, node.name) for user in graph.users(name))
    return node.attrs["dtype"].kind not in "iu" or not any(user.kind in ("Stack", "Concat") for user in users)


def defaults(model: SourceModel, options: Options, named: Collection[Port]) -> dict[Port, Array]:
    """The constant that each placeholder with a default, and each cut, would be if it were not fed."""
    graph, chosen = model.graph, _takes_its_default(model, options)
    sources = {port: port for port in named if graph[port.node].kind != "Input"}
    sources |= {Port(node.name): node.inputs[0] for node in graph.with_kind("InputWithDefault")}
    translator, found = Translator(graph), {}
    for port, source in sources.items():
        with contextlib.suppress(ConversionError):  # what lies before a cut need not be convertible
            if (rows := constant_rows(translator.value(source))) is not None:
                found[port] = rows
    ignored = [port for port, rows in found.items() if port.node in chosen and rows.ndim and (rows != rows[:1]).any()]
    return {port: rows for port, rows in found.items() if port not in ignored}
