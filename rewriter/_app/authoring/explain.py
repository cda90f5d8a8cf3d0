"""`rewriter explain`: what cells and rules match, their closest failed matches, and what was not folded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rewriter._app import summary
from rewriter._app.analysis import Analysis
from rewriter._app.authoring.lookup import values_at
from rewriter._app.authoring.rule_findings import RuleFinding, rule_findings
from rewriter._app.authoring.stops import Stop, stop_at, stop_rows
from rewriter._base.errors import UsageError
from rewriter._base.report import Layer, Unfolded
from rewriter._ir import ops
from rewriter._ir.value import Value
from rewriter._match.near_misses import MISS_HINT, NearMiss, candidates, closest, may_end_a_step
from rewriter._match.steps import StepFinder

_IN_A_STEP = ops.ELEMENTWISE | {ops.Narrow, ops.Concat, ops.MatMul}
_REACH = 12  # how many ops after --at a step may end


@dataclass(frozen=True)
class Miss:
    pattern: str
    matched: int
    terms: int
    steps: int
    stops: list[Stop]
    in_loop: bool


@dataclass(frozen=True)
class Explanation:
    misses: list[Miss]
    unfolded: list[Unfolded]
    layers: list[Layer]
    notes: list[str]
    rules: list[RuleFinding]

    def rows(self, verbose: bool) -> summary.Rows:
        for miss in self.misses:
            extent = "in a loop" if miss.in_loop else f"on {summary.counted(miss.steps, 'step')}"
            yield "Near miss", f"{miss.pattern}: {miss.matched} of {miss.terms} terms matched, {extent}"
            yield from stop_rows(miss.stops, verbose)
            yield "Next", MISS_HINT
        for left in self.unfolded:
            yield "Not folded", summary.unfolded_text(left)
            yield "Next", left.hint
        yield from (("Folded", f"{summary.layer_text(layer)}, at '{layer.node}'") for layer in self.layers)
        for finding in self.rules:
            yield from finding.rows(verbose)
        yield from (("Note", note) for note in self.notes)


def explanation(analysis: Analysis, pattern: str | None, at: str | None) -> Explanation:
    folding, finder = analysis.folding, analysis.folding.finder
    chosen = [cell for cell in analysis.library.cells if pattern in (None, cell.name)]
    names = [each.name for each in analysis.library.cells] + [each.name for each in analysis.library.rules]
    if pattern is not None and pattern not in names:
        raise UsageError(f"No cell or rule is named '{pattern}'.", f"The loaded ones are: {', '.join(names)}.")
    named = [] if at is None else values_at(analysis, at)
    near = None if at is None else {value.name for value in named}
    if not chosen:
        analysis.fold()
        rules, notes = rule_findings(analysis, pattern, near)
        return Explanation([], [], [], notes, rules)
    variants = [variant for cell in chosen for variant in cell.layouts]
    notes, roots = [], candidates(finder) if at is None else _ending_after(named, finder)
    if at is None and pattern:
        roots += [step.hidden for chain in folding.chains for step in chain.steps]
    elif not pattern and not finder.explained.isdisjoint(named):
        notes, roots = [f"'{at}' is part of a step that a pattern matches."], []
    misses = closest(finder, variants, roots)
    analysis.fold()
    found = analysis.inspection()
    rules, rule_notes = rule_findings(analysis, pattern, near)
    is_folded = any(layer.pattern == pattern for layer in found.layers)
    is_asked = at or (pattern and not is_folded) or not (found.layers or found.unfolded)
    if like_cells := [miss for miss in misses if miss.is_cell_like]:
        misses = like_cells[:1] if at else like_cells
    else:  # the arithmetic of a rule is no attempt at a cell
        misses = misses[:1] if is_asked and (pattern or not rules) else []
    unfolded = [left for left in found.unfolded if left.hint != MISS_HINT]
    notes += map(str, folding.joints)
    if not misses and not unfolded and not notes and (found.layers or not rules):
        nothing = f"Nothing {f'just after {at!r}' if at else 'in the graph'} looks like a cell."
        notes.append("Everything recurrent folds." if found.layers and not at else nothing)
    return Explanation([*map(_described, misses)], unfolded, list(found.layers), notes + rule_notes, rules)


def _ending_after(named: Sequence[Value], finder: StepFinder) -> list[Value]:
    """The values at which a step that holds these could end."""
    reached, layer = dict.fromkeys(named), list(named)
    for _ in range(_REACH):
        inside = (user for value in layer for user in finder.users[value] if user not in reached)
        layer = [user for user in inside if user.op in _IN_A_STEP]
        reached |= dict.fromkeys(layer)
    return [value for value in reached if may_end_a_step(value, finder)]


def _described(miss: NearMiss) -> Miss:
    stops = [stop_at(each.value.name, each.found, each.expected, each.term.line) for each in miss.attempt.obstacles]
    return Miss(miss.variant.pattern.name, miss.attempt.matched, miss.terms, len(miss.roots), stops, miss.is_in_a_loop)
