"""What the finder yields."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TypeAlias

from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._repeat.period import Link

Series: TypeAlias = tuple[Value, ...]  # what each step reads from outside


@dataclass(eq=False)
class Run:
    """Steps that are one computation, each fed by those before it."""

    steps: list[list[Value]]  # each step's values by role, each after its operands
    operands: list[list[Link | Series]]  # by role
    initial: dict[Link, Value]  # the states: what each link with a delay reads in the first step

    def final(self, state: Link) -> Value:
        return self.steps[-state.delay][state.role]

    def without_first_step(self) -> Run:
        operands = [[x if isinstance(x, Link) else x[1:] for x in role] for role in self.operands]
        initial = {x: self.initial.get(Link(x.role, x.delay - 1), self.steps[0][x.role]) for x in self.initial}
        return Run(self.steps[1:], operands, initial)

    @functools.cached_property
    def values(self) -> set[Value]:
        return {value for step in self.steps for value in step}

    @functools.cached_property
    def series(self) -> list[Series]:
        return list(dict.fromkeys(x for role in self.operands for x in role if not isinstance(x, Link)))

    @property
    def sequences(self) -> list[Series]:
        return [series for series in self.series if len(set(series)) > 1]

    @property
    def has_input(self) -> bool:
        """Without new data in each step, it is a decoder or an iteration, and no layer."""
        return any(series[-1].const is None for series in self.sequences)

    @property
    def weights(self) -> set[Value]:
        constants = (series[0] for series in self.series if series[0] is series[-1] and series[0].op is ops.Const)
        return {value for value in constants if value.fill is None and value.array.dtype.kind == "f"}

    @property
    def inputs(self) -> list[Value]:
        return list(dict.fromkeys([*self.initial.values(), *(value for series in self.series for value in series)]))

    @property
    def output(self) -> Value:
        """The value that stands for it in messages."""
        return self.steps[0][max(state.role for state in self.initial)]
