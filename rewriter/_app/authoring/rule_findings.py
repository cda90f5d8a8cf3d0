"""What `explain` says of rules: where each applies, where its opset holds it back, and its best failed match."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rewriter._app import summary
from rewriter._app.analysis import Analysis
from rewriter._app.authoring import partial_forms
from rewriter._app.authoring.stops import Stop, stop_at, stop_rows
from rewriter._base.errors import RewriterError
from rewriter._base.report import TensorInfo
from rewriter._base.targets import DEFAULT_OPSET
from rewriter._emit.rules import Application, Refusal, applications, outcomes
from rewriter._ir import walk
from rewriter._ir.value import Value
from rewriter._language.declarations import Rule
from rewriter._match.obstacles import in_brief
from rewriter._match.trees import Bindings

_CLOSE = 0.6  # the share of a form's ops that must fit before a miss is shown unasked
_FEWEST = 3  # fewer ops than these fit by chance


@dataclass(frozen=True)
class RuleMiss:
    matched: int
    ops: int
    refused: bool  # the whole form matches, but the rule does not take these tensors
    stops: list[Stop]


@dataclass(frozen=True)
class RuleFinding:
    rule: str
    opset: int  # from which it applies
    applied: list[str]  # the nodes at which its matches end
    skipped: list[str]  # likewise, for those that need a higher opset
    miss: RuleMiss | None

    def rows(self, verbose: bool) -> summary.Rows:
        if self.applied:
            yield "Applied", f"{self.rule}, {_places(self.applied, verbose)}"
        if self.skipped:
            yield "Skipped", f"{self.rule} matches {_places(self.skipped, verbose)}, but needs opset {self.opset}"
            yield "Next", f"Give --opset {self.opset}."
        if self.miss:
            verdict = ", but the rule refused" if self.miss.refused else ""
            yield "Near miss", f"{self.rule}: {self.miss.matched} of {self.miss.ops} ops matched{verdict}"
            yield from stop_rows(self.miss.stops, verbose)


def _places(nodes: Sequence[str], verbose: bool) -> str:
    shown = ", ".join(f"'{node}'" for node in (nodes if verbose else nodes[:1]))
    return f"{summary.counted(len(nodes), 'time')}, {'at' if verbose or len(nodes) == 1 else 'first at'} {shown}"


class _Failure(NamedTuple):
    rule: Rule
    miss: RuleMiss
    insides: Collection[Value]

    @property
    def is_close(self) -> bool:
        return self.miss.refused or self.miss.matched >= max(_FEWEST, _CLOSE * self.miss.ops)

    @property
    def closeness(self) -> tuple[bool, int, float]:
        miss = self.miss
        return self.is_close, miss.matched - 2 * (0 if miss.refused else len(miss.stops)), miss.matched / miss.ops


def rule_findings(
    analysis: Analysis, pattern: str | None, near: Collection[str] | None
) -> tuple[list[RuleFinding], list[str]]:
    """The findings on a folded program, and notes. With `near`, only what holds one of those nodes counts."""
    program, rules = analysis.program, analysis.library.rules
    chosen = [rule for rule in rules if pattern in (None, rule.name)]
    if not chosen:
        return [], []
    if not analysis.options.fold:
        return [], ["No rule applies under --no-fold."]

    def is_wanted(insides: Collection[Value]) -> bool:
        return near is None or any(value.name in near for value in insides)

    possible = applications(program, rules)
    opset = _opset(analysis, possible.values())
    applied = applications(program, [rule for rule in rules if rule.opset <= opset])
    skipped = {value: each for value, each in possible.items() if each.rule.opset > opset}
    insides = {value: _insides(value, each.bound) for value, each in (applied | skipped).items()}
    taken = {part for parts in insides.values() for part in parts}

    def nodes(rule: Rule, found: dict[Value, Application]) -> list[str]:
        ends = sorted((value for value, each in found.items() if each.rule is rule), key=lambda value: value.index)
        return [value.name for value in ends if is_wanted(insides[value])]

    own = {part for value, each in (applied | skipped).items() if each.rule in chosen for part in insides[value]}
    roots = _roots(program.values(), own, chosen, near)
    failures = [each for rule in chosen for root in roots for each in _failures(rule, root) if is_wanted(each.insides)]
    best: dict[Rule, RuleMiss] = {}
    covered = set(own)
    for failure in sorted(failures, key=lambda failure: failure.closeness, reverse=True):
        is_asked = pattern is not None and not nodes(failure.rule, applied | skipped)
        if covered.isdisjoint(failure.insides) and (failure.is_close or is_asked):
            best.setdefault(failure.rule, failure.miss)
            covered.update(failure.insides)

    findings, notes = [], []
    for rule in chosen:
        miss = best.get(rule)
        finding = RuleFinding(rule.name, rule.opset, nodes(rule, applied), nodes(rule, skipped), miss)
        if finding.applied or finding.skipped or miss:
            findings.append(finding)
        if pattern and any(_applies(rule, value) for value in taken - own):
            notes.append(f"{rule.name} matches inside what an earlier or a larger rule takes.")
        elif pattern and finding not in findings:
            notes.append(f"Nothing {'in the graph' if near is None else 'there'} looks like {rule.name}.")
        if rule.opset > opset and not finding.skipped and (pattern or miss):
            notes.append(f"{rule.name} applies from opset {rule.opset}, and this conversion has {opset}.")
    return findings, notes


def _opset(analysis: Analysis, possible: Collection[Application]) -> int:
    """Some op may raise the default, which only writing the model shows."""
    if analysis.options.opset or all(each.rule.opset <= DEFAULT_OPSET for each in possible):
        return analysis.options.opset or DEFAULT_OPSET
    try:
        return analysis.emit().model.opset_imports[""]
    except RewriterError:  # a model that does not convert can still be explained
        return DEFAULT_OPSET


def _insides(root: Value, bound: Bindings) -> set[Value]:
    edge = {item for item in bound.values() if isinstance(item, Value)}
    return walk.reach([root], lambda value: [x for x in value.inputs if x not in edge and x.const is None])


def _roots(
    values: Sequence[Value], matched: Collection[Value], rules: Sequence[Rule], near: Collection[str] | None
) -> list[Value]:
    """Where a failed match could end: once for each outline, or within a form's depth after the named nodes."""
    free = [value for value in values if value.const is None and value not in matched]
    depth = max(partial_forms.depth_of(form) for rule in rules for form in rule.forms)
    if near is None:
        outlines = partial_forms.outlines(values, depth)
        return list({outlines[value]: value for value in reversed(free)}.values())[::-1]
    distance: dict[Value, int] = {}
    for value in free:
        steps = [distance[x] + 1 for x in value.definition.inputs if x in distance]
        distance[value] = 0 if value.name in near else min(steps, default=depth + 1)
    return [value for value in free if distance[value] <= depth]


