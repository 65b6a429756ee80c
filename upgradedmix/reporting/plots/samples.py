"""Weighted samples, cut down to what a picture can show."""

from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.routes.samples import Direct, tally


def direct_sample(results: Any) -> tuple[Array, Array]:
    """Return every exact z, those of pairs included, and its weight."""
    samples = results.samples
    weights = [samples.z_freq * samples.z_weight, samples.paired_freq * samples.paired_weight]
    return np.concatenate([samples.z, samples.paired_z]), np.concatenate(weights)


def label_totals(labels: Any, values: Array, weights: Array) -> Array:
    """Return the total weight of ``values`` at each of ``labels``."""
    return np.bincount(labels.get_indexer(values), weights, len(labels))


def thinned(points: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Return at most ``size`` sorted points, with weights that sum to 1."""
    few = Direct(*tally(points, weights)).thinned(size)
    return few.points, few.counts / few.counts.sum()


def bulk(values: Array, weights: Array) -> tuple[float, float]:
    """Return the range of ``values``, less the outliers that would squeeze the rest together."""
    finite = np.isfinite(values)
    points, shares = thinned(values[finite], weights[finite], 2000)
    low, high = points[np.searchsorted(np.cumsum(shares), [0.05, 0.95])]
    if low < high:
        points = points[(points >= low - (high - low)) & (points <= high + (high - low))]
    return float(points[0]), float(points[-1])


def padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    margin = share * (high - low) or share * abs(low) or 0.5
    return low - margin, high + margin
