"""Calls opened up in a copy of the saved graph, since TensorFlow feeds and prunes only at the top level.

This works on the protobuf and shares nothing with the loader's inlining, whose faults it must expose.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from rewriter._base.names import claimed
from rewriter._front.tensorflow.reference.edits import CALLS, functions_of, results_of
from rewriter._front.tensorflow.reference.repair import node_of
from rewriter._front.tensorflow.tf_import import op_definition
from rewriter._source.places import Site


class Inlining:
    """Opens some calls of the top level, and all the calls inside them. Loops and conditionals stay whole."""

    def __init__(self, graph_def: Any, calls: Iterable[str]) -> None:
        self._graph_def = graph_def
        self._functions = functions_of(graph_def)
        top = {node.name: node for node in graph_def.node}
        self._taken = set(top)
        self._names: dict[tuple[str, ...], str] = {}  # by the path of callers that led to the node
        self._results: dict[str, str] = {}  # each result of an opened call is a node of its own
        pending: list[tuple[tuple[str, ...], Any]] = [((name,), top[name]) for name in sorted(set(calls) & top.keys())]
        while pending:
            pending += self._open(*pending.pop())
        for node in graph_def.node if self._results else ():
            node.input[:] = [self._results.get(name if ":" in name else f"{name}:0", name) for name in node.input]

    def site(self, old: Site) -> Site:
        """Where a node is now."""
        path = (*old.callers, old.name)
        if path in self._names:
            return Site(self._names[path])
        for depth in range(len(old.callers), 1, -1):
            if path[:depth] in self._names:
                return Site(old.name, old.function, (self._names[path[:depth]], *old.callers[depth:]))
        return old

    def tensor(self, old: Site, number: int) -> tuple[Site, int]:
        site = self.site(old)
        if not site.callers and (result := self._results.get(f"{site.name}:{number}")):
            return Site(result), 0
        return site, number

    def _add(self, name: str, op: str, inputs: Iterable[str] = ()) -> Any:
        return self._graph_def.node.add(name=claimed(name, self._taken), op=op, input=inputs)

    def _open(self, path: tuple[str, ...], call: Any) -> list[tuple[tuple[str, ...], Any]]:
        """As in a call, nothing starts before all operands are there, and nothing comes out before all is done."""
        function = self._functions.get(call.attr["f"].func.name if call.op in CALLS else call.op)
        if function is None:
            return []
        passed = {argument.name: tensor for argument, tensor in zip(function.signature.input_arg, call.input)}
        copies = {node.name: self._add(f"{call.name}/{node.name}", node.op) for node in function.node_def}
        start = self._add(f"{call.name}/started", "NoOp", _controls(call.input))
        originals = {node.name: node for node in function.node_def}

        @functools.cache
        def outside(tensor: str) -> str:
            name = node_of(tensor)
            if tensor.startswith("^"):
                return f"^{copies[name].name if name in copies else node_of(passed[name])}"
            if name not in copies:
                return passed[name]
            return f"{copies[name].name}:{self._number(originals[name], tensor)}"

        for node in function.node_def:
            copy = copies[node.name]
            for key in node.attr:
                copy.attr[key].CopyFrom(node.attr[key])
            copy.input.extend(map(outside, node.input))
            if not any(node_of(tensor) in copies for tensor in node.input):
                copy.input.append(f"^{start.name}")
            self._names[*path, node.name] = copy.name
        results = [outside(function.ret[result.name]) for result in function.signature.output_arg]
        for number, (tensor, result) in enumerate(zip(results, function.signature.output_arg)):
            copy = self._add(f"{call.name}/result_{number}", "Identity", [tensor, f"^{call.name}"])
            copy.attr["T"].type = result.type
            self._results[f"{call.name}:{number}"] = copy.name
        effects = [copies[name].name for name in sorted(function.control_ret.values())]
        call.op, call.input[:] = "NoOp", _controls([start.name, *results, *effects])
        call.ClearField("attr")
        call.ClearField("experimental_type")
        return [((*path, name), copy) for name, copy in copies.items()]

    def _number(self, node: Any, tensor: str) -> int:
        """Of the result that a function spells node:result:index."""
        definition = self._functions[node.op].signature if node.op in self._functions else op_definition(node.op)
        spellings = [spelled for spelled, _ in results_of(node, definition)] if definition else []
        return spellings.index(tensor) if tensor in spellings else 0  # an unknown op is never run


def _controls(tensors: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(f"^{node_of(tensor)}" for tensor in tensors))
