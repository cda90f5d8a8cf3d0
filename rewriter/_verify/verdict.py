"""Whether a difference is a fault, or something that rounding or chance explains."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rewriter._base.variations import Variation
from rewriter._source.reference import Reference, UnavailableError
from rewriter._verify.draws import Feed
from rewriter._verify.judge import DRIFT_FACTOR, Finding, Observation, allow_drift, findings, near_ties
from rewriter._verify.rig import Call, Rig

Rerun = Callable[[Sequence[Feed], Reference], list[Call]]

_DISTURBANCES = 6
_NEAR = 4  # times the tolerance
# Units in the last place, for two runs. Twice the drift between them is what `DRIFT_FACTOR` allows for two units, but a
# comparison that tips or a cast that overflows needs the whole error, and no factor.
_ROUNDINGS, _ROUNDING_SHARE = (9, -7), 2 / DRIFT_FACTOR


@dataclass
class Verdict:
    """On one run. Each result is in one of these."""

    agreed: dict[str, Finding] = field(default_factory=dict)
    wrong: dict[str, Finding] = field(default_factory=dict)
    random: list[str] = field(default_factory=list)
    unstable: list[str] = field(default_factory=list)  # rounding alone changes these


def verdict(rig: Rig, feeds: Sequence[Feed], calls: Sequence[Call], rerun: Rerun, scale: float) -> Verdict:
    """The cheap excuses are tried first: a second reference takes as long to open as the first."""
    result, seen = Verdict(), _all(calls)
    found = findings(seen, scale)
    tensors = {label: label.removesuffix(" in chunks") for label in found} | {p.label: p.onnx for p in rig.probes}
    result.random = [label for label in found if found[label].fails and tensors[label] in rig.model.random]

    def failing() -> list[str]:
        return [label for label in found if found[label].fails and label not in (*result.random, *result.unstable)]

    if any(tensors[label] in ranking.decides for label in failing() for ranking in rig.model.rankings):
        excused = _without_ties(rig, calls, tensors, scale)
        for label in failing():
            again = findings((each for each in excused if each.label == label), scale)
            found |= again
            if not again:
                result.unstable.append(label)
    if failing():
        twice = zip(seen, _all(rerun(feeds, rig.reference)))
        repeated = findings(Observation(a.label, a.expected, b.expected) for a, b in twice)
        for label in (label for label in failing() if repeated[label].fails):
            found[label].misfit = "is random in the source, but not in ONNX"
        excusable = {label: found[label] for label in failing() if not repeated[label].fails}
        _measure_drift(rig, feeds, seen, rerun, excusable)
    result.wrong = {label: found[label] for label in failing()}
    result.unstable += [label for label in found if found[label].proves_nothing and label not in result.wrong]
    others = {*result.wrong, *result.random, *result.unstable}
    result.agreed = {label: finding for label, finding in found.items() if label not in others}
    return result


def _measure_drift(
    rig: Rig, feeds: Sequence[Feed], seen: Sequence[Observation], rerun: Rerun, found: dict[str, Finding]
) -> None:
    """The inputs are disturbed, then the weights, then the ops' own results.

    A chaotic model's drift varies widely, so a near miss gets more runs. One that the source rejects tells nothing.
    """
    for attempt in range(_DISTURBANCES):
        failing = [finding for finding in found.values() if finding.fails]
        if not failing or (attempt > 1 and all(each.error > _NEAR * each.tolerance for each in failing)):
            break
        with contextlib.suppress(UnavailableError):
            if attempt == 1:
                after = rerun(feeds, rig.varied(Variation(jitters_weights=True)))
            else:
                after = rerun(_jittered(feeds, attempt), rig.reference)
            allow_drift(found, seen, (seen, _all(after)))
    if any(finding.fails for finding in found.values()):
        with contextlib.suppress(UnavailableError):
            one, other = (_all(rerun(feeds, rig.varied(Variation(rounding=units)))) for units in _ROUNDINGS)
            allow_drift(found, seen, (one, other), _ROUNDING_SHARE)


def _all(calls: Sequence[Call]) -> list[Observation]:
    return [each for call in calls for each in call.seen]


def _jittered(feeds: Sequence[Feed], seed: int) -> list[Feed]:
    random = np.random.default_rng(seed)

    def moved(x: np.ndarray) -> np.ndarray:
        if x.dtype.kind != "f" or np.array_equal(x, np.round(x)):  # whole numbers may be ids
            return x
        return np.asarray(x * (1 + 2 * np.finfo(x.dtype).eps * random.choice([-1, 1], x.shape)), x.dtype)

    return [{name: moved(x) for name, x in feed.items()} for feed in feeds]


def _without_ties(rig: Rig, calls: Sequence[Call], tensors: dict[str, str], scale: float) -> list[Observation]:
    """The observations, less what a near-tie decided: single rows where those can be told, else all of it."""
    kept: list[Observation] = []
    spoilt: set[str] = set()
    for call in calls:
        inner = rig.inner_results(call.inputs)
        is_narrow = any(each.is_narrow for each in call.seen)
        if not rig.model.pairs:
            spoilt.clear()
        for each in call.seen:
            got = each.got
            for ranking in (ranking for ranking in rig.model.rankings if tensors[each.label] in ranking.decides):
                scores, picked = inner[ranking.scores], inner[ranking.result]
                count = picked.shape[ranking.axis] if picked.ndim == scores.ndim else 1
                ties = near_ties(scores, ranking.axis, ranking.largest, count, is_narrow, scale)
                is_the_pick = got.shape == each.expected.shape and got.size == picked.size and got.dtype.kind == "i"
                if ties.any() and is_the_pick:
                    rows = np.expand_dims(ties, ranking.axis) if picked.ndim == scores.ndim else ties
                    got = np.where(np.broadcast_to(rows, picked.shape).reshape(got.shape), each.expected, got)
                elif ties.any():
                    spoilt.add(each.label)
            if each.label not in spoilt:
                kept.append(each._replace(got=got))
    return kept
