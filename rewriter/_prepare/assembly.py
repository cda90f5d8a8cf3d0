"""The prepared graph becomes a program, with its inputs, its outputs and its state pairs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._ir import ops, walk
from rewriter._ir.program import NEXT, Program, State
from rewriter._ir.sizes import may_equal
from rewriter._ir.value import Array, Value
from rewriter._lower.translator import Translator
from rewriter._prepare.find.frozen_input import without_input
from rewriter._prepare.findings import Fed, Interface, StateParts
from rewriter._prepare.input_shapes import InputShapes
from rewriter._prepare.names import resolve_input, resolve_output
from rewriter._prepare.states import LiftedState
from rewriter._prepare.writes import Reason
from rewriter._source.model import SourceModel
from rewriter._source.places import Port


class Assembly:
    def __init__(
        self,
        model: SourceModel,
        options: Options,
        ends: Interface,
        fed: Fed,
        state: StateParts,
        scalars: Collection[str],
    ) -> None:
        """A state that turns out to be unread moves to the writes that `state` leaves out."""
        self._model = model
        self.shapes = InputShapes(model.graph, [*fed.results, *state.finals], scalars)
        self.translator = self.shapes.translated(options.frees_time)
        value = self.translator.value
        inputs = {spec.name: value(Port(fed.cuts[port])) for port, spec in fed.specs.items()}
        self.program = Program(self.translator.graph, inputs, {name: value(port) for name, port in fed.outputs.items()})
        self.program.defaults = {fed.cuts.get(port, port.node): rows for port, rows in fed.defaults.items()}
        self.tensors = {spec.name: port for port, spec in fed.specs.items()} | ends.outputs  # of the file, by our names

        declared = _declared_states(model, options, fed.cuts, self.translator)
        pairs = [each for pair in declared.values() for each in pair]
        self._add_lifted(state, pairs)
        self._add_unlisted_inputs(pairs)
        self._add_declared(declared)
        self._add_optional(fed.optional, is_by_hand=bool(options.inputs))

        handles = {each.placeholder for each in state.states}  # in the file, these hold no values
        self.program.traced = self.translator.tensor_names(set(model.graph.saved) - handles)
        if not (options.outputs or model.outputs or ends.pinned) and _is_constant(self.program):
            raise without_input(model.graph)
        self.program.decisions += self.shapes.decisions(self.program)

    def _add_lifted(self, state: StateParts, pairs: Sequence[Value]) -> None:
        """The names given here are provisional: the good ones need to know the layers."""
        program, value = self.program, self.translator.value
        for unread in _unread(state.states, [*program.outputs.values(), *pairs], self.translator):
            state.states.remove(unread)
            state.left_out |= dict.fromkeys(unread.writes, Reason.UNREAD)
        program.decisions += state.starts
        for each in state.states:
            name = program.fresh_name(f"variable {each.placeholder}")
            before, after = value(Port(each.placeholder)), value(each.final)
            if None not in (before.shape, after.shape) and not may_equal(before.dims, after.dims):
                raise ConversionError(
                    f"The variable '{each.placeholder}' cannot become a state: a write changes its shape.",
                    "Check the shapes given with --inputs.",
                )
            program.inputs[name], program.outputs[NEXT + name] = before, after
            program.states.append(State(name, NEXT + name, initial=each.initial, variable=each.placeholder))

    def _add_unlisted_inputs(self, pairs: Sequence[Value]) -> None:
        program = self.program
        found = {value for value in walk.needed([*program.outputs.values(), *pairs]) if value.op is ops.Input}
        for value in sorted(found - set(program.inputs.values()), key=lambda value: value.attrs["name"]):
            port = Port(value.attrs["name"])
            name = next((key for key, known in self._model.inputs.items() if known == port), str(port))
            program.inputs[name], self.tensors[name] = value, port
        for name, value in program.inputs.items():
            if not isinstance(value.dtype, np.dtype):
                raise ConversionError(
                    f"The input '{name}' has a type that is not supported.", "Cut after it with --inputs."
                )

    def _add_declared(self, declared: Mapping[tuple[str, Port], tuple[Value, Value]]) -> None:
        for (output, port), (before, after) in declared.items():
            name = next(name for name, value in self.program.inputs.items() if value is before)
            self.program.outputs.setdefault(output, after)
            self.program.states.append(State(name, output))
            self.tensors[output] = port

    def _add_optional(self, defaults: Mapping[str, Array], is_by_hand: bool) -> None:
        """A signature may list a label. Some callers feed it, as its own runtime wants, and others have none."""
        program = self.program
        program.optional = {name: value for name, value in defaults.items() if Port(name) in self.tensors.values()}
        read = set(program.values())
        for name, value in () if is_by_hand else program.inputs.items():
            if value not in read and value.shape is not None and value.dtype != object:  # onnx-ir stores no text
                program.optional[value.attrs["name"]] = np.zeros((), value.dtype)
                program.decisions.append(Decision(f"'{name}' need not be fed", "no output reads it", kind="optional"))


def _is_constant(program: Program) -> bool:
    return not program.inputs and all(value.op.is_pure for value in program.values())


def _unread(states: list[LiftedState], results: list[Value], translator: Translator) -> list[LiftedState]:
    """The states on which no result depends after all, such as the seed of a dropout that is off."""
    value = translator.value
    finals = {value(Port(state.placeholder)): state.final for state in states}
    read = walk.reach(results if states else [], lambda x: [value(finals[x])] if x in finals else x.inputs)
    return [state for state in states if value(Port(state.placeholder)) not in read]


def _declared_states(
    model: SourceModel, options: Options, cuts: dict[Port, str], translator: Translator
) -> dict[tuple[str, Port], tuple[Value, Value]]:
    declared: dict[tuple[str, Port], tuple[Value, Value]] = {}
    for before, after in options.state:
        port = resolve_input(before, model, "--state")[1]
        output = resolve_output(after, model, "--state")
        first, last = translator.value(Port(cuts.get(port, port.node))), translator.value(output[1])
        fits = first.shape is None or last.shape is None or may_equal(first.shape, last.shape)
        if first.op is not ops.Input or not fits or last.dtype not in (None, first.dtype):
            raise UsageError(
                f"--state pairs '{before}' with '{after}', which differ in shape or type.", "Check the pair."
            )
        if output in declared or any(first is other for other, _ in declared.values()):
            raise UsageError(f"--state uses '{before}' or '{after}' in two pairs.", "Use each once.")
        declared[output] = first, last
    return declared
