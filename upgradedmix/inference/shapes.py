"""Signs that an estimate is too far from normal for a Wald interval."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from upgradedmix._blocks import blocks
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function

_HEAVIEST = 32
# No direct value matters that can move an estimate by no more than so many standard errors.
_SLIGHT = 0.2
_DEGREE = 3


def shape_of_draws(fit: Distribution, influence: Function, error: float) -> Array:
    """Return the skewness and excess kurtosis of a mean of as many draws as give this ``error``."""
    second, third, fourth = _moments(fit, influence, error)
    if not second > 0:
        return np.zeros(2)
    return np.array([third / second**2, max(fourth / second**2 - 1, 0) / second])


def _moments(fit: Distribution, influence: Function, unit: float) -> Array:
    moments = np.zeros(3)
    for block in blocks(len(fit.weights)):
        values = influence(fit.support[block]) / unit
        weighted = fit.weights[block] * values * values
        moments += weighted.sum(), weighted @ values, (weighted * values) @ values
    return moments


def shape_of_heaviest(
    fit: Distribution,
    influence: Function,
    error: float,
    covariance: Callable[[Sequence[Function]], Array],
) -> Array:
    """Return the part of that shape which is due to the direct values that move the mean most.

    A few of them may place all the rows of a bracket.
    """
    reach = np.abs(influence(fit.support)) * fit.weights / np.where(fit.counts, fit.counts, np.inf)
    atoms = np.flatnonzero(reach > _SLIGHT * error)
    if not len(atoms := atoms[np.argsort(-reach[atoms])[:_HEAVIEST]]):
        return np.zeros(2)

    def mass_at(atom: int) -> Function:
        return lambda z: (z == fit.support[atom]) - fit.weights[atom]

    # The score of one direct value is 1 over its weight.
    moves = covariance([influence, *map(mass_at, atoms)])[0, 1:] / fit.weights[atoms] / error
    # So few values of a long tail show about half of its skewness and kurtosis.
    return 2 * np.power.outer(moves, [3, 4]).T @ fit.counts[atoms]


def roughness(fit: Distribution, influence: Function, error: float) -> tuple[float, float]:
    """Return the variance that a low polynomial leaves of ``influence``, and its own kurtosis.

    The first is in units of the squared ``error``.
    """
    places, roots = fit.support.reshape(len(fit.weights), -1), np.sqrt(fit.weights)
    places = places - fit.weights @ places
    places /= np.abs(places).max(axis=0) + np.finfo(float).tiny
    columns = np.c_[np.ones(len(places)), places].T
    basis = [np.prod(each, axis=0) for each in combinations_with_replacement(columns, _DEGREE)]
    design, values = np.transpose(basis * roots), influence(fit.support) / error * roots
    left = values - design @ np.linalg.lstsq(design, values)[0]
    second, _, fourth = _moments(fit, influence, error)
    return float(left @ left), fourth / second**2
