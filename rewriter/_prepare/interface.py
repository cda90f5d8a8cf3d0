"""The inputs and outputs: those that the user or a signature names, else those that are found."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._base.errors import UsageError
from rewriter._base.option_values import InputSpec
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._prepare.fetchers import fetched_for
from rewriter._prepare.find.outputs import find_outputs
from rewriter._prepare.names import resolve_input, resolve_output
from rewriter._source import kinds
from rewriter._source.graph import SourceGraph
from rewriter._source.model import SourceModel
from rewriter._source.places import Port


def named_inputs(model: SourceModel, options: Options, pinned: Collection[Port]) -> dict[Port, InputSpec]:
    named: dict[Port, InputSpec] = {}
    for spec in options.inputs or [InputSpec(name, None) for name in model.inputs]:
        name, port = resolve_input(spec.name, model, "--inputs")
        port = _behind_unread_copies(model, port)
        if port in pinned and options.inputs:
            raise UsageError(f"Both --inputs and --pin name '{name}'.", "Leave it out of one.")
        if port in pinned:
            continue
        earlier = named[port].shape if port in named else None
        if None not in (earlier, spec.shape) and earlier != spec.shape:
            raise UsageError(f"--inputs gives '{name}' two shapes.", "Name it once.")
        if port in named and model.inputs.get(named[port].name) == port:
            name = named[port].name  # a copy gives way to the tensor itself
        named[port] = InputSpec(name, earlier if spec.shape is None else spec.shape)
    for before, _ in options.state:
        name, port = resolve_input(before, model, "--state")
        if model.graph[port.node].kind != "Input":
            named.setdefault(port, InputSpec(name, None))
    return named


def _behind_unread_copies(model: SourceModel, port: Port) -> Port:
    """An author may name a tensor by a copy that nothing reads. Feeding that copy would change nothing."""
    graph = model.graph
    is_unread = not graph.users(port.node) and port not in model.outputs.values()
    return graph.origin(port) if is_unread and graph[port.node].kind == "Identity" else port


def with_fetched(
    graph: SourceGraph, named: dict[Port, InputSpec], roots: list[Port], is_by_hand: bool, decisions: list[Decision]
) -> dict[Port, InputSpec]:
    """What a signature names may give way to the results of a fetching op. What --inputs names may not."""
    fetched, unneeded = fetched_for(graph, roots, named)
    if is_by_hand and (passed_over := sorted(port for port in unneeded if graph[port.node].kind in kinds.INPUTS)):
        fetcher = graph[fetched[0].node]
        raise UsageError(
            f"--inputs names '{passed_over[0]}', but ONNX lacks its reader '{fetcher.name}' ({fetcher.label}).",
            f"Name the results of that op in its place: {', '.join(map(str, fetched))}.",
        )
    for node in dict.fromkeys(graph[port.node].name for port in fetched):
        what = f"The results of '{node}' ({graph[node].label}) are the inputs"
        decisions.append(Decision(what, "it only fetches or decodes data"))
    kept = {port: spec for port, spec in named.items() if is_by_hand or port not in unneeded}
    return kept | {port: InputSpec(str(port), None) for port in fetched}


def chosen_outputs(
    model: SourceModel, options: Options, named: Collection[Port], decisions: list[Decision]
) -> dict[str, Port]:
    if options.outputs:
        return dict(resolve_output(name, model, "--outputs") for name in options.outputs)
    if model.outputs:
        return dict(model.outputs)
    return {str(port): port for port in find_outputs(model, named, decisions)}
