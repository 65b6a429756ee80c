"""Precision and sample sizes before the data are collected."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimates import Estimates, critical_value
from upgradedmix.inference.expected import (
    expected_covariance,
    expected_rows,
    require_random_sample,
)
from upgradedmix.inference.linear import Functional
from upgradedmix.kernels import Kernel
from upgradedmix.routes.samples import ones, tally

_CELLS, _DENSE_CELLS, _VECTOR_DRAWS = 40_000, 6_000, 4096
_LARGEST_STUDY = 1e13


def discretised(eta: Any, kernel: Kernel) -> tuple[Array, Array]:
    """Return the coded atoms and masses of a fine approximation to ``eta``."""
    if isinstance(eta, Distribution):
        eta = (
            dict(zip(eta.support, eta.weights, strict=True)) if kernel.z_labels is not None else eta
        )
    if isinstance(eta, Distribution):
        return eta.support.astype(float), np.array(eta.weights)
    if kernel.z_labels is not None:
        labels = kernel.z_labels
        masses = (
            eta.pmf(labels)
            if hasattr(eta, "pmf")
            else [dict(eta).get(label, 0.0) for label in labels]
        )
        masses = np.asarray(masses, dtype=float)
        if not (np.all(masses >= 0) and np.isclose(masses.sum(), 1)):
            raise ValueError(
                f"eta must give the labels {labels.tolist()} probabilities that sum to 1."
            )
        return np.flatnonzero(masses).astype(float), masses[masses > 0]
    if kernel.dim > 1:
        uniforms = stats.qmc.Sobol(kernel.dim, rng=0).random(_VECTOR_DRAWS)
        if isinstance(eta, Sequence) and len(eta) == kernel.dim:
            draws = np.column_stack(
                [_quantiles(*pair) for pair in zip(eta, uniforms.T, strict=True)]
            )
        elif np.shape(getattr(eta, "cov", ())) == (kernel.dim,) * 2:
            draws = eta.mean + special.ndtri(uniforms) @ np.linalg.cholesky(eta.cov).T
        else:
            raise TypeError(
                f"For a z of {kernel.dim} coordinates, eta must be a multivariate normal or a "
                "list of one independent distribution per coordinate."
            )
        return tally(draws, np.full(len(draws), 1 / len(draws)))
    edges = np.linspace(-5.5, 5.5, (_CELLS if kernel.located else _DENSE_CELLS) + 1)
    masses = np.diff(special.ndtr(edges))
    return tally(_quantiles(eta, special.ndtr((edges[1:] + edges[:-1]) / 2)), masses / masses.sum())


def _quantiles(eta: Any, levels: Array) -> Array:
    inverse = getattr(eta, "ppf", None) or getattr(eta, "icdf", None)
    if inverse is None:
        raise TypeError(f"eta must be a SciPy distribution, such as stats.norm(0, 1); got {eta!r}.")
    return np.asarray(inverse(levels), dtype=float)


def efficient_variances(
    functionals: Sequence[Functional], eta: Any, kernel: Kernel, m: float, n: float
) -> Array:
    require_random_sample(kernel, "efficient_variance")
    points, weights = discretised(eta, kernel)
    for fault in kernel.z_faults(points):
        if fault.rows.any():
            raise ValueError(f"eta does not suit the kernel: {fault.text} at some of its values.")
    support = points if kernel.z_labels is None else kernel.z_labels.to_numpy()[points.astype(int)]
    distribution = Distribution(support, weights)
    linears = [functional.linearise(distribution) for functional in functionals]

    def influences(at: Array) -> Array:
        z = at if kernel.z_labels is None else kernel.z_labels.to_numpy()[at.astype(int)]
        return np.array([linear.influence(z) for linear in linears]).reshape(len(linears), len(at))

    if m:
        size = len(next(iter(kernel.per_row.values()), ()))
        standard = kernel.standardised(
            np.ones((size or 1, *kernel.x_shape)), np.zeros(points.shape[1:])
        )[0]
        low, high = points.min(axis=0), points.max(axis=0)
        rows = expected_rows(standard.within((low, high)), ones(size), points, weights)
        variances = expected_covariance(
            rows, points, weights, (low, high), m, n, influences
        ).diagonal()
    else:
        variances = np.square(influences(points)) @ weights / n
    # A spread this small makes a quantile's factor the exact reciprocal of the density.
    return variances * np.array(
        [np.nan if linear.reason else linear.factor(1e-4)[0] ** 2 for linear in linears]
    )


def sample_sizes(estimates: Estimates, half_widths: Array, m: float | None, alpha: float) -> Array:
    """Return the least number of direct observations that gives each Wald ``half_widths``."""
    goals = (half_widths / critical_value(alpha)) ** 2
    known: dict[int, Array] = {}

    def variances(n: int) -> Array:
        if n not in known:
            known[n] = estimates.planned_covariance(m, n).diagonal()
        return known[n]

    sizes = np.full(len(goals), np.nan)
    for index in np.flatnonzero(~np.isnan(variances(1))):
        # Precision is nearly linear in n, so interpolating it closes the bracket in a few steps.
        low, high = 0, 1
        while variances(high)[index] > goals[index] and high < _LARGEST_STUDY:
            low, high = high, high * 16
        trial = 0
        while high - low > max(1, 1e-4 * high) and high < _LARGEST_STUDY:
            precisions = 1 / np.array([variances(low)[index], variances(high)[index]])
            guess = (
                np.interp(1 / goals[index], precisions, [low, high])
                if trial % 4 < 3
                else (low + high) / 2
            )
            middle = int(np.clip(np.ceil(guess), low + 1, high - 1))
            low, high = (middle, high) if variances(middle)[index] > goals[index] else (low, middle)
            trial += 1
        sizes[index] = high if high < _LARGEST_STUDY else np.inf
    return sizes
