"""Student's interval, for an error that rests on a few large terms."""

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import pdist

from upgradedmix._typing import Array

SIDES = np.array([-1.0, 1.0])


def critical_value(alpha: float, df: float = np.inf) -> float:
    return float(-special.ndtri(alpha / 2) if df == np.inf else -special.stdtrit(df, alpha / 2))


def on_one_df(deviance: float, df: float) -> float:
    """Return the deviance that has the same p-value on one degree of freedom."""
    return critical_value(special.chdtrc(df, deviance)) ** 2 if df > 1 else deviance


def pooled_df(variances: Array, df: Array, power: int) -> Array:
    """Return the degrees of freedom of each row's sum: with a ``power`` of 2, Welch's."""
    with np.errstate(all="ignore"):
        return 1 / np.sum(_shares(variances) ** power / df, axis=1)


def added_covariance(missteps: Array, *, ordered: bool) -> Array:
    """Return a covariance, the same in any basis, that just holds every difference of two rows.

    If ``ordered`` rows are not on one line, only neighbours count. To hold the other differences
    would swamp a test of many thresholds.
    """
    steps, centred = np.diff(missteps, axis=0), missteps - missteps.mean(axis=0)
    if ordered and (axes := linalg.orth(steps, 1e-7)).shape[1] > 1:
        return steps.T @ steps * np.square(axes).sum(axis=1).max()
    return centred.T @ centred * pdist(linalg.orth(centred, 1e-7), "sqeuclidean").max(initial=0)


def kurtosis_df(kurtosis: float) -> float:
    """Return Satterthwaite's degrees of freedom, for an estimate with this excess kurtosis."""
    return max(2 / kurtosis, 1.0) if kurtosis else np.inf


def student_shifts(
    alpha: float, variance: float, df: float, skewness: float, kurtosis: float
) -> Array:
    """Return how far below and above the estimate its interval ends.

    A sample short of a long tail has both too low an estimate and too small a variance. Hall's
    cubic takes that skewness out of the t statistic. A few terms can mistake its sign, so
    it only ever lengthens a side.
    """
    reach = np.full(2, critical_value(alpha, df))
    if skewness:
        moved = critical_value(alpha, kurtosis_df(kurtosis)) + SIDES * skewness / 6
        root = np.cbrt(1 - SIDES * skewness * moved)
        # This is 3 (1 - root) / skewness, which would lose its digits near symmetry.
        reach = np.maximum(reach, 3 * moved / (1 + root + root**2))
    return SIDES * reach * np.sqrt(variance)


def student_pvalue(t: float, df: float, skewness: float, kurtosis: float) -> float:
    """Return the alpha at which `student_shifts` end ``t`` standard errors below the estimate."""
    tail = special.stdtr(df, -abs(t))
    if skewness:
        cubic = t + skewness * t * t / 3 + skewness**2 * t * t * t / 27 + skewness / 6
        tail = np.maximum(tail, special.stdtr(kurtosis_df(kurtosis), -np.sign(t) * cubic))
    return float(np.minimum(2 * tail, 1))


def combined_shapes(matrix: Array, covariance: Array, shapes: Array) -> Array:
    """Return roughly the skewness and kurtosis of each row's sum of estimates with ``shapes``.

    Each part lends its own, by its share of the variances and its correlation with the sum.
    """
    variances, cross = covariance.diagonal(), matrix @ covariance
    with np.errstate(all="ignore"):
        correlations = cross / np.sqrt(np.vecdot(cross, matrix))[:, None] / np.sqrt(variances)
    shares = _shares(np.square(matrix) * variances)
    lent = shares * np.nan_to_num(correlations).clip(-1, 1) ** 3
    return np.column_stack([lent @ shapes[:, 0], shares @ shapes[:, 1]])


def _shares(parts: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(parts / parts.sum(axis=1, keepdims=True))