def _applies(rule: Rule, value: Value) -> bool:
    return any(isinstance(outcome, Application) for outcome in outcomes(rule, value))


def _failures(rule: Rule, root: Value) -> Iterator[_Failure]:
    found = list(outcomes(rule, root))
    refusals = [outcome for outcome in found if isinstance(outcome, Refusal)]
    if len(refusals) < len(found):
        return
    for refusal in refusals[:1]:
        size = partial_forms.size_of(refusal.form)
        miss = RuleMiss(size, size, True, [_refused(rule, root, refusal)])
        yield _Failure(rule, miss, _insides(root, refusal.bound))
    for form in () if refusals else rule.forms:
        partial = partial_forms.compare(form, root)
        if partial.matched and partial.differences:
            stops = [stop_at(each.node, each.found, each.expected, each.line) for each in partial.differences]
            miss = RuleMiss(len(partial.matched), partial_forms.size_of(form), False, stops)
            wrong = [each.value for each in partial.differences[:1] if each.value.const is None]
            yield _Failure(rule, miss, {*partial.matched.values(), *wrong})


def _refused(rule: Rule, root: Value, refusal: Refusal) -> Stop:
    if refusal.needs_constant:
        expected = f"{refusal.needs_constant} to be a constant (one number, for an attribute)"
    else:
        given = "; ".join(f"{each.name}: {_argument(refusal.bound[each])}" for each in rule.parameters)
        expected = f"its `where` condition to accept {given}"
    return stop_at(root.name, in_brief(root), expected, rule.line)


def _argument(item: object) -> str:
    if not isinstance(item, Value):
        return str(item)
    name = "" if item.const is None else "constant"
    return summary.tensor_text(TensorInfo(name, str(item.dtype or ""), item.fixed_shape))
