"""A model as values, with its interface. Each stage after translation takes one and changes it in place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rewriter._base.report import Decision
from rewriter._base.timing import Timing
from rewriter._ir import walk
from rewriter._ir.ops import Op
from rewriter._ir.value import Array, Graph, Value

NEXT = "next_"  # a prefix, so that state inputs and outputs sort alike


@dataclass
class State:
    input: str
    output: str
    holds: str = ""
    initial: Array | None = None
    variable: str | None = None  # the source variable that it stands for
    row_axis: int | None = None  # known for a cell's state
    is_final: bool = True  # its output is its layer's last state, unchanged
    exposed: bool = False  # a constant in the source
    tensors: list[tuple[str, str]] = field(default_factory=list)  # the source's initial and final tensors


@dataclass
class Program:
    graph: Graph
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    states: list[State] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    defaults: dict[str, Array] = field(default_factory=dict)  # by placeholder: what it is in the source if not fed
    optional: dict[str, Array] = field(default_factory=dict)  # likewise, for those that ONNX need not be fed either
    traced: dict[Value, str] = field(default_factory=dict)  # the tensor of the source that a value equals
    channels_first: list[str] = field(default_factory=list)  # the inputs and outputs that were turned to NCHW
    timing: Timing | None = None  # once it runs on chunks

    def values(self) -> Sequence[Value]:
        return walk.needed(self.outputs.values())

    def optional_inputs(self) -> dict[str, Array]:
        placeholders = {name: value.attrs["name"] for name, value in self.inputs.items()}
        return {name: self.optional[own] for name, own in placeholders.items() if own in self.optional}

    def rewrite(self, replacements: Mapping[Value, Value] | None = None, make: walk.Make = walk.rebuilt) -> None:
        self.adopt(walk.rewritten(list(self.outputs.values()), replacements or {}, make))

    def change(self, wanted: Collection[type[Op]], function: Callable[[Value], Value | None]) -> None:
        """`function` gets each value of these ops, after its operands. Where it returns None, that stays."""

        def make(value: Value, inputs: Sequence[Value]) -> Value:
            new = walk.rebuilt(value, inputs)
            return (function(new) if new.op in wanted and new.const is None else None) or new

        if any(value.op in wanted for value in self.values()):
            self.rewrite(make=make)

    def reshape_inputs(self, shapes: Mapping[str, Sequence[int | None]]) -> None:
        old = dict(self.inputs)
        self.inputs |= {name: old[name].definition.remade(shape=tuple(shape)) for name, shape in shapes.items()}
        self.rewrite({old[name]: self.inputs[name] for name in shapes if self.inputs[name] is not old[name]})

    def adopt(self, new: Mapping[Value, Value]) -> None:
        self.outputs = {name: new[value] for name, value in self.outputs.items()}
        self.traced = {new[value]: tensor for value, tensor in reversed(self.traced.items()) if value in new}

    def fresh_name(self, wish: str) -> str:
        while any(name in self.inputs or name in self.outputs for name in (wish, NEXT + wish)):
            wish += "_"
        return wish
