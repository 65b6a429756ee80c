"""The allowed point nearest to another, where noise is correlated."""

import itertools

import numpy as np

from upgradedmix._typing import Array, Bounds


def nearest_allowed(points: Array, bounds: Bounds, precision: Array | None) -> Array:
    """Return the points within ``bounds`` that are nearest in the metric of a ``precision``.

    It may be one for each point. Under strong correlation, clipping each coordinate can land many
    widths from those.
    """
    allowed = np.clip(points, *bounds)
    if precision is None or not (outside := (allowed != points).any(axis=-1)).any():
        return allowed
    strays, precision = points[outside], precision[outside] if precision.ndim > 2 else precision
    best, least = allowed[outside], np.full(len(strays), np.inf)
    sides = np.broadcast_arrays(np.full(points.shape[-1], np.nan), *bounds)
    # The answer is the nearest point in the span of some face, edge or corner of the box.
    for face in map(np.array, itertools.product(*np.transpose(sides))):
        held, free = np.isfinite(face), np.isnan(face)
        if np.isinf(face).any() or free.all():
            continue
        slopes = np.linalg.solve(*(precision[..., free, :][..., part] for part in (free, held)))
        trial = np.where(held, face, strays)
        trial[:, free] -= np.matvec(slopes, (trial - strays)[:, held])
        trial = np.clip(trial, *bounds)
        distances = np.vecdot(np.matvec(precision, trial - strays), trial - strays)
        is_nearer = distances < least
        best[is_nearer], least[is_nearer] = trial[is_nearer], distances[is_nearer]
    allowed[outside] = best
    return allowed
