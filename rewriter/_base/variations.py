"""How a copy of the source may differ from it, so that the check learns what the source does not determine."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

UNIT = 2.0**-23  # in the last place of a float32
_DRAWS = 101


class Variation(NamedTuple):
    jitters_weights: bool = False
    rounding: int = 0  # ops whose rounding is up to the runtime are off by so many units in the last place
    fixes_draws: bool = False  # random ops yield `fixed_draws`


AS_IT_IS = Variation()


def jittered(weights: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    if weights.dtype != np.float32:
        return weights
    factors = np.array([1 - 2 * UNIT, 1 + 2 * UNIT], np.float32)
    return weights * factors[random.integers(0, 2, weights.shape, np.uint8)]


@functools.cache
def fixed_draws(is_normal: bool) -> NDArray[np.float32]:
    """Both models repeat these in place of random numbers. Zeros would hide whatever scales the noise."""
    random = np.random.default_rng(0)
    draws = random.standard_normal(_DRAWS) if is_normal else (random.permutation(_DRAWS) + 0.3) / _DRAWS
    return draws.astype(np.float32)
