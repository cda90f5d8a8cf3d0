"""From a loaded model to a program of values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._front.interface import Prepared, Reference
from rewriter._front.tensorflow.find.frozen_input import without_input
from rewriter._front.tensorflow.load.graph import SourceGraph
from rewriter._front.tensorflow.load.model import Model
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare import interface, placeholders, switches
from rewriter._front.tensorflow.prepare.cuts import cut
from rewriter._front.tensorflow.prepare.dead_branches import remove_dead_branches
from rewriter._front.tensorflow.prepare.dilations import restore_dilations
from rewriter._front.tensorflow.prepare.dropout import left_from_training, remove_dropout
from rewriter._front.tensorflow.prepare.input_shapes import InputShapes
from rewriter._front.tensorflow.prepare.lifting import Lifted, LiftedState, lift_state
from rewriter._front.tensorflow.prepare.names import resolve_input, resolve_output
from rewriter._front.tensorflow.prepare.pins import apply_pins, read_pins
from rewriter._front.tensorflow.prepare.regularisers import find_regularisers
from rewriter._front.tensorflow.prepare.tables import fill_tables
from rewriter._front.tensorflow.prepare.variables import find_variables
from rewriter._front.tensorflow.prepare.writes import Reason, Writes, decisions_on
from rewriter._front.tensorflow.reference.saved import Trusted
from rewriter._front.tensorflow.translate.translator import Translator
from rewriter._ir import ops, walk
from rewriter._ir.program import NEXT, Program, State
from rewriter._ir.sizes import may_equal
from rewriter._ir.value import Value
from rewriter._language.library import Library


def prepare(model: Model, options: Options, library: Library, reference: Callable[..., Reference]) -> Prepared:
    graph = model.graph
    placeholders.normalise(model)
    pinned = read_pins(model, options.pin)
    named = interface.named_inputs(model, options, pinned)
    decisions: list[Decision] = []
    outputs = interface.chosen_outputs(model, options, named, decisions)
    taken = model.inputs | {spec.name: port for port, spec in named.items()}
    outputs = {f"{name}_out" if taken.get(name, port) != port else name: port for name, port in outputs.items()}
    handed_on = [resolve_output(after, model, "--state")[1] for _, after in options.state]
    for name in (name for name, port in outputs.items() if port in pinned):
        raise UsageError(f"--pin names the output '{name}'.", "Leave it out, or name other outputs.")
    inner = apply_pins(graph, pinned)

    regularisers, variables = find_regularisers(graph), find_variables(graph, library)
    results = [*outputs.values(), *handed_on]
    writes = Writes(model, variables, results, [port.node for port in named])
    named = interface.with_fetched(graph, named, [*results, *map(Port, writes.state)], bool(options.inputs), decisions)
    averages = writes.moving_averages
    inference = switches.inference_values(graph, regularisers, results, writes)
    trained = left_from_training(graph, regularisers.dropouts, bool(inference))
    kept = {port.node for port in named if options.inputs or port.node not in inference}
    named = {port: spec for port, spec in named.items() if port.node in kept}
    defaults = placeholders.defaults(model, options, named)
    cuts = cut(graph, named)
    wanted = {name: Port(cuts[port]) if port in cuts else port for name, port in outputs.items()}
    results = [*wanted.values(), *handed_on]
    pins = placeholders.pin(
        model, options, {name: inference[name] for name in inference if name not in kept}, cuts.values()
    )
    relevant = graph.upstream([*(port.node for port in results), *writes.state]) if pins.decisions else set()

    variables = find_variables(graph, library)
    all_writes = [write.name for variable in variables for write in variable.writes]
    if remove_dead_branches(graph, [node.name for variable in variables for node in variable.nodes]):
        variables = find_variables(graph, library)
    for port in (port for port in results if port.node not in graph):
        raise ConversionError(f"The output '{port}' is computed only in training.", "Name another with --outputs.")
    writes = Writes(model, variables, results, cuts.values(), averages)
    left_out = {name: Reason.TRAINS for name in all_writes if name not in graph} | writes.left_out
    fillings = fill_tables(model, [*results, *map(Port, writes.state)])
    lifted = lift_state(model, variables, results, writes, library)
    results += [state.final for state in lifted.states]
    removal = remove_dropout(graph, regularisers.dropouts, results, trained, options.keep_dropout)

    restore_dilations(graph)
    _prune(graph, [*results, *map(Port, cuts.values())])
    shapes = InputShapes(graph, results, inference)
    translator = shapes.translated(functools.partial(Translator, graph, scoped=True, measures=options.frees_time))
    inputs = {spec.name: translator.value(Port(cuts[port])) for port, spec in named.items()}
    program = Program(translator.graph, inputs, {name: translator.value(port) for name, port in wanted.items()})
    program.decisions += decisions + removal.decisions
    program.defaults = {cuts.get(port, port.node): rows for port, rows in defaults.items()}
    tensors = {spec.name: port for port, spec in named.items()} | outputs
    declared = _declared_states(model, options, cuts, translator)
    pairs = [value for pair in declared.values() for value in pair]
    for state in _unread(lifted.states, [*program.outputs.values(), *pairs], translator):
        lifted.states.remove(state)
        left_out |= dict.fromkeys(state.writes, Reason.UNREAD)
    _add_lifted(program, lifted, translator)
    tensors |= _add_unlisted_inputs(program, model, pairs)
    for (output, port), (before, after) in declared.items():
        name = next(name for name, value in program.inputs.items() if value is before)
        program.outputs.setdefault(output, after)
        tensors[output] = port
        program.states.append(State(name, output))
    program.optional = {name: value for name, value in pins.optional.items() if Port(name) in tensors.values()}
    if not options.inputs:
        _make_unread_inputs_optional(program)
    program.traced = _traced(model, translator, lifted)
    if not (options.outputs or model.outputs or pinned) and _is_constant(program):
        raise without_input(graph)
    program.decisions += shapes.decisions(program)
    program.decisions += [placeholders.pinned(port, value, "--pin names it") for port, value in pinned.items()]
    program.decisions += [decision for name, decision in pins.decisions.items() if name in relevant]
    for name in sorted(writes.latches & writes.state):
        what = f"The constant that '{name}' writes is a state's next value, and is stored after all else is read"
        program.decisions.append(Decision(what, "its variable does not start with it"))
    program.decisions += decisions_on(left_out)
    fixed_tensors = pinned | {Port(name): value for name, value in pins.fixed.items() if name in relevant}
    # A write that is said to change nothing runs all the same, so that this claim is checked.
    skipped = [name for name, reason in left_out.items() if reason is not Reason.UNREAD]
    operands = {(name, position): number for (name, position), number in removal.operands.items()}
    trusted = Trusted(
        skipped,
        operands,
        {str(port): pinned[port] for port in inner},
        dict(fillings),
    )
    return Prepared(
        program,
        functools.partial(reference, model, trusted),
        {name: str(port) for name, port in tensors.items()},
        {str(port): value for port, value in fixed_tensors.items()},
        {str(Port(name)): value for name, value in inference.items() if name in kept},
        {name: str(left_out[name]) for name in sorted(left_out)},
        shapes.unknown(program),
        functools.partial(_node_at, model, translator),
        functools.partial(_marked, graph),
    )


def _make_unread_inputs_optional(program: Program) -> None:
    """A signature may list a label. Some callers feed it, since its own runtime wants that, and others have none."""
    read = set(program.values())
    for name, value in program.inputs.items():
        if value not in read and value.shape is not None and value.dtype != object:  # onnx-ir stores no text
            program.optional[value.attrs["name"]] = np.zeros((), value.dtype)
            program.decisions.append(Decision(f"'{name}' need not be fed", "no output reads it", kind="optional"))


def _is_constant(program: Program) -> bool:
    return not program.inputs and all(value.op.is_pure for value in program.values())


def _prune(graph: SourceGraph, roots: Sequence[Port]) -> None:
    """How a loop's results are read decides its form, and a gradient's reads must not count. Copies stay, as names."""

    def copies(name: str) -> list[str]:
        return [user.name for user in graph.users(name) if user.op == "Identity" and not user.controls]

    placeholders = [node.name for node in graph.with_op("Placeholder")]
    kept = {*(port.node for port in roots), *placeholders}
    if any(not users and name not in kept for name, users in graph.dag.adjacency()):
        graph.remove(set(graph.nodes) - walk.reach(graph.upstream(kept), copies))


def _traced(model: Model, translator: Translator, lifted: Lifted) -> dict[Value, str]:
    saved = set(model.graph.saved) - {state.placeholder for state in lifted.states}  # in the file, these are handles
    return translator.tensor_names(saved.__contains__)


def _marked(graph: SourceGraph, tensor: str) -> str | None:
    """Authors name a tensor by an Identity."""
    port = Port.parse(tensor)
    copies = (user for user in graph.users(port.node) if user.op == "Identity" and user.inputs == [port])
    return next((f"{copy.name}:0" for copy in copies if copy.name in graph.saved), None)


def _node_at(model: Model, translator: Translator, name: str) -> tuple[str, Sequence[Value]]:
    if (node := Port.parse(name).node) in model.graph.saved and node not in model.graph:
        return node, ()
    origin = model.graph.origin(resolve_output(name, model, "--at")[1])
    return origin.node, translator.known.get(origin.node, ())[origin.number : origin.number + 1]


def _unread(states: list[LiftedState], results: list[Value], translator: Translator) -> list[LiftedState]:
    """The states on which no result depends after all, such as the seed of a dropout that is off."""
    finals = {translator.value(Port(state.placeholder)): state.final for state in states}
    read = set(
        walk.ordered(results if states else [], lambda v: [translator.value(finals[v])] if v in finals else v.inputs)
    )
    return [state for state in states if translator.value(Port(state.placeholder)) not in read]


def _add_lifted(program: Program, lifted: Lifted, translator: Translator) -> None:
    """The names given here are provisional: the good ones need to know the layers."""
    program.decisions += lifted.decisions
    for state in lifted.states:
        name = program.fresh_name(f"variable {state.placeholder}")
        before, after = translator.value(Port(state.placeholder)), translator.value(state.final)
        if None not in (before.shape, after.shape) and not may_equal(before.dims, after.dims):
            raise ConversionError(
                f"The variable '{state.placeholder}' cannot become a state: a write changes its shape.",
                "Check the shapes given with --inputs.",
            )
        program.inputs[name], program.outputs[NEXT + name] = before, after
        program.states.append(State(name, NEXT + name, initial=state.initial, variable=state.placeholder))


def _declared_states(
    model: Model, options: Options, cuts: dict[Port, str], translator: Translator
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


def _add_unlisted_inputs(program: Program, model: Model, extra: list[Value]) -> dict[str, Port]:
    found = {value for value in walk.needed([*program.outputs.values(), *extra]) if value.op is ops.Input}
    tensors = {}
    for value in sorted(found - set(program.inputs.values()), key=lambda value: value.attrs["name"]):
        port = Port(value.attrs["name"])
        name = next((key for key, known in model.inputs.items() if known == port), str(port))
        program.inputs[name], tensors[name] = value, port
    for name, value in program.inputs.items():
        if not isinstance(value.dtype, np.dtype):
            raise ConversionError(
                f"The input '{name}' has a type that is not supported.", "Cut after it with --inputs."
            )
    return tensors
