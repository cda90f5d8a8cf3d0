"""From a source model to a program of values. Each phase takes what the one before it found."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rewriter._base.errors import ConversionError, UsageError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._ir.value import Value
from rewriter._language.library import Library
from rewriter._lower.translator import Translator
from rewriter._prepare import interface, placeholders, switches
from rewriter._prepare.assembly import Assembly
from rewriter._prepare.cuts import cut
from rewriter._prepare.dead_branches import remove_dead_branches
from rewriter._prepare.dropout import Removal, left_from_training, remove_dropout
from rewriter._prepare.findings import Fed, Interface, StateParts, TrainingParts
from rewriter._prepare.names import resolve_output
from rewriter._prepare.pins import apply_pins, read_pins
from rewriter._prepare.prepared import Prepared
from rewriter._prepare.regularisers import find_regularisers
from rewriter._prepare.states import lift_state
from rewriter._prepare.tables import fill_tables
from rewriter._prepare.variables import find_variables
from rewriter._prepare.writes import Reason, Writes
from rewriter._source.graph import SourceGraph
from rewriter._source.model import SourceModel
from rewriter._source.places import Port
from rewriter._source.reference import Trusted


def prepare(model: SourceModel, options: Options, library: Library) -> Prepared:
    """It changes the model's graph, so it may be called once."""
    if model.approximation and not (options.dequantize or model.approximation.only_weights):
        raise ConversionError(
            f"{model.approximation.cause}, so no float model can equal it.",
            "--dequantize writes the float model, and measures the difference.",
            [{"dequantize": True}],
        )
    ends = _choose_ends(model, options)
    training = _find_training(model, options, library, ends)
    fed = _cut_and_pin(model, options, ends, training)
    state = _lift_variables(model, library, fed, training)
    removal = _strip(model.graph, options, fed, state, training)
    assembled = Assembly(model, options, ends, fed, state, training.switches)
    program = assembled.program
    program.decisions = [*model.decisions, *ends.decisions, *removal.decisions, *program.decisions]
    program.decisions += [*fed.decisions, *state.decisions()]
    trusted = Trusted(
        # A write that is said to change nothing runs all the same, so that this claim is checked.
        skipped_writes=[name for name, reason in state.left_out.items() if reason is not Reason.UNREAD],
        dropout_operands={(name, position): number for (name, position), number in removal.operands.items()},
        inner_pins={str(port): ends.pinned[port] for port in ends.pinned_inside},
        fillings=state.fillings,
    )
    return Prepared(
        program,
        open_reference=lambda request: model.reference(request._replace(trusted=trusted)),
        tensors={name: str(port) for name, port in assembled.tensors.items()},
        pinned={str(port): value for port, value in fed.pinned.items()},
        switches={str(Port(name)): value for name, value in training.switches.items() if name in fed.kept},
        writes_left_out={name: str(state.left_out[name]) for name in sorted(state.left_out)},
        shapeless=assembled.shapes.unknown(program),
        node_at=functools.partial(_node_at, model, assembled.translator),
        marked=functools.partial(_marked, model.graph),
    )


def _choose_ends(model: SourceModel, options: Options) -> Interface:
    """While every name in the file still stands for its own tensor. Then the user's pins are put in."""
    pinned, decisions = read_pins(model, options.pin), list[Decision]()
    inputs = interface.named_inputs(model, options, pinned)
    outputs = interface.chosen_outputs(model, options, inputs, decisions)
    taken = model.inputs | {spec.name: port for port, spec in inputs.items()}
    outputs = {f"{name}_out" if taken.get(name, port) != port else name: port for name, port in outputs.items()}
    handed_on = [resolve_output(after, model, "--state")[1] for _, after in options.state]
    if fixed := [name for name, port in outputs.items() if port in pinned]:
        raise UsageError(f"--pin names the output '{fixed[0]}'.", "Leave it out, or name other outputs.")
    return Interface(inputs, outputs, handed_on, pinned, apply_pins(model.graph, pinned), decisions)


def _find_training(model: SourceModel, options: Options, library: Library, ends: Interface) -> TrainingParts:
    """Before any cut, since the evidence may lie behind one. What fetching ops yield joins the inputs."""
    graph, results = model.graph, [*ends.outputs.values(), *ends.handed_on]
    regularisers = find_regularisers(graph)
    writes = Writes(model, find_variables(graph, library), results, [port.node for port in ends.inputs])
    roots = [*results, *map(Port, writes.state)]
    ends.inputs = interface.with_fetched(graph, ends.inputs, roots, bool(options.inputs), ends.decisions)
    inference = switches.inference_values(graph, regularisers, results, writes)
    trained = left_from_training(graph, regularisers.dropouts, bool(inference))
    return TrainingParts(inference, regularisers.dropouts, trained, writes.moving_averages, writes.state)


