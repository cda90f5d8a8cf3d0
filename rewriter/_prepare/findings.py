"""What each phase of `prepare.py` hands to the next."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rewriter._base.option_values import InputSpec
from rewriter._base.report import Decision
from rewriter._ir.value import Array
from rewriter._prepare.regularisers import Dropout
from rewriter._prepare.states import LiftedState
from rewriter._prepare.writes import Reason, decisions_on
from rewriter._source.places import Port


@dataclass
class Interface:
    """The interface, as tensors of the file."""

    inputs: dict[Port, InputSpec]  # those that the user, a signature or a fetching op gives
    outputs: dict[str, Port]
    handed_on: list[Port]  # the next values that --state names
    pinned: dict[Port, Array]  # by --pin
    pinned_inside: set[Port]  # those of them that lie in a loop or a branch
    decisions: list[Decision]


@dataclass
class TrainingParts:
    switches: dict[str, Array]  # by input: the value that turns training off
    dropouts: list[Dropout]
    trained_masks: set[str]
    averages: dict[str, set[str]]  # each write of a moving average, with its batch statistics
    likely_state: set[str]  # the writes that count before the switches are pinned


@dataclass
class Fed:
    """The interface, once the graph is cut."""

    specs: dict[Port, InputSpec]
    cuts: dict[Port, str]  # the Input node that stands for each
    kept: set[str]  # the nodes of `specs`
    outputs: dict[str, Port]
    results: list[Port]  # the outputs and the next values
    defaults: dict[Port, Array]
    optional: dict[str, Array]
    pinned: dict[Port, Array]  # by --pin, and the switches
    decisions: list[Decision]


@dataclass
class StateParts:
    states: list[LiftedState]
    starts: list[Decision]  # on the variables' initial values
    left_out: dict[str, Reason]  # by write
    latches: set[str]
    fillings: dict[str, Path | None]

    @property
    def finals(self) -> list[Port]:
        return [state.final for state in self.states]

    def decisions(self) -> list[Decision]:
        found = []
        for name in sorted(self.latches):
            what = f"The constant that '{name}' writes is a state's next value, and is stored after all else is read"
            found.append(Decision(what, "its variable does not start with it"))
        return found + decisions_on(self.left_out)
