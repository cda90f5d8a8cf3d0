"""Steps with equal weights, each fed by the state of the one before, form a chain."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from rewriter._base.report import Decision, Unfolded
from rewriter._ir import ops, walk
from rewriter._ir.value import Value
from rewriter._match.activations import IDENTITY
from rewriter._match.steps import Step, StepFinder

VIEWS = (ops.Take, ops.Narrow, ops.Squeeze, ops.ExpandDims, ops.Reshape, ops.Transpose, ops.Assume)


@dataclass(eq=False)
class Chain:
    steps: list[Step]
    guessed: bool = False  # only the libraries' habit told h from x

    @property
    def inputs(self) -> list[Value]:
        return [*filter(None, self.steps[0].before), *(value for step in self.steps for value in step.operands)]


def _link(step: Step, states: Sequence[Value | None]) -> Hashable:
    read = tuple(state if old is not None else None for state, old in zip(states, step.before))
    return step.cell, step.mask is None, step.hidden.size(0) == 1, read


def find_chains(
    readings: Mapping[Value, Sequence[Step]], finder: StepFinder, declared: Mapping[Value, Value]
) -> list[Chain]:
    """`readings` is in the order of the graph. `declared` maps known state inputs to their next values."""
    ending: dict[Hashable, Step] = {}
    previous: dict[Step, Step | None] = {}
    length: dict[Step, int] = {}
    for steps in readings.values():
        for step in steps:
            earlier = previous[step] = ending.get(_link(step, step.before))
            length[step] = 1 + (length[earlier] if earlier else 0)
            ending.setdefault(_link(step, step.after), step)
    outputs = {step.after[0]: step for steps in readings.values() for step in steps}

    def merit(step: Step) -> tuple[int, ...]:
        counts = length[step] > 1 or _stands_alone(step, declared)
        is_activated = IDENTITY not in step.cell.activations  # any value reads as a candidate without one
        evidence = _evidence(step, declared, outputs)
        return length[step], counts, is_activated, evidence, step.cell.projection is None, step.mask is None

    chains = []
    doubtful = []  # lone steps that may as well be feed-forward gates
    taken: set[Value] = set()
    for root in reversed(list(readings)):
        if root in taken:
            continue
        best = max(readings[root], key=merit)  # the first of equals follows the libraries' operand order
        starts = {step: finder.from_zero(step) for step in readings[root]} if length[best] == 1 else {}
        best = next((step for step, start in starts.items() if start), best)
        steps = [best]
        while (earlier := previous[steps[-1]]) and earlier.hidden not in taken:
            steps.append(earlier)
        start = None if earlier else starts[best] if starts else finder.from_zero(steps[-1])
        steps += [start] if start and start.hidden not in taken else []
        taken.update(step.hidden for step in steps)
        rivals = [step for step in readings[root] if merit(step) == merit(best) and step.before != best.before]
        if len(steps) > 1 or _stands_alone(best, declared):
            chains.append(Chain(steps[::-1], guessed=len(steps) == 1 and bool(rivals)))
        elif best.cell.kind != "RNN" and best.has_recurrent_weights and not root.loops:
            doubtful.append(Chain(steps))
            finder.explained |= best.insides
    # Those that follow each other after all are kept, so that they are reported.
    return chains[::-1] + interrupted(doubtful[::-1])[0]


def _stands_alone(step: Step, declared: Mapping[Value, Value]) -> bool:
    """A step that may be a feed-forward layer counts if its result is known to come back. A loop decides itself."""
    if step.hidden.loops:
        return False
    h = step.before[0]
    return step.is_unmistakable or (h is not None and declared.get(h) is step.after[0])


def viewed(value: Value) -> Value:
    """The value of which this is a part or a rearrangement."""
    return walk.beneath(value, VIEWS)


def _evidence(step: Step, declared: Mapping[Value, Value], outputs: Mapping[Value, Step]) -> int:
    """How much the structure around a lone step says that its h is a state, and not its input."""
    h, c = step.before[0], step.before[-1]
    if h is None or c is None:
        return 0
    if h in declared:
        return 5 if declared[h] is step.after[0] else 4
    if h in outputs and outputs[h].after[-1] is c:
        return 4
    if h is not c and viewed(h) is viewed(c):
        return 3
    if _keeping(h) == _keeping(c):
        return 2
    return int(viewed(h).op is ops.Input)


def _keeping(state: Value) -> object:
    if state.is_constant:
        return "constant"
    return tuple(v.op for v in walk.ordered([state], lambda v: v.inputs[:1] if v.op in VIEWS else ()))


def interrupted(chains: Collection[Chain]) -> tuple[list[Chain], list[Unfolded]]:
    """Lone steps of one cell whose state is altered on the way from one to the next, as by zoneout.

    Each could be an ONNX node of its own, but that would hide that the layer was not folded.
    """
    alone = {result: chain for chain in chains if len(chain.steps) == 1 for result in chain.steps[0].results}
    groups: dict[Hashable, dict[Chain, None]] = {}
    culprits: dict[Hashable, Value] = {}
    for chain in dict.fromkeys(alone.values()):
        step = chain.steps[0]
        for state in (state for state in step.before if state is not None and state not in alone):
            nearby = [state]
            for _ in range(6):
                nearby = list(dict.fromkeys(v for value in nearby if value not in alone for v in value.inputs))
                for earlier in (alone[v] for v in nearby if v in alone and alone[v].steps[0].cell == step.cell):
                    groups.setdefault(step.cell, {}).update({earlier: None, chain: None})
                    culprits.setdefault(step.cell, state)
    hint = "ONNX's cells pass their state on as it is. If this op serves only training, export without it."
    reason = "the state is changed between steps, by"
    left = [Unfolded(x.name, len(groups[cell]), f"{reason} {x.kind}", hint) for cell, x in culprits.items()]
    return [chain for group in groups.values() for chain in group], left


def changes_of_weights(chains: Sequence[Chain]) -> list[Decision]:
    """Where one chain takes over from another of the same sizes, what keeps the two apart."""
    ending = {chain.steps[-1].after: chain.steps[-1].cell for chain in chains}
    found: dict[str, list[Step]] = {}
    for first in (chain.steps[0] for chain in chains):
        earlier = ending.get(first.before)  # type: ignore[arg-type]
        if earlier and (difference := earlier.difference(first.cell)):
            found.setdefault(difference, []).append(first)
    notes = []
    for difference, (first, *others) in found.items():
        places = f"'{first.hidden.name}'" + (f" and {len(others)} more" if others else "")
        notes.append(Decision(f"A new node starts at {places}", difference, kind="note"))
    return notes
