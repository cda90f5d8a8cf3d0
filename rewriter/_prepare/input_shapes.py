"""The shape of a placeholder that declares too little, as far as the ops tell it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rewriter._base.errors import ConversionError
from rewriter._base.report import Decision
from rewriter._ir import ops, walk
from rewriter._ir.demands import demanded_sizes, likely_sizes, scaled_widths
from rewriter._ir.program import Program
from rewriter._ir.sizes import Symbol, fixed_part
from rewriter._ir.value import Value
from rewriter._lower.translator import Translator
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port

_RANKS = range(6)


class InputShapes:
    def __init__(self, graph: SourceGraph, roots: Sequence[Port], scalars: Collection[str]) -> None:
        self._graph, self._roots = graph, roots
        self._guessed: set[str] = set()  # the ops allow other shapes too
        self._unknown: dict[str, list[int]] = {}  # nothing tells their rank; with the least ones that fit
        shapeless = [node for node in graph.with_kind("Input") if node.attrs.get("shape") is None]
        needed = graph.upstream((port.node for port in roots), controls=False) if shapeless else set()
        self._shapeless = [node for node in shapeless if node.name in needed]
        for node in (node for node in self._shapeless if node.name in scalars):
            node.attrs["shape"] = ()
        for may_guess in (False, True):  # what is certain narrows the choice for the others
            for node in (node for node in self._shapeless if node.attrs.get("shape") is None):
                self._find_rank(node, may_guess)

    def translated(self, frees_time: bool) -> Translator:
        """A translator that holds the roots, with every size fixed that has only one possible value."""
        while True:
            translator = Translator(self._graph, True, frees_time)
            results = [*map(translator.value, self._roots)]
            if not self._fix(demanded_sizes(results)) and not self._guess_sizes(results):
                return translator

    def decisions(self, program: Program) -> list[Decision]:
        guessed = {name: x for name, x in program.inputs.items() if x.attrs["name"] in self._guessed}
        shapes = {name: [size or -1 for size in fixed_part(x.dims)] for name, x in guessed.items()}
        return [Decision(f"'{name}' has the shape {shapes[name]}", "the ops suggest it", "--inputs") for name in shapes]

    def unknown(self, program: Program) -> dict[str, list[int]]:
        own = {name: x.attrs["name"] for name, x in program.inputs.items()}
        return {name: self._unknown[own[name]] for name in own if own[name] in self._unknown}

    def _fix(self, sizes: Mapping[Symbol, int]) -> bool:
        for symbol, size in sizes.items():
            attrs = self._graph[symbol.origin.attrs["name"]].attrs
            attrs["shape"] = tuple(size if axis == symbol.axis else old for axis, old in enumerate(attrs["shape"]))
        return bool(sizes)

    def _guess_sizes(self, results: Sequence[Value]) -> bool:
        names = {node.name for node in self._shapeless}
        sizes = likely_sizes(results) if names else {}
        sizes = {symbol: size for symbol, size in sizes.items() if symbol.origin.attrs["name"] in names}
        if any(None in (node.attrs.get("shape") or ())[1:][-1:] for node in self._graph.with_kind("Input")):
            sizes = scaled_widths(results) | sizes
        self._guessed |= {symbol.origin.attrs["name"] for symbol in sizes}
        return self._fix(sizes)

    def _find_rank(self, node: Node, may_guess: bool) -> None:
        trials = {rank: self._trial(node, rank) for rank in _RANKS}
        furthest = max(progress for progress, _ in trials.values())
        fitting = {rank: readers for rank, (progress, readers) in trials.items() if progress == furthest}
        node.attrs["shape"] = (None,) * min(fitting) if len(fitting) == 1 else None
        if len(fitting) > 1 and may_guess:
            node.attrs["shape"] = _likely_shape(node, fitting)
            if node.attrs["shape"] is None:
                self._unknown[node.name] = sorted(fitting)[: 2 if 0 in fitting else 1]
            else:
                self._guessed.add(node.name)

    def _trial(self, node: Node, rank: int) -> tuple[float, list[Value]]:
        """How far translation gets at this rank, and where the input goes once it has been copied or scaled."""
        node.attrs["shape"] = (None,) * rank
        translator = Translator(self._graph)
        try:
            results = [*map(translator.value, self._roots)]
        except ConversionError:
            return len(translator.known), []
        users, x = walk.users_of(walk.ordered(results)), translator.value(Port(node.name))

        def is_own(value: Value) -> bool:
            return value.op in (ops.Cast, ops.Assume) or (value.op in ops.ELEMENTWISE and _is_alone(value))

        own = walk.ordered([x], lambda value: [*filter(is_own, users[value])])
        readers = [user for value in own for user in users[value] if user not in own and user.op is not ops.Dim]
        if rank == 0:  # a branch takes only a scalar, so what it is compared with is one
            tests = [user for user in readers if user.op in ops.PREDICATES and users[user]]
            readers = [user for user in readers if user not in tests] + [user for test in tests for user in users[test]]
        return float("inf"), [*readers, *(value for value in own if value in results)]


def _is_alone(value: Value) -> bool:
    return sum(x.const is None or x.shape != () for x in value.inputs) == 1


def _likely_shape(node: Node, fitting: Mapping[int, Sequence[Value]]) -> tuple[int | None, ...] | None:
    readers = fitting[max(fitting)]
    if readers and all(user.op is ops.Reshape and user.rank in fitting for user in readers):
        return fixed_part(readers[0].dims)  # the shape that it is given at once
    is_whole = node.attrs["dtype"].kind in "iu"
    if is_whole and any(user.op in (ops.Less, ops.ReverseSequence) for user in fitting.get(1, ())):
        return (None,)  # the lengths of the rows
    least = min(fitting)
    if least:
        return (None,) * least  # a runtime refuses another rank, but onnxruntime takes anything for a scalar
    return () if fitting[0] and all(user.op in (ops.Choose, ops.Stack) for user in fitting[0]) else None
