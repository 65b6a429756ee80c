"""Regressions of z on x among the pairs."""

from functools import cache

import numpy as np
from scipy import special, stats

from upgradedmix._typing import Array
from upgradedmix.validation.design import as_columns

_DF = 4.0
_STEPS = 15
_SCALE_RIDGE = 25.0
"""The prior precision of the slope of the log scale, per standard deviation of x."""


def linear_shifts(x: Array, z: Array, shares: Array, at: Array) -> Array:
    """Return (at, coordinates) departures of z from its mean, by weighted least squares."""
    x, z, centre = as_columns(x), as_columns(z), shares @ as_columns(x)
    roots, units = np.sqrt(shares)[:, None], np.ptp(x, axis=0) + np.finfo(float).tiny
    slopes = np.linalg.lstsq(roots * (x - centre) / units, roots * (z - shares @ z))[0]
    return (as_columns(at) - centre) @ (slopes / units[:, None])


def likely_values(x: Array, z: Array, weights: Array, at: Array) -> Array:
    """Return (at, draws, coordinates) equally likely values of z given each x in ``at``.

    The regression is robust, and its scale may grow with x.
    """
    x, z, at = as_columns(x), as_columns(z), as_columns(at)
    shares = weights / weights.sum()
    centre = shares @ x
    spread = np.sqrt(shares @ np.square(x - centre))

    def bases(points: Array) -> list[Array]:
        scores = (points - centre) / np.where(spread > 0, spread, np.inf)
        # Bounded, so that an outlying x does not get an enormous scale.
        parts = scores, 2 * np.tanh(scores / 2)
        return [np.column_stack([np.ones(len(points)), part]) for part in parts]

    known, wanted = bases(x), bases(at)
    levels = shares @ z
    lines, log_scales, noise = zip(
        *(_student_fit(known[0], known[1], column, weights) for column in (z - levels).T),
        strict=True,
    )
    scores = special.ndtri(special.stdtr(_DF, np.clip(noise, -50, 50)))
    moments = (scores * shares) @ scores.T + 1e-9 * np.eye(len(scores))
    root = np.linalg.cholesky(moments) / np.sqrt(moments.diagonal())[:, None]
    draws = special.stdtrit(_DF, special.ndtr(_normal_points(len(root)) @ root.T))
    means, scales = wanted[0] @ np.transpose(lines), np.exp(wanted[1] @ np.transpose(log_scales))
    return (levels + means)[:, None] + scales[:, None] * draws


def _student_fit(
    mean_basis: Array, scale_basis: Array, z: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return the coefficients of the centre and of the log scale, and the scaled residuals."""
    ridge = np.full(scale_basis.shape[1], _SCALE_RIDGE)
    ridge[0] = 0
    information = 2 * _DF / (_DF + 3) * (scale_basis.T * weights) @ scale_basis + np.diag(ridge)
    inverse, precisions, log_scale = np.linalg.inv(information), weights, np.zeros(len(ridge))
    for step in range(_STEPS):
        weighted = mean_basis.T * precisions
        line = np.linalg.lstsq(weighted @ mean_basis, weighted @ z, rcond=1e-12)[0]
        residuals = z - mean_basis @ line
        if not step:
            log_scale[0] = np.log(weights @ residuals**2 / weights.sum() + 1e-200) / 2
        logs = scale_basis @ log_scale
        noise = residuals * np.exp(-logs)
        trust = (_DF + 1) / (_DF + noise**2)
        precisions = weights * trust * np.exp(2 * (log_scale[0] - logs))
        log_scale += inverse @ (
            (weights * (trust * noise**2 - 1)) @ scale_basis - ridge * log_scale
        )
    return line, log_scale, noise


@cache
def _normal_points(dim: int) -> Array:
    size = 32 if dim == 1 else 64
    return special.ndtri(stats.qmc.Sobol(dim, scramble=False).random(size) + 0.5 / size)
