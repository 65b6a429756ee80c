"""A simultaneous band for the distribution function."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.functionals import Cdf

_POINTS = 100
_LARGE_SUPPORT = 50_000
_DRAWS = 4000

# Between the points at which it is seen, the maximum of a Brownian path is higher by about this
# many standard deviations of one increment (Siegmund's correction).
_OVERSHOOT = 0.5826


def band_half_width(estimator: Estimator, alpha: float) -> float:
    """Return the ``1 - alpha`` quantile of the largest error of the distribution function."""
    distribution = estimator.distribution
    distribution.require_scalar("cdf_band", "For a vector, plot_cdf gives pointwise intervals.")
    if estimator.no_standard_errors is not None:
        return np.nan
    atoms = np.arange(len(distribution.weights))
    if len(atoms) > _POINTS:
        points = _POINTS if len(atoms) < _LARGE_SUPPORT else _POINTS // 4
        atoms = np.unique(distribution.rank(np.arange(1, points) / points))
    atoms = atoms[np.isfinite(distribution.support[atoms])]
    if not len(atoms):
        return np.nan
    thresholds = distribution.support[atoms]
    covariance = estimator.band_covariance(
        [estimator.linearise(Cdf(float(t))).influence for t in thresholds]
    )
    paths = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(atoms)), covariance, _DRAWS, check_valid="ignore", method="eigh"
    )
    # Ties mark a discrete z, whose error is all seen. A continuous one has error between the
    # atoms, and crosses each step of the estimate half-way.
    untied = (distribution.counts <= 1) & np.isfinite(distribution.support)
    unseen = np.where(untied[atoms], 1, 1 - 1 / np.sqrt(np.diff(atoms, prepend=-1)))
    increments = np.diff(paths, axis=1, prepend=0).std(axis=0)
    largest = (np.abs(paths) + _OVERSHOOT * increments * unseen).max(axis=1)
    half_width = np.quantile(largest, 1 - alpha) + distribution.weights[untied].max(initial=0) / 2
    cdf, n = distribution.cumulative[atoms], max(estimator.n_direct, 1)
    # Beside a large tied atom may lie as much mass as no direct value would have shown.
    half_width = max(
        half_width, (1 - alpha ** (1 / n)) * distribution.weights[~untied].max(initial=0)
    )
    if np.all(covariance.diagonal() <= cdf * (1 - cdf) / n * (1 + 1e-6) + 1e-15):
        # Nowhere less precise than z alone, so the Dvoretzky-Kiefer-Wolfowitz width suffices.
        half_width = min(half_width, np.sqrt(np.log(2 / alpha) / (2 * n)))
    return float(half_width)


def band(estimator: Estimator, alpha: float) -> tuple[Array, Array, Array, Array]:
    """Return the finite steps, and the distribution function and the band's edges there."""
    half_width = band_half_width(estimator, alpha)
    steps, (least, most) = estimator.cdf_range()
    cdf = least if np.array_equal(least, most) else estimator.distribution.cdf(steps)
    return steps, cdf, np.maximum(least - half_width, 0), np.minimum(most + half_width, 1)
