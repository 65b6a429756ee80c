"""The number of direct observations that gives a wanted precision."""

from itertools import count

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.student import critical_value

_FIRST_SIZE, _LARGEST_STUDY = 1000, 10**13
_CLOSE = 1e-4


def sample_sizes(estimates: Estimates, half_widths: Array, m: float | None, alpha: float) -> Array:
    """Return the least number of direct observations that gives each Wald ``half_widths``."""
    goals = (half_widths / critical_value(alpha)) ** 2
    # Each size that is tried gives the variances of all parameters, and so guides every search.
    known = {_FIRST_SIZE: estimates.planned_covariance(m, _FIRST_SIZE).diagonal()}
    sizes = np.full(len(goals), np.nan)
    for index in np.flatnonzero(~np.isnan(known[_FIRST_SIZE])):
        for trial in count():
            tried = np.array([*known])
            shortfalls = np.array([each[index] for each in known.values()]) / goals[index]
            high = tried[shortfalls <= 1].min(initial=_LARGEST_STUDY)
            low = tried[tried < high].max(initial=0)
            if high - low <= max(1, _CLOSE * high):
                break
            guess = max(_interpolated(tried, shortfalls), 1.0)
            if trial % 6 == 5 or not low * (1 - _CLOSE) - 1 < guess < high * (1 + _CLOSE) + 1:
                guess = min(np.sqrt(max(low, 1) * float(high)), 16 * low or np.inf)
            margin = max(min(int(_CLOSE * guess), (high - low) // 2), 1)
            n = int(np.clip(np.ceil(guess), low + margin, high - margin))
            known[n] = estimates.planned_covariance(m, n).diagonal()
        sizes[index] = high if high < _LARGEST_STUDY else np.inf
    return sizes


def _interpolated(sizes: Array, variances: Array) -> float:
    """Return about the size at which the variance is 1, from the three that come nearest to it."""
    with np.errstate(all="ignore"):
        nearest = np.argsort(np.abs(np.log(variances)))[:3]
        # Precision is nearly linear in the size.
        sizes, precisions = sizes[nearest], 1 / variances[nearest]
        if len(sizes) == 1:
            return float(sizes[0] / precisions[0])
        factors = (1 - precisions) / (precisions[:, None] - precisions)
        np.fill_diagonal(factors, 1)
        return float(sizes @ factors.prod(axis=1))
