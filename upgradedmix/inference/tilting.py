"""A cheap forecast of where a profile interval ends, from which its search starts."""

import numpy as np
from scipy import special

from upgradedmix._blocks import blockwise
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function

_BINS = 1024
_TILTS = special.expit(np.arange(-20, 16, 0.5))[:, None]


def tilted_shifts(distribution: Distribution, influence: Function, half_width: float) -> Array:
    """Return how far the mean of ``influence`` can fall and rise, given Wald's ``half_width``.

    These are the ends of the empirical likelihood of as many draws from ``distribution`` as would
    give that width. Where one outlier holds most of the variance they are far from Wald's.
    """
    values = blockwise(influence, distribution.support).astype(float, copy=False)
    low, high = values.min(), values.max()
    if not (-np.inf < low < 0 < high < np.inf and half_width > 0):
        return np.array([-half_width, half_width])
    bins = ((values - low) * (_BINS / (high - low))).astype(int)
    weights = np.bincount(bins, distribution.weights)
    values = np.bincount(bins, distribution.weights * values)[weights > 0]
    weights = weights[weights > 0]
    values = values / weights - values.sum()
    return np.array([-_fall(values, weights, half_width), _fall(-values, weights, half_width)])


def _fall(values: Array, weights: Array, half_width: float) -> float:
    divisors = 1 - _TILTS * (values / values.min())
    shares = weights / divisors
    totals = shares.sum(axis=1)
    losses = np.maximum.accumulate(np.maximum(np.log(divisors) @ weights + np.log(totals), 0))
    widths = np.sqrt(2 * losses * (weights @ np.square(values)))
    return max(float(np.interp(half_width, widths, -(shares @ values) / totals)), half_width / 100)
