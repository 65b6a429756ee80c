"""Peaks of a smooth D that stand too close to another for the lattice to tell them apart.

D is then flat at the first peak, and rises again over the outer half of the way to the second.
"""

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.derivatives import expansion
from upgradedmix.routes.motion import COLLISION
from upgradedmix.routes.nearest import nearest_allowed

# In widths, so close together that two fall in any such half.
_DISTANCES = np.geomspace(COLLISION, 1.2, 13)
# As shares of N: the most curvature that leaves room for a twin, and the error in a height.
_FLAT, _ROUNDING = 0.6, 1e-10


def towards_twins(
    columns: Columns, dual: Array, total: float, tops: Array, widths: Array, bounds: Bounds
) -> Array:
    """Return points from which to climb to the twins of the peaks at ``tops``."""
    centres = tops.reshape(len(tops), -1)
    widths = widths.reshape(centres.shape)
    local = expansion(columns, tops, widths, bounds).local(dual)
    _, curvatures, axes = local.principal(centres, (-np.inf, np.inf))
    flat = curvatures[:, -1] > -_FLAT * total
    if not flat.any():
        return tops[:0]
    steps = np.multiply.outer(np.outer(_DISTANCES, [-1, 1]), (widths * axes[:, :, -1])[flat])
    rays = nearest_allowed(centres[flat] + steps, bounds, local.precision)
    rays = rays.reshape(len(_DISTANCES), -1, *tops.shape[1:])
    heights = columns.weighted_sums(np.concatenate(rays), dual).reshape(rays.shape[:2])
    risen = np.where(np.diff(heights, axis=0) > _ROUNDING * total, heights[1:], 0)
    rising = np.flatnonzero(risen.any(axis=0))
    return rays[1 + risen.argmax(axis=0)[rising], rising]
