"""Calls are inlined, and the functions of an If, a Case or a While become bodies in the one graph.

Such a node names its functions in its attribute `callees`: else and then, each case, or the test and the step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._base.names import claimed
from rewriter._source.graph import Node, malformed
from rewriter._source.places import Body, Place, Port, Site

_CALLERS = frozenset({"Call", "If", "Case", "While"})

_Inlined: TypeAlias = tuple[list[Port], list[str]]  # the results, and the nodes whose effects count
_Side: TypeAlias = Callable[[Place], _Inlined]


class Function(NamedTuple):
    parameters: list[str]
    body: list[Node]
    results: list[Port]
    effects: list[str]


def inlined(nodes: Sequence[Node], library: Mapping[str, Callable[[], Function]]) -> tuple[list[Node], dict[str, Site]]:
    """The nodes, and the site of each that came out of a function. A function is read only if it is called."""
    if _CALLERS.isdisjoint(node.kind for node in nodes):
        return list(nodes), {}
    inliner = _Inliner(library, nodes)
    limits.check_nodes(inliner.expanded_size(nodes, ()))
    for node in nodes:
        inliner.add(node)
    return inliner.nodes, inliner.sites


def _callees(node: Node) -> Sequence[str]:
    return node.attrs["callees"] if node.kind in _CALLERS else ()


class _Inliner:
    def __init__(self, library: Mapping[str, Callable[[], Function]], top_level: Sequence[Node]) -> None:
        self.nodes: list[Node] = []
        self.sites: dict[str, Site] = {}
        self._library = {name: functools.cache(read) for name, read in library.items()}
        self._sizes: dict[str, int] = {}
        self._taken = {node.name for node in top_level}

    def _function(self, name: str) -> Function:
        if name not in self._library:
            raise malformed(f"the function '{name}' is called but not defined")
        return self._library[name]()

    def expanded_size(self, nodes: Sequence[Node], callers: tuple[str, ...]) -> int:
        """Counted before anything is copied: a few nested calls can stand for billions of nodes."""
        size = len(nodes)
        for name in (name for node in nodes for name in _callees(node)):
            if len(callers) >= limits.NESTING:
                raise LoadError(
                    f"The function '{name}' is recursive or nested more than {limits.NESTING} deep, "
                    "which is the limit.",
                    "Export the model with fewer nested functions.",
                )
            if name not in self._sizes:
                self._sizes[name] = self.expanded_size(self._function(name).body, (*callers, name))
            size += self._sizes[name]
        return size

    def add(self, node: Node) -> None:
        if node.kind not in _CALLERS:
            self.nodes.append(node)
            return
        if not _callees(node) or not (node.inputs or node.kind == "Call"):
            raise malformed(f"'{node.name}' lacks its operands or its functions")
        inline = {"Call": self._call, "If": self._if, "Case": self._case, "While": self._while}[node.kind]
        results, effects = inline(node)
        self.nodes.append(Node(node.name, "Copies", results, effects + node.controls, place=node.place))

    def _new(self, owner: Node, place: Place, kind: str, *inputs: Port, **attrs: Any) -> Node:
        """It waits for all that its owner waits for."""
        name = claimed(f"{owner.name}/{kind}{len(self.nodes)}", self._taken)
        self.nodes.append(Node(name, kind, list(inputs), list(owner.controls), attrs, place))
        return self.nodes[-1]

    def _inline(self, name: str, caller: Node, role: str, arguments: Sequence[Port], place: Place) -> _Inlined:
        function, scope = self._function(name), caller.name + role
        if len(arguments) != len(function.parameters):
            raise malformed(f"'{scope}' passes the wrong number of arguments to '{name}'")
        passed = dict(zip(function.parameters, arguments))
        names = {node.name: claimed(f"{scope}/{node.name}", self._taken) for node in function.body}
        site = self.sites.get(caller.name, Site(caller.name))
        self.sites |= {new: Site(old, name, (*site.callers, site.name)) for old, new in names.items()}
        start = [self._new(caller, place, "Wait").name] if caller.controls else []

        def outside(port: Port) -> Port:
            if port.node in names:
                return Port(names[port.node], port.number)
            if port.node not in passed:
                raise malformed(f"the function '{name}' reads '{port.node}', which does not exist")
            return passed[port.node]

        for node in function.body:
            controls = [outside(Port(control)).node for control in node.controls]
            if names.keys().isdisjoint(node.sources):
                controls += start
            own = (*place, *(body._replace(gate=names[body.gate]) for body in node.place))
            inputs = [*map(outside, node.inputs)]
            self.add(replace(node, name=names[node.name], inputs=inputs, controls=controls, place=own))
        return [*map(outside, function.results)], [outside(Port(effect)).node for effect in function.effects]

    def _call(self, node: Node) -> _Inlined:
        return self._inline(_callees(node)[0], node, "", node.inputs, node.place)

    def _side(self, node: Node, number: int, role: str) -> _Side:
        return functools.partial(self._inline, _callees(node)[number], node, role, node.inputs[1:])

    def _if(self, node: Node) -> _Inlined:
        sides = [self._side(node, 0, "/else"), self._side(node, 1, "/then")]
        return self._branch(node, node.place, node.inputs[0], sides)

    def _case(self, node: Node) -> _Inlined:
        """Halving keeps the branches shallow. An index that is out of range takes the last case."""
        count = len(_callees(node))

        def among(low: int, high: int, place: Place) -> _Inlined:
            def new(kind: str, *inputs: Port, **attrs: Any) -> Port:
                return Port(self._new(node, place, kind, *inputs, **attrs).name)

            if high - low == 1:
                return self._side(node, low, f"/branch{low}")(place)
            middle = high - 1 if high == count else (low + high) // 2
            is_valid = new("Greater", node.inputs[0], new("Constant", value=np.array(-1, "int32")))
            is_low = new("Less", node.inputs[0], new("Constant", value=np.array(middle, "int32")))
            halves = [functools.partial(among, middle, high), functools.partial(among, low, middle)]
            return self._branch(node, place, new("LogicalAnd", is_valid, is_low), halves)

        return among(0, count, node.place)

    def _branch(self, node: Node, place: Place, predicate: Port, sides: Sequence[_Side]) -> _Inlined:
        gate = self._new(node, place, "Condition", predicate).name
        (no, effects), (yes, more) = (inline((*place, Body(gate, side))) for side, inline in enumerate(sides))
        results = [Port(self._new(node, place, "Choose", Port(gate), *pair).name) for pair in zip(no, yes)]
        return results, [gate, *effects, *more]

    def _while(self, node: Node) -> _Inlined:
        gate = claimed(f"{node.name}/LoopCondition", self._taken)
        test, step = ((*node.place, Body(gate, side, is_loop=True)) for side in (0, 1))
        carried = [self._new(node, test, "Carried", initial) for initial in node.inputs]
        current = [Port(each.name) for each in carried]
        condition, _ = self._inline(_callees(node)[0], node, "/cond", current, test)
        self.nodes.append(Node(gate, "LoopCondition", condition, place=test))
        results, effects = self._inline(_callees(node)[1], node, "/body", current, step)
        for variable, result in zip(carried, results):
            following = self._new(node, step, "Copies", result)
            following.controls = effects
            variable.inputs.append(Port(following.name))
        if len(results) != len(carried):
            raise malformed(f"the step of the loop '{node.name}' has the wrong number of results")
        return [Port(self._new(node, node.place, "Last", each, Port(gate)).name) for each in current], []