def _cut_and_pin(model: SourceModel, options: Options, ends: Interface, training: TrainingParts) -> Fed:
    """A training switch stays an input only if --inputs names it."""
    graph = model.graph
    specs = {port: spec for port, spec in ends.inputs.items() if options.inputs or port.node not in training.switches}
    kept = {port.node for port in specs}
    defaults = placeholders.defaults(model, options, specs)
    cuts = cut(graph, specs)
    outputs = {name: Port(cuts[port]) if port in cuts else port for name, port in ends.outputs.items()}
    results = [*outputs.values(), *ends.handed_on]
    off = {name: value for name, value in training.switches.items() if name not in kept}
    pins = placeholders.pin(model, options, off, cuts.values())
    relevant = graph.upstream([*(port.node for port in results), *training.likely_state]) if pins.decisions else set()
    decisions = [placeholders.pinned(port, value, "--pin names it") for port, value in ends.pinned.items()]
    decisions += [decision for name, decision in pins.decisions.items() if name in relevant]
    pinned = ends.pinned | {Port(name): value for name, value in pins.fixed.items() if name in relevant}
    return Fed(specs, cuts, kept, outputs, results, defaults, pins.optional, pinned, decisions)


def _lift_variables(model: SourceModel, library: Library, fed: Fed, training: TrainingParts) -> StateParts:
    """After the pins, so that a write that never runs is not taken for state."""
    graph = model.graph
    variables = find_variables(graph, library)
    every_write = [write.name for variable in variables for write in variable.writes]
    if remove_dead_branches(graph, [node.name for variable in variables for node in variable.nodes]):
        variables = find_variables(graph, library)
    if gone := [port for port in fed.results if port.node not in graph]:
        raise ConversionError(f"The output '{gone[0]}' is computed only in training.", "Name another with --outputs.")
    writes = Writes(model, variables, fed.results, fed.cuts.values(), training.averages)
    left_out = {name: Reason.TRAINS for name in every_write if name not in graph} | writes.left_out
    fillings = fill_tables(model, [*fed.results, *map(Port, writes.state)])
    states, starts = lift_state(model, variables, fed.results, writes, library)
    return StateParts(states, starts, left_out, writes.latches & writes.state, fillings)


def _strip(graph: SourceGraph, options: Options, fed: Fed, state: StateParts, training: TrainingParts) -> Removal:
    """After lifting, which makes a stored rate of dropout a constant."""
    results = [*fed.results, *state.finals]
    removal = remove_dropout(graph, training.dropouts, results, training.trained_masks, options.keep_dropout)
    for table in graph.tables():
        table.tidy(graph)
    _prune(graph, [*results, *map(Port, fed.cuts.values())])
    return removal


def _prune(graph: SourceGraph, roots: Sequence[Port]) -> None:
    """How a loop's results are read decides its form, and a gradient's reads must not count. Copies stay, as names."""
    placeholders = [node.name for node in graph.with_kind("Input")]
    kept = {*(port.node for port in roots), *placeholders}
    if any(not users and name not in kept for name, users in graph.dag.adjacency()):
        needed = graph.upstream(kept)
        copied = needed.intersection(node.inputs[0].node for node in graph.with_kind("Identity"))
        needed |= graph.followed(copied, lambda user: user.kind == "Identity" and not user.controls)
        graph.remove(set(graph.nodes) - needed)


def _marked(graph: SourceGraph, tensor: str) -> str | None:
    """Authors name a tensor by an Identity."""
    port = Port.parse(tensor)
    copies = (user for user in graph.users(port.node) if user.kind == "Identity" and user.inputs == [port])
    return next((f"{copy.name}:0" for copy in copies if copy.name in graph.saved), None)


def _node_at(model: SourceModel, translator: Translator, name: str) -> tuple[str, Sequence[Value]]:
    if (node := Port.parse(name).node) in model.graph.saved and node not in model.graph:
        return node, ()
    origin = model.graph.origin(resolve_output(name, model, "--at")[1])
    return origin.node, translator.known.get(origin.node, ())[origin.number : origin.number + 1]
