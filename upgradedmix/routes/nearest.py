"""The allowed point nearest to another, where noise is correlated."""

import itertools

import numpy as np

from upgradedmix._typing import Array, Bounds


def nearest_allowed(points: Array, bounds: Bounds, precision: Array | None) -> Array:
    """Return the points within ``bounds`` that are nearest in the metric of a ``precision``.

    Under strong correlation, clipping each coordinate can land many widths from those.
    """
    allowed = np.clip(points, *bounds)
    if precision is None or not (outside := (allowed != points).any(axis=-1)).any():
        return allowed
    strays = points[outside]
    best, least = allowed[outside], np.full(len(strays), np.inf)
    sides = np.broadcast_arrays(np.full(len(precision), np.nan), *bounds)
    # The answer is the nearest point in the span of some face, edge or corner of the box.
    for face in map(np.array, itertools.product(*np.transpose(sides))):
        held, free = np.isfinite(face), np.isnan(face)
        if np.isinf(face).any() or free.all():
            continue
        slopes = np.linalg.solve(precision[np.ix_(free, free)], precision[np.ix_(free, held)])
        trial = np.where(held, face, strays)
        trial[:, free] -= (trial - strays)[:, held] @ slopes.T
        trial = np.clip(trial, *bounds)
        distances = np.vecdot((trial - strays) @ precision, trial - strays)
        is_nearer = distances < least
        best[is_nearer], least[is_nearer] = trial[is_nearer], distances[is_nearer]
    allowed[outside] = best
    return allowed
