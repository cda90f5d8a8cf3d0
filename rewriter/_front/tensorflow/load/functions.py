"""Function calls are inlined, and If, Case and While lowered, so that later stages meet one form of each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._front.tensorflow.load.graph import Node, malformed
from rewriter._front.tensorflow.places import Port, Site
from rewriter._front.tensorflow.translate.results import result_position

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IFS = ("If", "StatelessIf")
_CASES = ("Case", "StatelessCase")
_WHILES = ("While", "StatelessWhile")
_FUNCTION_ATTRIBUTES = {
    **dict.fromkeys(_CALLS, ("f",)),
    **dict.fromkeys(_IFS, ("else_branch", "then_branch")),
    **dict.fromkeys(_WHILES, ("cond", "body")),
}

_Lowered: TypeAlias = tuple[list[Port], list[str]]  # the results, and the nodes whose effects count
_Side: TypeAlias = Callable[[Sequence[Port], str], _Lowered]  # from its operands, and the node that starts it


class Function(NamedTuple):
    parameters: list[str]
    body: list[Node]
    results: list[Port]
    effects: list[str]


def flatten(graph_def: Any) -> tuple[list[Node], dict[str, Site]]:
    """The nodes, and the site of each that came out of a function."""
    limits.check_nodes(len(graph_def.node))
    protos = {function.signature.name: function for function in graph_def.library.function}
    library = {name: functools.partial(_read_function, proto, protos) for name, proto in protos.items()}
    return inlined([Node.read(proto) for proto in graph_def.node], library)


def inlined(nodes: Sequence[Node], library: Mapping[str, Callable[[], Function]]) -> tuple[list[Node], dict[str, Site]]:
    """A function of the library is read only if it is called."""
    if not library and {node.op for node in nodes}.isdisjoint([*_FUNCTION_ATTRIBUTES, *_CASES]):
        return list(nodes), {}
    inliner = _Inliner(library, nodes)
    limits.check_nodes(inliner.expanded_size(nodes, ()))
    for node in nodes:
        inliner.add(node)
    return inliner.nodes, inliner.sites


def _read_function(proto: Any, library: Collection[str]) -> Function:
    ops = {node.name: node.op for node in proto.node_def}

    def port(text: str) -> Port:
        """Inside a function, a tensor is written node:result:index."""
        name, *place = text.split(":")
        if len(place) != 2 or not place[1].isdecimal():
            return Port(name)
        op = ops.get(name, "Const")
        return Port(name, (0 if op in library else result_position(op, place[0])) + int(place[1]))

    return Function(
        [argument.name for argument in proto.signature.input_arg],
        [Node.read(node, port) for node in proto.node_def],
        [port(proto.ret.get(out.name, "")) for out in proto.signature.output_arg],
        sorted(proto.control_ret.values()),
    )


class _Inliner:
    def __init__(self, library: Mapping[str, Callable[[], Function]], top_level: Sequence[Node]) -> None:
        self.nodes: list[Node] = []
        self.sites: dict[str, Site] = {}
        self._library = library
        self._functions: dict[str, Function] = {}
        self._sizes: dict[str, int] = {}
        self._taken = {node.name for node in top_level}

    def _function(self, name: str) -> Function:
        if name not in self._library:
            raise malformed(f"the function '{name}' is called but not defined")
        if name not in self._functions:
            self._functions[name] = self._library[name]()
        return self._functions[name]

    def _callees(self, node: Node) -> list[str]:
        if node.op in self._library:
            return [node.op]
        if node.op in _CASES:
            return [getattr(branch, "name", "") for branch in node.attrs.get("branches", ())]
        return [getattr(node.attrs.get(key), "name", "") for key in _FUNCTION_ATTRIBUTES.get(node.op, ())]

    def expanded_size(self, nodes: Sequence[Node], callers: tuple[str, ...]) -> int:
        """Counted before anything is copied: a few nested calls can stand for billions of nodes."""
        size = len(nodes)
        for name in (name for node in nodes for name in self._callees(node)):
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
        callees = self._callees(node)
        if not callees:
            self.nodes.append(node)
            return
        if node.op in _IFS:
            results, effects = self._lower_if(node, callees)
        elif node.op in _CASES:
            results, effects = self._lower_case(node, callees)
        elif node.op in _WHILES:
            results, effects = self._lower_while(node, *callees)
        else:
            start = self._new(node, "start", "NoOp", [], node.controls)
            results, effects = self._inline(callees[0], node, "", node.inputs, start.node)
        self.nodes.append(Node(node.name, "IdentityN", results, effects + node.controls))

    def _unique(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _new(
        self, owner: Node, role: str, op: str, inputs: list[Port], controls: Sequence[str] = (), **attrs: Any
    ) -> Port:
        self.nodes.append(Node(self._unique(f"{owner.name}/{role}"), op, inputs, list(controls), attrs))
        return Port(self.nodes[-1].name)

    def _inline(self, name: str, caller: Node, role: str, arguments: Sequence[Port], start: str) -> _Lowered:
        function, scope = self._function(name), caller.name + role
        if len(arguments) != len(function.parameters):
            raise malformed(f"'{scope}' passes the wrong number of arguments to '{name}'")
        passed = dict(zip(function.parameters, arguments))
        names = {node.name: self._unique(f"{scope}/{node.name}") for node in function.body}
        site = self.sites.get(caller.name, Site(caller.name))
        self.sites |= {new: Site(old, name, (*site.callers, site.name)) for old, new in names.items()}

        def outside(port: Port) -> Port:
            if port.node in names:
                return Port(names[port.node], port.number)
            if port.node not in passed:
                raise malformed(f"the function '{name}' reads '{port.node}', which does not exist")
            return passed[port.node]

        for node in function.body:
            controls = [outside(Port(control)).node for control in node.controls]
            controls += [start] * all(source not in names for source in node.sources)
            self.add(Node(names[node.name], node.op, [*map(outside, node.inputs)], controls, node.attrs))
        return [*map(outside, function.results)], [outside(Port(effect)).node for effect in function.effects]

    def _lower_if(self, node: Node, branches: Sequence[str]) -> _Lowered:
        if not node.inputs:
            raise malformed(f"'{node.name}' has no condition")
        condition = self._new(node, "condition", "Identity", node.inputs[:1])  # its own, which tells two Ifs apart
        sides = [self._branch(name, node, role) for name, role in zip(branches, ("/else", "/then"))]
        return self._choose(node, condition, node.inputs, sides)

    def _lower_case(self, node: Node, branches: Sequence[str]) -> _Lowered:
        """Halving keeps the Ifs shallow. An index that is out of range takes the last branch."""

        def among(low: int, high: int, operands: Sequence[Port], start: str) -> _Lowered:
            if high - low == 1:
                return self._branch(branches[low], node, f"/branch{low}")(operands, start)
            middle = high - 1 if high == len(branches) else (low + high) // 2
            bounds = (self._new(node, "bound", "Const", [], [start], value=np.array(n, "int32")) for n in (-1, middle))
            tests = [self._new(node, "test", op, [operands[0], n]) for op, n in zip(("Greater", "Less"), bounds)]
            halves = [functools.partial(among, middle, high), functools.partial(among, low, middle)]
            return self._choose(node, self._new(node, "condition", "LogicalAnd", tests), operands, halves)

        if not node.inputs:
            raise malformed(f"'{node.name}' has no index")
        return among(0, len(branches), node.inputs, self._new(node, "start", "NoOp", [], node.controls).node)

    def _branch(self, name: str, node: Node, role: str) -> _Side:
        return lambda operands, start: self._inline(name, node, role, operands[1:], start)

    def _choose(self, node: Node, condition: Port, operands: Sequence[Port], sides: Sequence[_Side]) -> _Lowered:
        switches = [self._new(node, "switch", "Switch", [x, condition], node.controls) for x in operands]
        ends = []
        for side, lower in enumerate(sides):
            inside = [Port(switch.node, side) for switch in switches]
            start = self._new(node, "pivot", "Identity", inside[:1])
            results, effects = lower(inside, start.node)
            ends.append([*results, self._new(node, "done", "Identity", [start], effects)])
        *results, done = (self._new(node, "merge", "Merge", list(pair)) for pair in zip(*ends))
        return results, [done.node]

    def _lower_while(self, node: Node, condition: str, body: str) -> _Lowered:
        frame = node.name.encode()
        heads = []
        for initial in node.inputs:
            enter = self._new(node, "enter", "Enter", [initial], node.controls, frame_name=frame)
            self._new(node, "merge", "Merge", [enter])
            heads.append(self.nodes[-1])
        if not heads:
            raise malformed(f"the loop '{node.name}' has no variables")
        current = [Port(head.name) for head in heads]
        test, _ = self._inline(condition, node, "/cond", current, heads[0].name)
        going = self._new(node, "going", "LoopCond", test)
        switches = [self._new(node, "switch", "Switch", [value, going]) for value in current]
        inside = [self._new(node, "inside", "Identity", [Port(switch.node, 1)]) for switch in switches]
        results, effects = self._inline(body, node, "/body", inside, inside[0].node)
        for head, result in zip(heads, results):
            head.inputs.append(self._new(node, "next", "NextIteration", [result], effects))
        exits = [self._new(node, "exit", "Exit", [switch]) for switch in switches]
        return exits, []
