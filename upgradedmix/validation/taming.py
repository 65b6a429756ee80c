"""Draws in a tail of x that the pairs show to be far longer than that of z."""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array

# A tail of x so many times as long as that of z comes of gross errors, or of a bent scale.
_LONGER = 1.5
# As shares of z's tail: where x begins to be drawn in, and the unit of its logarithm from there.
_KEPT, _BEND = 0.7, 0.15
_LEVELS = [0, 0.1, 0.5, 0.9, 1]


def taming(x: Array, z: Array, shares: Array) -> Callable[[Array], Array]:
    """Return a rising map of x, from pairs with these ``shares``. Most often it changes nothing."""
    of_x, of_z = (np.quantile(v, _LEVELS, weights=shares, method="inverted_cdf") for v in (x, z))
    centre, unit = of_x[2], of_x[3] - of_x[1]
    if not (unit > 0 and of_z[3] > of_z[1]):
        return np.asarray
    lengths = np.abs(of_x[[0, -1]] - centre)
    due = np.abs(of_z[[0, -1]] - of_z[2]) * (unit / (of_z[3] - of_z[1]))
    if shares @ (np.sign(x - centre) * np.sign(z - of_z[2])) < 0:
        due = due[::-1]
    # Errors that were seen on one side can happen on the other.
    worst = lengths.max(where=lengths > _LONGER * due, initial=0)
    sides = np.where((worst > _LONGER * due) & (due > 0), due, np.inf)

    def tamed(values: Array) -> Array:
        lengths = np.where(values < centre, *sides)
        excess = np.maximum(np.abs(values - centre) / lengths - _KEPT, 0)
        with np.errstate(invalid="ignore"):
            drawn = lengths * (_KEPT + _BEND * np.log1p(excess / _BEND))
        return np.where(excess > 0, centre + np.copysign(drawn, values - centre), values)

    return tamed
