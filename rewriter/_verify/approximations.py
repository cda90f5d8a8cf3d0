"""How far a model is from a file that it can only approximate."""

from __future__ import annotations

from dataclasses import replace

from rewriter._base import limits
from rewriter._base.report import Comparison, Verification
from rewriter._verify.judge import findings
from rewriter._verify.rig import Rig
from rewriter._verify.runner import Runner
from rewriter._verify.subject import Subject


def measured(subject: Subject, passed: Verification, runner: Runner) -> Verification:
    """`passed` is the check in float. No tolerance applies to what is quantised, on either side."""
    approximation, model = subject.approximation, subject.small or subject.model
    origin = replace(model.origin or subject.origin, finals={})
    ranges = approximation.ranges if approximation else {}
    bounds = {name: ranges[tensor] for name, tensor in origin.tensors.items() if tensor in ranges}
    seen = []
    open_reference = approximation.open_original if approximation else subject.open_reference
    with Rig(open_reference, runner, model, origin, ()) as rig:
        for feeds in subject.runs:
            within = [{name: x.clip(*bounds[name]) if name in bounds else x for name, x in f.items()} for f in feeds]
            seen += [each for call in rig.observe(within, limits.CALL_SECONDS) for each in call.seen]
    found = findings(each for each in seen if each.label in origin.tensors)
    label, worst = max(found.items(), key=lambda item: item[1].error)
    cause = f"the weights are rounded to {origin.weights}"
    if approximation:
        cause = f"this float model cannot equal {approximation.original}"
    reason = (
        f"{cause}. In {sum(map(len, subject.runs))} calls '{label}' differed by up to {worst.error:.2g}, "
        f"on values up to {worst.magnitude:.2g}"
    )
    if not subject.origin.weights:  # else there is no model in float
        reason += f". Run in float, the file agrees within {passed.max_error:.1e}"
    compared = tuple(Comparison(name, each.error, each.tolerance) for name, each in found.items())
    return replace(passed, status="unavailable", reason=reason, max_error=worst.error, comparisons=compared, inner=())
