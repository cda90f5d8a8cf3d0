"""Traversal and rewriting. Chains are thousands of values deep, so nothing here recurses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TypeAlias, TypeVar

from rewriter._ir.value import Value

Users: TypeAlias = Mapping[Value, Sequence[Value]]
Make: TypeAlias = Callable[[Value, Sequence[Value]], Value]  # a value anew, from the old one and its new operands
Vertex = TypeVar("Vertex", bound=Hashable)


def ordered(
    roots: Iterable[Vertex], operands: Callable[[Vertex], Sequence[Vertex]] = attrgetter("inputs")
) -> list[Vertex]:
    """The roots and all that they need, each after its operands."""
    result: list[Vertex] = []
    seen: set[Vertex] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        path, rests = [root], [iter(operands(root))]
        while path:
            for operand in rests[-1]:
                if operand not in seen:
                    seen.add(operand)
                    path.append(operand)
                    rests.append(iter(operands(operand)))
                    break
            else:
                rests.pop()
                result.append(path.pop())
    return result


def needed(roots: Iterable[Value]) -> Sequence[Value]:
    """`ordered`, for a whole program. Stage after stage asks about the same roots, so the last answer is kept."""
    key = tuple(roots)
    if not key:
        return ()
    graph = key[0].graph
    if graph.last_walk[0] != key:
        graph.last_walk = key, tuple(ordered(key))
    return graph.last_walk[1]


def reach(starts: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]]) -> set[Vertex]:
    """networkx searches from one source at a time, which would be quadratic here."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        for other in neighbours(pending.pop()):
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen


def beneath(value: Value, passed: Collection[object]) -> Value:
    """What lies under any number of these ops, by their first operands."""
    while value.op in passed:
        value = value.inputs[0]
    return value


def since(earlier: Value, later: Value) -> list[Value]:
    """What `later` needs, without looking behind any value as old as `earlier`."""
    return ordered([later], lambda value: value.inputs if value.index > earlier.index else ())


def users_of(values: Iterable[Value]) -> Users:
    users: dict[Value, list[Value]] = defaultdict(list)
    for value in values:
        for operand in value.inputs:
            users[operand].append(value)
    return users


def rebuilt(value: Value, inputs: Sequence[Value]) -> Value:
    if all(new is old for new, old in zip(inputs, value.inputs)):
        return value
    with value.beside():
        return value.graph.op(value.op, *inputs, **value.attrs)


def rewrite(
    roots: Sequence[Value], replacements: Mapping[Value, Value] | None = None, make: Make = rebuilt
) -> list[Value]:
    """The roots, with every value made anew from its rewritten inputs.

    A replacement is rewritten in its turn, so it must not depend on the value that it replaces.
    """
    new = rewritten(roots, replacements or {}, make)
    return [new[root] for root in roots]


def rewritten(roots: Sequence[Value], replace: Mapping[Value, Value], make: Make) -> dict[Value, Value]:
    """What became of each value that the roots need."""
    new: dict[Value, Value] = {}
    for value in ordered(roots, lambda value: (replace[value],) if value in replace else value.inputs):
        if value in replace:
            new[value] = new[replace[value]]
            continue
        with value.beside():
            new[value] = make(value, [new[operand] for operand in value.inputs])
    return new


def substitute(roots: Sequence[Value], given: Mapping[Value, Value]) -> list[Value]:
    """The roots, with the given values put in as they are."""
    return rewrite(roots, make=lambda value, inputs: given.get(value) or rebuilt(value, inputs))
