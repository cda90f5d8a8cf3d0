"""Translation on demand: only what a requested tensor reads is looked at."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rewriter._base import limits
from rewriter._base.errors import ConversionError, first_line
from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.translate import results  # noqa: F401  (it loads the rules)
from rewriter._front.tensorflow.translate.frames import Frame, find_frames, is_invariant, raise_loop
from rewriter._front.tensorflow.translate.guards import ENTERS, EXITS, MERGES, SWITCHES, Guards
from rewriter._front.tensorflow.translate.measures import Measures
from rewriter._front.tensorflow.translate.nodes import RULES, translate_node
from rewriter._front.tensorflow.translate.refusals import refused_results
from rewriter._ir import build, ops
from rewriter._ir.factory import Factory
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import BOOL, Array, Graph, Scope, Value, Within

_PLUMBING = (*SWITCHES, *ENTERS, "NextIteration", "LoopCond")
# Wrong counts, types and shapes in a damaged file surface in all these forms.
_DAMAGE = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_CONTROL = frozenset({*_PLUMBING, *MERGES, *EXITS})


class Translator:
    def __init__(
        self, source: SourceGraph, graph: Graph | None = None, scoped: bool = False, measures: bool = False
    ) -> None:
        """`scoped` is for the program itself: it notes how deep in branches a value lies, and goes on past errors."""
        self._is_scoped = scoped
        self._iterations: tuple[Value, ...] = ()
        self.source = source
        self.graph: Graph = graph or Factory()
        self._measures = Measures(self.graph) if measures else None
        self.known: dict[str, Sequence[Value]] = {}  # the results of each node; may be given beforehand
        self._outer: Translator | None = None
        self._depth = 0

    @functools.cached_property
    def guards(self) -> Guards:
        return self._outer.guards if self._outer else Guards(self.source)

    @functools.cached_property
    def _frames(self) -> dict[str, Frame]:
        return self._outer._frames if self._outer else find_frames(self.source)

    @functools.cached_property
    def _invariants(self) -> dict[str, Port]:
        """The first value of each loop variable that never changes, by its Merge."""
        variables = (variable for frame in self._frames.values() for variable in frame.variables)
        return {variable.head: variable.initial for variable in variables if is_invariant(variable, self.source)}

    def value(self, port: Port) -> Value:
        port = self.source.origin(port)
        known, origin = self.known, self.source.origin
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
                self._translate(node, [*map(self._result, operands)])
        return self._result(port)

    def _visit(self, name: str) -> tuple[Node, Iterator[Port], list[Port]]:
        """A node, the operands that are still to be translated, and a list for those that have been."""
        node = self.source.nodes[name]
        return node, iter(self._control_operands(node) if node.op in _CONTROL else node.inputs), []

    def constant(self, port: Port) -> Array | None:
        try:
            return self.value(port).const
        except ConversionError:
            return None

    def _result(self, port: Port) -> Value:
        values = self.known[port.node]
        if port.number >= len(values):
            raise self._invalid(self.source[port.node], f"its result {port.number} is used, but is not available")
        return values[port.number]

    def _control_operands(self, node: Node) -> Iterable[Port]:
        if node.op in EXITS and node.name in self._frames:
            return [port for enter in self._frames[node.name].enters for port in enter.inputs]
        if node.op in MERGES:
            if node.name in self._invariants:
                return [self._invariants[node.name]]
            if any(self.source[port.node].op == "NextIteration" for port in node.inputs):
                raise self._invalid(node, "a tensor inside a loop cannot be an input or an output")
            return self._merged(node)
        return node.inputs[:1] if node.op in SWITCHES else node.inputs

    def _merged(self, node: Node) -> Iterator[Port]:
        """The predicate comes first, and is translated before the rest is asked for: a dead branch may be invalid."""
        branches = [branch for port in node.inputs for branch in self.guards.of_port(port)[-1:]]
        if len(node.inputs) != 2 or len(branches) != 2:
            yield from node.inputs
            return
        yield branches[0].predicate
        decided = self.value(branches[0].predicate).scalar
        taken = [
            port for port, branch in zip(node.inputs, branches) if decided is not None and branch.side == bool(decided)
        ]
        yield from taken if len(taken) == 1 else node.inputs

    def _translate(self, node: Node, inputs: Sequence[Value]) -> None:
        depth = len(self.guards.of_node(node.name)) if self._is_scoped else 0
        with Within(self.graph, Scope(self.source.saved_name(node.name), depth, self._iterations)):
            self._translate_here(node, inputs)

    def _translate_here(self, node: Node, inputs: Sequence[Value]) -> None:
        try:
            if node.op in _CONTROL:
                self.known.update(self._control_results(node, inputs))
            elif self._measures:
                self.known[node.name] = self._measures.translate(node, inputs)
            else:
                self.known[node.name] = translate_node(self.graph, node, inputs)
        except (NoFormError, *_DAMAGE) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            if not self._is_scoped or node.op not in RULES:
                raise self._invalid(node, reason) from error
            refusal = error if isinstance(error, NoFormError) else NoFormError(f"cannot be converted: {reason}")
            self.known[node.name] = refused_results(self.graph, node, inputs, refusal)

    def _control_results(self, node: Node, inputs: Sequence[Value]) -> Mapping[str, Sequence[Value]]:
        if node.op in EXITS:  # a loop gives all of its exits at once
            return raise_loop(self._frames[node.name], self.source, self.value, self._inside)
        return {node.name: [self._choice(node, inputs)] if node.op in MERGES else [inputs[0]] * 2}

    def _inside(self, frame: Frame, iteration: Value, variables: dict[str, Sequence[Value]]) -> Translator:
        if self._depth >= limits.NESTING:
            raise ValueError(f"its loop needs its own result, or is nested more than {limits.NESTING} deep")
        inner = Translator(self.source, self.graph, self._is_scoped)
        inner._iterations = (*self._iterations, iteration)
        inner._outer, inner._depth, inner._measures = self, self._depth + 1, self._measures
        inner.known = {enter.name: [self.value(enter.inputs[0])] for enter in frame.enters} | variables
        return inner

    def _choice(self, node: Node, inputs: Sequence[Value]) -> Value:
        if len(inputs) == 1:
            return inputs[0]
        sides = [branch.side for port in node.inputs for branch in self.guards.of_port(port)[-1:]]
        if sorted(sides) != [0, 1] or len(node.inputs) != 2:
            raise ValueError("it does not join the two branches of one conditional")
        predicate, *branches = inputs
        if len(branches) == 1:
            return branches[0]
        return build.apply(
            ops.Choose,
            build.cast(predicate, BOOL),
            branches[sides.index(1)],
            branches[sides.index(0)],
            conditional=self.guards.of_port(node.inputs[0])[-1].predicate,
        )

    def tensor_names(self, is_saved: Callable[[str], bool]) -> dict[Value, str]:
        """For each value, a tensor of the file that holds it whichever branches are taken."""
        found: dict[Value, str] = {}
        by_node: dict[str, Sequence[Value | None]] = dict(self.known)
        for node in self.source.with_op("IdentityN"):
            origins = (self.source.origin(Port(node.name, number)) for number in range(len(node.inputs)))
            by_node[node.name] = [_item(self.known.get(origin.node, ()), origin.number) for origin in origins]
        unnamed = {node.name for node in self.source.with_op(*_PLUMBING)} | self.guards.guarded()
        for name in filter(is_saved, by_node):
            if name not in unnamed:
                for number, value in enumerate(by_node[name]):
                    if value and value.const is None and not value.loops and value.dtype is not None:
                        found.setdefault(value, f"{name}:{number}")
        return found

    def _invalid(self, node: Node, reason: str) -> ConversionError:
        return ConversionError(
            f"The node '{self.source.saved_name(node.name)}' ({node.op}) cannot be converted: {reason}.",
            "Check the shapes given with --inputs, or cut the node off with --inputs or --outputs.",
        )


def _item(values: Sequence[Value], number: int) -> Value | None:
    return values[number] if number < len(values) else None
