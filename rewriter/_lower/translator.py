"""Lowering on demand: only what a requested tensor reads is looked at."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from rewriter._base import limits
from rewriter._base.errors import ConversionError, first_line
from rewriter._ir import build, ops
from rewriter._ir.factory import Factory
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import BOOL, Array, Graph, Scope, Value, Within
from rewriter._lower.loops import is_invariant, lower_loop
from rewriter._lower.measures import Measures
from rewriter._lower.nodes import has_rule, lower_node
from rewriter._lower.refusals import refused_results
from rewriter._source.graph import Node, SourceGraph, SourceLoop
from rewriter._source.places import Port

# Wrong counts, types and shapes in a damaged file surface in all these forms.
_DAMAGE = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_CONTROL = frozenset({"Choose", "Carried", "Last"})


class Translator:
    def __init__(self, source: SourceGraph, is_final: bool = False, measures: bool = False) -> None:
        """The final one makes the program itself. It goes on past a node that fails, so that all can be named."""
        self.source, self._is_final = source, is_final
        self.graph: Graph = Factory()
        self._measures = Measures(self.graph) if measures else None
        self.known: dict[str, Sequence[Value]] = {}  # the results of each node; may be given beforehand
        self._iterations: tuple[Value, ...] = ()

    @functools.cached_property
    def _loops(self) -> dict[str, SourceLoop]:
        return self.source.loops()

    def value(self, port: Port) -> Value:
        known, origin = self.known, self.source.origin
        port = origin(port)
        path = [] if port.node in known else [self._visit(port.node)]
        entered = {port.node}
        while path:
            node, rest, operands = path[-1]
            for operand in rest:
                operands.append(operand := origin(operand))
                if operand.node not in known:
                    if operand.node in entered:
                        raise self._invalid(node, "it lies on a cycle that is not a well-formed loop")
                    entered.add(operand.node)
                    path.append(self._visit(operand.node))
                    break
            else:
                path.pop()
                self._lower(node, [*map(self._result, operands)])
        return self._result(port)

    def constant(self, port: Port) -> Array | None:
        try:
            return self.value(port).const
        except ConversionError:
            return None

    def _visit(self, name: str) -> tuple[Node, Iterator[Port], list[Port]]:
        """A node, the operands that are still to be lowered, and a list for those that have been."""
        node = self.source.nodes[name]
        return node, self._control_operands(node) if node.kind in _CONTROL else iter(node.inputs), []

    def _result(self, port: Port) -> Value:
        values = self.known[port.node]
        if port.number >= len(values):
            raise self._invalid(self.source[port.node], f"its result {port.number} is used, but is not available")
        return values[port.number]

    def _control_operands(self, node: Node) -> Iterator[Port]:
        if node.kind == "Last":
            yield from self._loops[node.inputs[1].node].captured
        elif node.kind == "Carried":
            if not is_invariant(node, self.source):
                raise self._invalid(node, "a tensor inside a loop cannot be an input or an output")
            yield node.inputs[0]
        else:  # the gate is lowered before the rest is asked for: a side that never runs may be invalid
            yield node.inputs[0]
            decided = self.value(node.inputs[0]).scalar
            yield from node.inputs[1:] if decided is None else [node.inputs[2 if decided else 1]]

    def _lower(self, node: Node, inputs: Sequence[Value]) -> None:
        depth = sum(not body.is_a_test for body in node.place) if node.place else 0
        with Within(self.graph, Scope(self.source.saved_name(node.name), depth, self._iterations)):
            try:
                if node.kind in _CONTROL:
                    self.known.update(self._control_results(node, inputs))
                elif self._measures:
                    self.known[node.name] = self._measures.lower(node, inputs)
                else:
                    self.known[node.name] = lower_node(self.graph, node, inputs)
            except (NoFormError, *_DAMAGE) as error:
                reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
                if not self._is_final or not has_rule(node):
                    raise self._invalid(node, reason) from error
                refusal = error if isinstance(error, NoFormError) else NoFormError(f"cannot be converted: {reason}")
                self.known[node.name] = refused_results(self.graph, node, inputs, refusal)

    def _control_results(self, node: Node, inputs: Sequence[Value]) -> Mapping[str, Sequence[Value]]:
        if node.kind == "Last":  # a loop gives all of them at once
            gate = node.inputs[1]
            inside = functools.partial(self._inside, self._loops[gate.node])
            return lower_loop(gate, self._loops[gate.node], self.source, self.value, inside)
        if len(inputs) < 3:  # an invariant, or the side that a constant has chosen
            return {node.name: inputs[-1:]}
        predicate, no, yes = inputs
        return {node.name: [build.apply(ops.Choose, build.cast(predicate, BOOL), yes, no, conditional=node.inputs[0])]}

    def _inside(
        self, parts: SourceLoop, iteration: Value, variables: dict[str, Sequence[Value]]
    ) -> Callable[[Port], Value]:
        if len(self._iterations) >= limits.NESTING:
            raise ValueError(f"its loop needs its own result, or is nested more than {limits.NESTING} deep")
        inner = copy.copy(self)
        inner._iterations = (*self._iterations, iteration)
        captured = (self.source.origin(port).node for port in parts.captured)
        inner.known = {name: self.known[name] for name in captured} | variables
        return inner.value

    def tensor_names(self, saved: Collection[str]) -> dict[Value, str]:
        """For each value, a tensor of the file that holds it whichever branches are taken."""
        by_node: dict[str, Sequence[Value | None]] = dict(self.known)
        for node in self.source.with_kind("Copies"):
            origins = (self.source.origin(Port(node.name, number)) for number in range(len(node.inputs)))
            by_node[node.name] = [_item(self.known.get(origin.node, ()), origin.number) for origin in origins]
        found: dict[Value, str] = {}
        for name, values in by_node.items():
            if name in saved and not self.source[name].place:
                for number, value in enumerate(values):
                    if value and value.const is None and not value.loops and value.dtype is not None:
                        found.setdefault(value, f"{name}:{number}")
        return found

    def _invalid(self, node: Node, reason: str) -> ConversionError:
        return ConversionError(
            f"The node '{self.source.saved_name(node.name)}' ({node.label}) cannot be converted: {reason}.",
            "Check the shapes given with --inputs, or cut the node off with --inputs or --outputs.",
        )


def _item(values: Sequence[Value], number: int) -> Value | None:
    return values[number] if number < len(values) else None
