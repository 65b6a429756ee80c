"""Normal densities of many means and sds, factored through one even grid per octave of sd."""

import numpy as np
from scipy import sparse

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.falloff import few_bits
from upgradedmix.operators.panels import ranges

# A normal density is the convolution of two narrower ones, which the trapezoid rule takes with a
# step in units of the least sd, out to so many of their own: to 5e-11, and roughly to 3e-4.
_EXACT, _ROUGH = (0.44, 8.5), (0.73, 5.4)
# The stored entries that cost as much as a row in one octave, and as a point.
_ROW_COST, _POINT_COST = 40, 80
_FARTHEST = 2.0**42


def _octaves(sds: Array) -> Array:
    return np.floor(np.log2(sds / sds.min())).astype(int)


def octave_cost(x: Array, sds: Array) -> float:
    """Return how many entries of a stored matrix take as long in a product."""
    if np.abs(x).max(initial=0) > _FARTHEST * sds.min():
        return np.inf
    return _ROW_COST * len(x) * len(np.unique(_octaves(sds))) + _POINT_COST * len(sds)


class OctaveOperator(Operator):
    """``K[i, k]`` is the normal density of ``x[i]`` at the mean and sd ``points[k]``, scaled."""

    log_scale: Array

    def __init__(self, x: Array, points: Array, log_scale: Array, *, rough: bool = False) -> None:
        (step, reach), (means, sds) = _ROUGH if rough else _EXACT, points.T
        self._size, self.log_scale, self._grids = len(points), log_scale, []
        octaves = _octaves(sds)
        for octave in np.unique(octaves):
            own, least = np.flatnonzero(octaves == octave), sds.min() * 2.0**octave
            shared, spacing = least / np.sqrt(2), few_bits(step * least)
            span = np.ceil(reach * shared / spacing)
            cells = np.unique(np.rint(x / spacing))[:, None] + np.arange(-span, span + 1)
            nodes, factors = spacing * np.unique(cells), spacing * np.exp(-log_scale)
            rows = _densities(nodes, x, np.full(len(x), shared), reach, factors)
            rest = least * np.sqrt(np.square(sds[own] / least) - 0.5)
            lines = _densities(nodes, means[own], rest, reach, 1.0)
            self._grids.append((own, (rows, lines.T), (lines, rows.T)))

    def dot(self, weights: Array) -> Array:
        fitted = np.zeros((len(self.log_scale), *weights.shape[:-1]))
        for own, (rows, spread), _ in self._grids:
            fitted += rows @ (spread @ weights.T[own])
        return fitted.T

    def rdot(self, values: Array) -> Array:
        sums = np.empty((self._size, *values.shape[:-1]))
        for own, _, (lines, spread) in self._grids:
            sums[own] = lines @ (spread @ values.T)
        return sums.T


def _densities(
    nodes: Array, means: Array, sds: Array, reach: float, factors: Array | float
) -> sparse.csr_array:
    """Return ``factors`` times each normal density, at the ``nodes`` within ``reach`` sds."""
    first, stop = nodes.searchsorted([means - reach * sds, means + reach * sds])
    sizes = stop - first
    columns = ranges(first, sizes)
    entries = nodes[columns] - means.repeat(sizes)
    entries *= (np.sqrt(0.5 / np.log(2)) / sds).repeat(sizes)
    np.exp2(np.negative(np.square(entries, out=entries), out=entries), out=entries)
    entries *= (factors / (np.sqrt(2 * np.pi) * sds)).repeat(sizes)
    starts = np.append(0, np.cumsum(sizes)).astype(np.int32)
    return sparse.csr_array((entries, columns.astype(np.int32), starts), (len(means), len(nodes)))
