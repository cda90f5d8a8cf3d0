"""How far apart two results may be.

The allowance starts tight. Only if it is exceeded is the source asked how much a rounding error moves its own
results, since a long trained chain can amplify rounding a thousandfold.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rewriter._ir.value import Array

ABSOLUTE = 1e-6
RELATIVE, RELATIVE_IN_16_BITS = 2e-5, 1e-2  # of a result's largest magnitude
SENTINEL = 1e3
DRIFT_FACTOR = 16
_TIPPED_FOR_ONE = 8  # elements that were seen to tip, for each that may differ without that
MEANINGFUL = 1e-2  # a drift above this share of the result proves nothing


class Observation(NamedTuple):
    label: str
    got: Array
    expected: Array
    is_narrow: bool = False  # 16-bit floats lie on the way to it


@dataclass
class Finding:
    """All the observations of one result in one run."""

    error: float = 0.0
    magnitude: float = 0.0
    allowed: float = 0.0
    drift: float = 0.0
    misfit: str = ""  # how its type or shape differs

    @property
    def tolerance(self) -> float:
        return self.allowed + DRIFT_FACTOR * self.drift

    @property
    def fails(self) -> bool:
        return bool(self.misfit) or self.error > self.tolerance

    @property
    def proves_nothing(self) -> bool:
        return DRIFT_FACTOR * self.drift > MEANINGFUL * self.magnitude

    @property
    def text(self) -> str:
        if self.misfit:
            return self.misfit
        return f"differs from the source's by {self.error:.2g}; rounding explains {self.tolerance:.2g}"


def findings(observations: Iterable[Observation], scale: float = 1) -> dict[str, Finding]:
    """`scale` says how much larger than usual the inputs are."""
    found: dict[str, Finding] = {}
    for label, got, expected, is_narrow in observations:
        finding = found.setdefault(label, Finding())
        if got.shape != expected.shape or (got.dtype != expected.dtype and expected.dtype.kind in "biuf"):
            ours, theirs = (f"{array.dtype} {list(array.shape)}" for array in (got, expected))
            finding.misfit = f"is {ours} in ONNX, but {theirs} in the source"
            continue
        finding.error = max(finding.error, _distance(got, expected))
        if expected.dtype.kind in "fc":
            relative = RELATIVE_IN_16_BITS if is_narrow or expected.dtype == np.float16 else RELATIVE * scale
            finding.magnitude = max(finding.magnitude, _magnitude(expected))
            finding.allowed = ABSOLUTE * scale + relative * finding.magnitude
    return found


def allow_drift(
    found: dict[str, Finding],
    seen: Sequence[Observation],
    runs: tuple[Sequence[Observation], Sequence[Observation]],
    share: float = 1,
) -> None:
    """`runs` holds the source's results twice, a rounding error apart."""
    for label, finding in found.items():
        own, before, after = ([each for each in run if each.label == label] for run in (seen, *runs))
        if not finding.fails or not len(own) == len(before) == len(after):
            continue
        moved = findings(Observation(label, new.expected, old.expected) for old, new in zip(before, after))[label]
        if moved.misfit:
            finding.drift, finding.misfit = np.inf, ""
        elif not _is_discrete(own, before) or _differs_where_it_moves(own, before, after):
            finding.drift = max(finding.drift, share * moved.error)


def _is_discrete(own: Sequence[Observation], before: Sequence[Observation]) -> bool:
    fits = all(each.got.shape == each.expected.shape == old.expected.shape for each, old in zip(own, before))
    return fits and own[0].expected.dtype.kind in "biu"


def _differs_where_it_moves(own: Sequence[Observation], *runs: Sequence[Observation]) -> bool:
    """A whole number that rounding tips in some rows excuses no others. Two runs do not tip every one that can tip."""
    moved = elsewhere = 0
    for each, before, after in zip(own, *runs):
        moves = (before.expected != each.expected) | (after.expected != each.expected)
        moved += np.sum(moves)
        elsewhere += np.sum((each.got != each.expected) & ~moves)
    return elsewhere <= moved // _TIPPED_FOR_ONE


def near_ties(scores: Array, axis: int, largest: bool, count: int, is_narrow: bool, scale: float) -> Array:
    """For each row, whether rounding could change which `count` scores come first, or their order."""
    ranked = np.sort(np.moveaxis(scores, axis, -1).astype(np.float64), -1)
    gaps = np.abs(np.diff(ranked[..., ::-1] if largest else ranked, axis=-1))[..., :count]
    allowed = findings([Observation("", scores, scores, is_narrow)], scale)[""].allowed
    return np.asarray((gaps <= 2 * allowed).any(-1) & (scores.dtype.kind == "f"))


def _distance(got: Array, expected: Array) -> float:
    if expected.dtype.kind not in "biufc":
        return float(any(as_bytes(a) != as_bytes(b) for a, b in zip(got.flat, expected.flat)))
    with np.errstate(all="ignore"):
        a, b = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, expected))
        same = (got == expected) | (np.isnan(a) & np.isnan(b))
        gaps = np.nan_to_num(np.abs(a - b) / np.where(_sentinels(expected), np.abs(b), 1), nan=np.inf, posinf=np.inf)
        least = 0 if expected.dtype.kind in "fc" else 1  # two large integers may be the same float
        return float(np.where(same, 0, np.maximum(gaps, least)).max(initial=0))


def as_bytes(item: str | bytes) -> bytes:
    return item.encode() if isinstance(item, str) else item


def _sentinels(expected: Array) -> Array:
    """Huge values among ordinary ones, such as masked logits. They are compared relatively and set no scale."""
    sizes = np.abs(expected.astype(np.float64)) if expected.dtype.kind == "f" else np.zeros(expected.shape)
    huge = sizes >= SENTINEL
    return huge & (huge.any() and not huge.all() and sizes[huge].min() > 100 * sizes[~huge].max())


def _magnitude(expected: Array) -> float:
    sentinels = _sentinels(expected)
    ordinary = expected[np.isfinite(expected) & ~sentinels]
    return float(np.abs(ordinary).max(initial=np.isfinite(expected[sentinels]).any()))
