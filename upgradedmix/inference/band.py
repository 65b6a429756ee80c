"""A simultaneous band for the distribution function."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.estimates import FunctionalEstimates
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.functionals import Cdf

_POINTS = 100
_DRAWS = 4000

# Between the points at which it is seen, the maximum of a Brownian path is higher by about this
# many standard deviations of one increment (Siegmund's correction).
_OVERSHOOT = 0.5826


def band_half_width(estimator: Estimator, alpha: float) -> float:
    """Return the ``1 - alpha`` quantile of the largest error of the distribution function."""
    distribution = estimator.distribution
    distribution.require_scalar("cdf_band")
    if estimator.no_standard_errors is not None:
        return np.nan
    atoms = np.unique(distribution.rank(np.arange(1, _POINTS) / _POINTS))
    if len(distribution.weights) <= _POINTS:
        atoms = np.arange(len(distribution.weights))
    atoms = atoms[np.isfinite(distribution.support[atoms])]
    functionals = [Cdf(float(t)) for t in distribution.support[atoms]]
    covariance = FunctionalEstimates(
        estimator, list(map(str, atoms)), functionals
    ).influence_covariance
    variances, axes = np.linalg.eigh(covariance)
    normals = np.random.default_rng(0).standard_normal((_DRAWS, len(atoms)))
    paths = normals @ (axes * np.sqrt(np.maximum(variances, 0))).T
    increments = np.diff(paths, axis=1, prepend=0).std(axis=0)
    unseen = 1 - 1 / np.sqrt(np.diff(atoms, prepend=-1))
    largest = (np.abs(paths) + _OVERSHOOT * increments * unseen).max(axis=1)
    # A continuous distribution function crosses each step of the estimate half-way.
    untied = distribution.weights[(distribution.counts <= 1) & np.isfinite(distribution.support)]
    return float(np.quantile(largest, 1 - alpha) + untied.max(initial=0) / 2)


def band(estimator: Estimator, alpha: float) -> tuple[Array, Array, Array, Array]:
    """Return the finite atoms, and the distribution function and the band's edges there."""
    half_width = band_half_width(estimator, alpha)
    support, cdf = estimator.distribution.support, estimator.distribution.cumulative
    support, cdf = support[np.isfinite(support)], cdf[np.isfinite(support)]
    return support, cdf, np.maximum(cdf - half_width, 0), np.minimum(cdf + half_width, 1)
