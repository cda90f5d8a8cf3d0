"""A period, followed backwards and forwards for as long as the graph repeats it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from rewriter._ir import build, ops
from rewriter._ir.sizes import Free, Size, absorbs_shape
from rewriter._ir.value import BOOL, Value
from rewriter._repeat.likeness import Likeness, may_fail, operands, operation, same_type
from rewriter._repeat.period import Link, Role

_DEEPEST_GUESS = 6


class Columns:
    """The value of each role by period. The period of the examples is number 0."""

    def __init__(self, likeness: Likeness, roles: Sequence[Role]) -> None:
        self.roles, self._likeness = roles, likeness
        # What the steps read. Before a role's first period that is an initial state, of any making.
        self.values = [{-age: x for age, x in enumerate((role.example, *role.waiting))} for role in roles]
        # The operands, in the example's order, for each period in which the role is really there.
        self.operands: list[dict[int, Sequence[Value]]] = [{} for _ in roles]
        self._follow_backwards()
        if self.is_sound:
            self._follow_forwards()

    @property
    def is_sound(self) -> bool:
        return all(0 in column for column in self.operands)

    def _follow_backwards(self) -> None:
        slack = 1 + sum({link.delay for role in self.roles for link in role.links if link})
        for time in itertools.count(0, -1):
            found = [self._step_back(number, time) for number in reversed(range(len(self.roles)))]
            slack -= not all(found)
            if not any(found) or slack < 0:
                return

    def _step_back(self, number: int, time: int) -> bool:
        value = self.values[number].get(time)
        if value is None or (time and time + 1 not in self.operands[number]):
            return False
        found = self._fitting_operands(number, time, value)
        if found is not None:
            self._record(number, time, value, found)
        return found is not None

    def _follow_forwards(self) -> None:
        for time in itertools.count(1):
            taken: set[Value] = set()
            for number in range(len(self.roles)):
                self._step_forward(number, time, taken)
            if not taken:
                return

    def _step_forward(self, number: int, time: int, taken: set[Value]) -> None:
        role = self.roles[number]
        read = [self.values[link.role].get(time - link.delay) for link in role.links if link]
        if time - 1 not in self.operands[number] or not read or read[0] is None or None in read:
            return
        users = [user for user in self._likeness.users[read[0]] if user not in taken]
        fitting = {user: found for user in users if (found := self._fitting_operands(number, time, user))}
        if fitting:
            best, *others = fitting
            if others:
                best = max(fitting, key=lambda user: self._likeness.resemblance(user, role.example))
            self._record(number, time, best, fitting[best])
            taken.add(best)

    def _record(self, number: int, time: int, value: Value, found: Sequence[Value]) -> None:
        self.values[number][time], self.operands[number][time] = value, found
        role = self.roles[number]
        for link, operand, example in zip(role.links, found, operands(role.example)):
            if link and (same_type(operand, example) or time - link.delay not in self.values[link.role]):
                self.values[link.role][time - link.delay] = operand

    def _fitting_operands(self, number: int, time: int, value: Value) -> Sequence[Value] | None:
        role = self.roles[number]
        if value not in self._likeness.free or self._likeness.operation(value) != role.operation:
            return None
        for order in self._likeness.orders(value, operands(role.example)):
            read: dict[Link | None, Value] = {}
            agrees = all(read.setdefault(link, x) is x for link, x in zip(role.links, order) if link)
            if agrees and same_type(value, role.example) and all(self._fits(role, time, *x) for x in enumerate(order)):
                return order
        return None

    def _fits(self, role: Role, time: int, position: int, operand: Value) -> bool:
        link, example = role.links[position], operands(role.example)[position]
        if link is None:
            may_differ = not role.shared[position] and operand.sizes is None and example.sizes is None
            return operand is example or (may_differ and same_type(operand, example))
        if not self.values[link.role].get(time - link.delay, operand).equals(operand):
            return False
        return same_type(operand, example) or (role.example.op.is_elementwise and _widens(operand, example))

    def initial(self, number: int, time: int) -> Value:
        """A role's value before its first period, in the shape that it has later."""
        value, example = self.values[number][time], self.roles[number].example
        return value if same_type(value, example) else build.broadcast_to(value, input_sizes(example))

    def extend(self, number: int) -> bool:
        """Add a role's next value, which the graph lacks since nothing reads it."""
        role, column = self.roles[number], self.operands[number]
        time = max(column) + 1
        found = []
        for position, link in enumerate(role.links):
            if link:
                found.append(self.values[link.role].get(time - link.delay))
            else:
                found.append(self._next_input([column[t][position] for t in range(time - 3, time) if t in column]))
        inputs = [operand for operand in found if operand is not None]
        if len(inputs) < len(found) or may_fail(role.example):
            return False
        with self.values[number][time - 1].beside():
            self._record(number, time, self.values[number][time - 1].definition.remade(*inputs), inputs)
            return True

    def _next_input(self, latest: Sequence[Value]) -> Value | None:
        """It must continue the series. Unless it is a mask, something in the graph must read it too."""
        if len(latest) < 3 or continued(latest[0], latest[1]) is not latest[2]:
            return None
        following = continued(latest[1], latest[2])
        if following is None or (following.dtype != BOOL and not self._likeness.users.get(following)):
            return None
        return following


def _widens(start: Value, state: Value) -> bool:
    """Whether an initial state can be broadcast to its later shape before the first step runs."""
    fits = start.dtype == state.dtype and absorbs_shape(state.shape, start.shape)
    return fits and len(input_sizes(state)) == state.rank


def input_sizes(state: Value) -> list[Size]:
    """Its sizes, as far as the model's inputs tell them."""
    sizes: list[Size] = []
    for size in state.dims:
        if isinstance(size, Free):
            given = [each for each in size.covers if all(symbol.origin.op is ops.Input for symbol in each.symbols)]
            sizes += sorted(given, key=lambda each: each.symbols[0].origin.index)[-1:]
        else:
            sizes.append(size)
    return sizes


def continued(before: Value, last: Value, depth: int = _DEEPEST_GUESS) -> Value | None:
    """The next of a series, as x[2] follows x[0] and x[1]."""
    if before is last:
        return last
    if isinstance(before.scalar, int) and isinstance(last.scalar, int):
        return last.graph.const(2 * last.array - before.array, last.dtype)
    if before.op is last.op is ops.Take and before.inputs == last.inputs:
        index, length = 2 * last.attrs["index"] - before.attrs["index"], last.inputs[0].size(last.attrs["axis"])
        exists = isinstance(length, int) and 0 <= index < length
        return last.definition.remade(*last.inputs, index=index) if exists else None
    if not depth or operation(before) != operation(last) or not last.inputs or may_fail(last):
        return None
    inputs = [x for a, b in zip(before.inputs, last.inputs) if (x := continued(a, b, depth - 1)) is not None]
    return last.definition.remade(*inputs) if len(inputs) == len(last.inputs) else None
