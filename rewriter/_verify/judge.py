"""How far apart two results may be.

The allowance starts tight. Only if it is exceeded is TensorFlow asked how much a rounding error in the weights
moves its own results, since a long trained chain can amplify rounding a thousandfold.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from rewriter._errors import MismatchError
from rewriter._ir.value import Array
from rewriter._report import Comparison
from rewriter._verify.reference import UnavailableError

ABSOLUTE = 1e-6
RELATIVE = {2: 1e-2, 4: 2e-5, 8: 2e-5}  # of an output's largest magnitude, by the bytes of its float type
SENTINEL = 1e3
DRIFT_FACTOR = 16
MEANINGFUL = 1e-2  # an allowance above this share of the output proves nothing

HINT = "Try --no-fold, and report the model."


class Observation(NamedTuple):
    label: str
    got: Array
    expected: Array


def _distance(got: Array, expected: Array) -> float:
    if expected.dtype.kind not in "biufc":
        return float((got.astype(bytes) != expected.astype(bytes)).any())
    with np.errstate(all="ignore"):
        a, b = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, expected))
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        gaps = np.nan_to_num(np.abs(a - b) / np.where(_sentinels(expected), np.abs(b), 1), nan=np.inf, posinf=np.inf)
        return float(np.where(same, 0, gaps).max(initial=0))


def _sentinels(expected: Array) -> Array:
    """Huge values among ordinary ones, such as masked logits. They are compared relatively and set no scale."""
    huge = np.abs(expected) >= SENTINEL if expected.dtype.kind == "f" else np.zeros(expected.shape, bool)
    stands_apart = huge.any() and not huge.all() and np.abs(expected[huge]).min() > 100 * np.abs(expected[~huge]).max()
    return huge & stands_apart


def _largest(observations: Sequence[Observation], measure: Callable[[Observation], float]) -> dict[str, float]:
    largest: dict[str, float] = {}
    for observation in observations:
        largest[observation.label] = max(largest.get(observation.label, 0), measure(observation))
    return largest


def _magnitude(seen: Observation) -> float:
    if seen.expected.dtype.kind not in "fc":
        return 0
    sentinels = _sentinels(seen.expected)
    ordinary = seen.expected[np.isfinite(seen.expected) & ~sentinels]
    return float(np.abs(ordinary).max(initial=np.isfinite(seen.expected[sentinels]).any()))


def _allowance(seen: Observation) -> float:
    dtype = seen.expected.dtype
    return ABSOLUTE + RELATIVE[min(dtype.itemsize, 8)] * _magnitude(seen) if dtype.kind in "fc" else 0


def judge(
    observations: Sequence[Observation], jittered: Callable[[], Sequence[Observation]], random: Collection[str]
) -> list[Comparison]:
    for label, got, expected in observations:
        if got.shape != expected.shape or (got.dtype != expected.dtype and expected.dtype.kind in "biuf"):
            found, wanted = (f"{array.dtype} {list(array.shape)}" for array in (got, expected))
            raise MismatchError(f"'{label}' is {found} in ONNX, but {wanted} in TensorFlow.", HINT)
    errors = _largest(observations, lambda seen: _distance(seen.got, seen.expected))
    allowed, scales = _largest(observations, _allowance), _largest(observations, _magnitude)
    failing = [label for label in errors if errors[label] > allowed[label]]
    if set(failing) - set(random):
        again = [Observation(a.label, b.expected, a.expected) for a, b in zip(observations, jittered())]
        for label, drift in _largest(again, lambda seen: _distance(seen.got, seen.expected)).items():
            allowed[label] += DRIFT_FACTOR * drift * (label in failing)
    for label in failing:
        if label not in random and errors[label] > allowed[label]:
            raise MismatchError(
                f"'{label}' differs from TensorFlow's by {errors[label]:.2g}; rounding explains {allowed[label]:.2g}.",
                HINT,
            )
    for label in failing:
        if label in random:
            raise UnavailableError(f"'{label}' depends on random numbers; any other output agrees")
        if allowed[label] > MEANINGFUL * scales[label]:
            raise UnavailableError(f"on these inputs rounding alone changes '{label}'; give real ones with --samples")
    return [Comparison(label, errors[label], allowed[label]) for label in errors]
