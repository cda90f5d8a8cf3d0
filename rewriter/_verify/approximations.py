"""How far a model is from a file that it can only approximate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rewriter._base import limits
from rewriter._base.metadata import Origin
from rewriter._base.report import Comparison, Verification
from rewriter._source.reference import Approximation
from rewriter._verify.candidate import Candidate
from rewriter._verify.draws import Feed
from rewriter._verify.judge import findings
from rewriter._verify.rig import Rig
from rewriter._verify.runner import Runner


def measured(
    approximation: Approximation,
    passed: Verification,
    feeds: Sequence[Feed],
    runner: Runner,
    model: Candidate,
    origin: Origin,
) -> Verification:
    """`passed` is the check against the approximation itself. No tolerance applies to the original."""
    ranges = {name: approximation.ranges[t] for name, t in origin.tensors.items() if t in approximation.ranges}
    within = [{name: x.clip(*ranges[name]) if name in ranges else x for name, x in feed.items()} for feed in feeds]
    with Rig(approximation.open_original, runner, model, replace(origin, finals={}), ()) as rig:
        seen = [each for call in rig.observe(within, limits.CALL_SECONDS) for each in call.seen]
    found = findings(each for each in seen if each.label in origin.tensors)
    label, worst = max(found.items(), key=lambda item: item[1].error)
    reason = (
        f"this float model cannot equal {approximation.original}. In {len(within)} calls '{label}' differed by up to "
        f"{worst.error:.2g}, on values up to {worst.magnitude:.2g}. "
        f"Run in float, the file agrees within {passed.max_error:.1e}"
    )
    compared = tuple(Comparison(name, each.error, each.tolerance) for name, each in found.items())
    return replace(passed, status="unavailable", reason=reason, max_error=worst.error, comparisons=compared, inner=())
