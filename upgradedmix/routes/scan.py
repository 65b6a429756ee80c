"""Scans the likelihood of each row for more modes than the one that is known."""

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.samples import Rows, distinct, spaced

# Points over the data: at first, and at most if a few rows have several modes.
_COARSE, _FINE, _SCOUTS, _FEW = 256, 16_384, 8, 4
# All rows get so many times the points that show the modes of those few.
_SPARE = 4
_MOST_ENTRIES, _IN_CACHE = 1e8, 200_000
# How far beyond the data each box reaches, in their sizes, and by what factor it has fewer points.
_BOXES = ((0, 1), (0.1, 1), (1, 4), (10, 8))
_CLEAR, _TINY, _UNITS = 1e-11, 1e-30, 1e6


def box_grid(low: Array, high: Array, size: int) -> Array:
    """Return about ``size`` points that fill a box, as scalars if it has one dimension."""
    if np.ndim(low) == 0:
        return np.linspace(low, high, size)
    axes = np.linspace(low, high, max(round(size ** (1 / len(low))), 2)).T
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(low))


def further_summits(
    rows: Rows, homes: Array, points: Array, size: Array, bounds: Bounds
) -> tuple[Array, Array, Array]:
    """Return rows, a summit of each that is not its home, and a step with which to climb from it.

    ``points`` are spread over data of this ``size``.
    """
    low, high = points.min(axis=0), points.max(axis=0)

    def scanned(count: int) -> Array:
        boxes = [box_grid(low - far * size, high + far * size, count // k) for far, k in _BOXES]
        every = np.concatenate([points, *boxes])
        # Two points within rounding of each other would make a summit on any slope.
        every = low + np.round((every - low) / size, 9) * size
        if points.ndim == 1:
            # A mode in other units, or among data of many magnitudes, falls between even steps.
            sizes = np.append(np.abs(homes[np.abs(homes) > _TINY * size]), size)
            ratios = np.geomspace(sizes.min() / _UNITS, sizes.max() * _UNITS, count // 2)
            every = np.concatenate([every, ratios, -ratios])
        return distinct(np.clip(every, *bounds))

    scouts = rows.take(spaced(len(rows), _SCOUTS))

    def summits_by_scout(count: int) -> Array:
        return np.bincount(_summits(scouts, scanned(count), size)[0], minlength=len(scouts))

    finest = int(np.clip(_MOST_ENTRIES / len(rows), _COARSE, _FINE / points.ndim**2))
    seen, count = summits_by_scout(finest), _COARSE
    if seen.sum() > len(scouts):
        while count < finest and np.any(summits_by_scout(count // _SPARE) < seen):
            count = min(4 * count, finest)
    owners, starts, gaps = _summits(rows, scanned(count), size)
    apart = np.abs((starts - homes[owners]) / size).reshape(len(owners), size.size)
    apart = apart.max(axis=1)
    # Many modes so far out are rounding, or the periods of an angle.
    far = apart > 1 + _BOXES[-1][0]
    other = (apart > gaps) & ~(far & (np.bincount(owners, far)[owners] > _FEW))
    return owners[other], starts[other], np.multiply.outer(gaps[other] / 3, size)


def _summits(rows: Rows, points: Array, size: Array) -> tuple[Array, Array, Array]:
    """Return rows, their summits among ``points``, and the gaps there as shares of ``size``."""
    scaled = (points / size).reshape(len(points), -1)
    if points.ndim == 1:
        around = np.clip(np.arange(len(points)) + np.c_[[-1, 1]], 0, len(points) - 1)
    else:
        ranks = range(1, min(3**rows.kernel.dim, len(points)) + 1)
        around = KDTree(scaled).query(scaled, ranks)[1].T
    found = []
    for run in np.array_split(np.arange(len(rows)), len(rows) * len(points) // _IN_CACHE + 1):
        logs = rows.kernel.take(run).logpdf(rows.x[run], points[:, None])
        highest = logs > -np.inf
        for beside in around:
            highest &= logs >= logs.take(beside, axis=0)
        at, owners = np.divmod(np.flatnonzero(highest), len(run))
        own, others = logs[at, owners], logs[around[:, at], owners]
        # A plateau counts at its first point, and must stand clear of rounding on some side.
        is_first = np.all((around[:, at] >= at) | (own > others), axis=0)
        kept = is_first & np.any(own > others + _CLEAR, axis=0)
        found.append((at[kept], run[owners[kept]]))
    at, owners = np.concatenate(found, axis=1)
    return owners, points[at], np.abs(scaled[around[:, at]] - scaled[at]).max(axis=(0, 2))
