"""What a reader makes of a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rewriter._base.errors import UsageError
from rewriter._base.report import Decision
from rewriter._ir.value import Array
from rewriter._source import variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port, Site
from rewriter._source.reference import Approximation, OpenReference


class UnknownTableError(Exception):
    """Why a lookup table's contents are not known."""


class Storage:
    """What a model keeps outside its graph. A format that has checkpoints or assets extends it."""

    expects_values = False  # the format stores them, so an initialiser cannot stand in for one that is missing

    def __init__(self, values: Mapping[str, Array]) -> None:
        self.values = values

    def value(self, variable: str) -> Array | None:
        return self.values.get(variable)

    def lacks(self, variable: str) -> bool:
        """Whether other variables were saved, but not this one."""
        return False

    def why_missing(self) -> tuple[str, str]:
        """Why a variable may have no value, and what to do about that."""
        return "the graph is not frozen", "Convert the checkpoint's .meta file or the SavedModel instead."

    def restored(self, port: Port) -> Array | None:
        """What a result of an op that restores is."""
        return None

    def vocabulary(self, table: Node, filling: Node) -> tuple[Path, Array, Array]:
        """The file with which a node fills a table, and its keys and values."""
        raise UnknownTableError("it is filled from a file")


class Aliases(NamedTuple):
    """Further names that users know the tensors by."""

    ends: Mapping[Port, Port]
    scope: str = ""  # what the graph's names have in front of theirs, for the tensors in between


@dataclass
class SourceModel:
    kind: str  # of file, in words
    graph: SourceGraph
    reference: OpenReference
    storage: Storage
    node_count: int
    inlined: Mapping[str, Site]  # the nodes that came out of functions
    inputs: dict[str, Port] = field(default_factory=dict)  # the signature, if there is one
    outputs: dict[str, Port] = field(default_factory=dict)
    other_signatures: list[Port] = field(default_factory=list)  # their outputs
    other_signature_names: tuple[str, ...] = ()
    aliases: Aliases = field(default_factory=lambda: Aliases({}))
    decisions: list[Decision] = field(default_factory=list)
    doubts: Sequence[str] = ()  # why even the reference may not be what the file meant to its writer
    approximation: Approximation | None = None
    # What the result keeps, where the source is ONNX already:
    opset: int | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    description: str = ""
    axis_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by input tensor. Some are empty.

    def find(self, name: str, signature: Mapping[str, Port]) -> Port | None:
        """A tensor, by its name in the signature or in the graph, or by an alias."""
        port = Port.parse(name)
        if name in signature:
            return signature[name]
        if port in self.aliases.ends:  # before the graph's names, since a variable may be called x too
            return self.aliases.ends[port]
        if port.node in self.graph:
            return port
        if port.node in signature and not port.number:
            return signature[port.node]
        inner = Port(self.aliases.scope + port.node, port.number)
        return inner if inner.node in self.graph else None

    def tensor(self, name: str, is_input: bool) -> str | None:
        """The tensor that an input or an output of this name stands for, if there is one."""
        port = self.find(name, self.inputs if is_input else self.outputs)
        if port is None or port.node not in self.graph or variable_ops.is_variable(self.graph[port.node].op):
            return None
        return str(port)


def chosen_signature(offered: Iterable[str], name: str | None) -> str | None:
    names = sorted(offered)
    if name is None and len(names) <= 1:
        return names[0] if names else None
    wanted = name or "serving_default"
    if wanted not in names:
        choices = [{"signature_def": other} for other in names if name is None]
        hint = f"Give --signature_def one of: {'; '.join(names)}." if names else "Leave --signature_def out."
        raise UsageError(f"The model has no signature '{wanted}'.", hint, choices)
    return wanted
