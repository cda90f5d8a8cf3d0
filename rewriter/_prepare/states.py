"""A variable that inference writes becomes an input and an output; any other becomes a constant."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._base.report import Decision
from rewriter._ir.value import Array
from rewriter._ir.walk import reach
from rewriter._language.declarations import VariableOp
from rewriter._language.expressions import Expr, Number, OpExpr
from rewriter._language.library import Library
from rewriter._lower.translator import Translator
from rewriter._prepare.order import Order
from rewriter._prepare.variables import Access, SourceVariable
from rewriter._prepare.versions import Versions
from rewriter._prepare.writes import Writes
from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.model import SourceModel
from rewriter._source.places import Place, Port


@dataclass(eq=False)
class LiftedState:
    placeholder: str  # it has the variable's name
    final: Port
    initial: Array | None
    writes: list[str]


def lift_state(
    model: SourceModel, variables: Sequence[SourceVariable], outputs: Collection[Port], writes: Writes, library: Library
) -> tuple[list[LiftedState], list[Decision]]:
    """The states, and the decisions on what the variables start with."""
    graph = model.graph
    if not variables:
        return [], []
    tests = [gate for write in writes.state for gate in graph[write].gates]
    needed = reach([*outputs, *map(Port, writes.state), *tests], graph.operands)
    live = {port.node for port in needed}
    stored = _StoredValues(model, writes.left_out)
    order = Order(graph, variables, writes.state, writes.apart)
    plans = []  # nothing changes until every question about the old graph is answered
    for variable in (v for v in variables if any(node.name in live for node in v.nodes)):
        own = order.sorted(variable, [write for write in variable.writes if write.name in writes.state])
        for write in own:
            _check_expressible(write, variable, library)
        accesses = [read for read in variable.reads if _is_live(read, graph, needed, live)]
        accesses += [Access(write.name, 0) for write in own]
        seen = {each: (order.seen_by(each, variable, outputs), each.place(graph)) for each in accesses if own}
        plans.append(_Plan(variable, stored.of(variable, is_state=bool(own)), [write.name for write in own], seen))
    states: list[LiftedState] = []
    for plan in plans:
        _apply(plan, graph, states)
    meanings = library.variable_ops("read") | library.variable_ops("write")
    for node in [node for node in graph.where(lambda node: node.op in meanings) if node.name in live]:
        _spell_out(graph, node, meanings[node.op])
    return states, stored.decisions


class _Plan(NamedTuple):
    variable: SourceVariable
    value: Array | None
    writes: list[str]  # in order
    seen: dict[Access, tuple[int, Place]]  # how many writes precede each access, and where it lies


def _apply(plan: _Plan, graph: SourceGraph, states: list[LiftedState]) -> None:
    slot = graph.put(_slot(plan.variable, plan.value, is_state=bool(plan.writes)))
    for node in plan.variable.nodes[1:]:
        graph.put(Node(node.name, "Identity", [slot]))
    if plan.writes:
        versions = Versions(graph, slot.node, plan.writes)
        states.append(LiftedState(slot.node, versions.final(), plan.value, plan.writes))
        for access, (count, place) in plan.seen.items():
            graph.rewire(access.node, access.position, versions.after(count, place))


def _is_live(read: Access, graph: SourceGraph, needed: Collection[Port], live: Collection[str]) -> bool:
    """An IdentityN passes each operand on by itself."""
    return Port(read.node, read.position) in needed if graph[read.node].kind == "Copies" else read.node in live


def _slot(variable: SourceVariable, value: Array | None, is_state: bool) -> Node:
    if not is_state:
        return Node(variable.name, "Constant", attrs={"value": value})
    declared = variable.nodes[0].attrs
    dtype, shape = declared.get("dtype"), declared.get("shape") if value is None else value.shape
    if dtype == np.dtype(object):
        raise variable.refusal("it holds text, and a state must hold numbers")
    sizes = declared.get("shape") or ()
    if value is not None and len(sizes) == value.ndim and None in sizes:
        raise variable.refusal("its shape may change from call to call")
    return Node(variable.name, "Input", attrs={"dtype": dtype, "shape": shape})


def _check_expressible(write: Node, variable: SourceVariable, library: Library) -> None:
    if write.op not in library.variable_ops("write"):
        raise variable.refusal(f"'{write.name}' writes it with {write.op}, which no pattern describes")
    if any(body.is_a_test for body in write.place):
        raise variable.refusal(f"'{write.name}' writes it in the test of a loop")


def _spell_out(graph: SourceGraph, node: Node, meaning: VariableOp) -> None:
    """Replace a read or a write by the plain ops that its pattern gives. They inherit its attributes."""
    if len(node.inputs) != len(meaning.parameters):
        return
    given: dict[Expr, Port] = dict(zip(meaning.parameters, node.inputs))
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}

    def place(expr: Expr | None) -> Port:
        if isinstance(expr, OpExpr):
            inputs = [place(operand) for operand in expr.inputs]
            return graph.add_op(node, expr.op, *inputs, **attrs | expr.attrs)
        if isinstance(expr, Number):
            number = np.array(expr.value, "int32" if isinstance(expr.value, int) else "float32")
            return graph.add(node, "Constant", value=number)
        assert expr is not None
        return given[expr]

    graph.forward(node, place(meaning.result))


class _StoredValues:
    """The value that a variable had when the model was saved."""

    def __init__(self, model: SourceModel, left_out: Collection[str]) -> None:
        self._model, self._left_out = model, left_out
        self.decisions: list[Decision] = []
        self._translator = Translator(model.graph)
        learning = model.graph.with_kind(*kinds.TRAINING, *kinds.SAVING)
        self._learned = model.graph.downstream(node.name for node in learning)

    def of(self, variable: SourceVariable, is_state: bool) -> Array | None:
        """None only for a state whose start the file does not tell."""
        first, storage = variable.nodes[0], self._model.storage
        if first.kind == "Constant":
            return first.array
        for node in variable.nodes:
            if (value := storage.value(node.name)) is not None:
                return value
        limits.check_constant(first.attrs.get("shape") or (), 4, variable.name)
        # An initialiser is not the value of a variable that was trained or saved since.
        is_stale = any(write.name in self._learned for write in variable.writes)
        if is_stale and (not is_state or storage.expects_values):
            raise self._missing(variable)
        assigns = [w for w in variable.writes if variable_ops.overwrites(w.op) and w.name in self._left_out]
        values = {w.name: value for w in assigns if (value := self._constant(w)) is not None}
        if not values and not is_state:
            raise self._missing(variable)
        if not values:
            what = f"The state '{variable.name}' starts at zero"
            self.decisions.append(Decision(what, "the file holds no value for it"))
            return None
        if len({value.tobytes() for value in values.values()}) == 1:
            return next(iter(values.values()))
        chosen = next((name for name in values if variable.is_initialised_by(name)), None)
        if chosen is None:
            raise LoadError(
                f"The variable '{variable.name}' has several initial values: {', '.join(sorted(values))}.",
                "Convert the checkpoint or the SavedModel instead.",
            )
        evidence = "of its constant writes, that one has an initialiser's name"
        self.decisions.append(Decision(f"'{chosen}' initialises '{variable.name}'", evidence))
        return values[chosen]

    def _constant(self, assign: Node) -> Array | None:
        return None if assign.name in self._learned else self._translator.constant(assign.inputs[-1])

    def _missing(self, variable: SourceVariable) -> LoadError:
        cause, hint = self._model.storage.why_missing()
        cut = _before_what_is_missing(self._model, variable)
        hint = f"{hint} Or convert the part before it, with --outputs." if cut else hint
        return LoadError(
            f"The variable '{variable.name}' has no value: {cause}.", hint, [{"outputs": cut}] if cut else []
        )


def _before_what_is_missing(model: SourceModel, variable: SourceVariable) -> list[str]:
    """The last tensors that the weights of a partial checkpoint compute, on the way to this variable's use."""
    graph, stored = model.graph, model.graph.where(lambda node: variable_ops.is_variable(node.op))

    def computed_from(names: Iterable[str]) -> set[str]:
        return graph.followed(names, lambda node: node.kind not in ("Shape", "Size", "Rank"))

    lacking = graph.downstream((node.name for node in stored if model.storage.lacks(node.name)), controls=False)
    fed = computed_from(node.name for node in graph.with_kind(*kinds.INPUTS))
    sound = (fed & computed_from(node.name for node in stored)) - lacking
    used = graph.downstream([node.name for node in variable.nodes], controls=False) & fed & lacking
    first = [name for name in graph.order() if name in used][:1]
    later = reach(first, lambda name: [port.node for port in graph[name].inputs if port.node in lacking])
    return sorted({str(port) for name in later for port in graph[name].inputs if port.node in sound})
