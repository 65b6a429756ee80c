"""The operator of kernels whose rows each cover one run of the sorted support."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator

_MAX_BAND_ENTRIES = 2e7
_MAX_BAND_FLOPS = 1e9
_FEW_LOOSE_COLUMNS = 30


class WindowOperator(Operator):
    """``K[i, k] = heights[k]`` for ``first[i] <= k < stop[i]``, and 0 elsewhere.

    In tail sums of the weights each row is a difference of two terms, so the information is a
    graph Laplacian: a path along the support, plus one chord per row.
    """

    def __init__(self, first: Array, stop: Array, size: int, heights: Array | None) -> None:
        self._first, self._stop, self._size, self._heights = first, stop, size, heights
        self._one_sided = bool(np.all(stop == size))

    def dot(self, weights: Array) -> Array:
        tails = np.zeros((*weights.shape[:-1], self._size + 1))
        np.cumsum(self._scale(weights)[..., ::-1], axis=-1, out=tails[..., -2::-1])
        fitted = tails.take(self._first, axis=-1)
        if not self._one_sided:
            fitted -= tails.take(self._stop, axis=-1)
        return fitted

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        jumps = self._tally(self._first, values)
        if not self._one_sided:
            jumps -= self._tally(self._stop, values)
        return self._scale(np.cumsum(jumps, out=jumps))

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        needed = int(self._lengths.max(initial=1))
        affordable = min(_MAX_BAND_ENTRIES / self._size, np.sqrt(_MAX_BAND_FLOPS / self._size))
        if needed <= max(affordable, 1):
            return self._banded_inverse(curvature, needed), True
        if np.count_nonzero(curvature.columns < 0.1 * curvature.bound) <= _FEW_LOOSE_COLUMNS:
            return (lambda rhs: rhs / curvature.bound), False
        # Each of these two inverses is good where the other is poor: add them.
        mostly_short = np.median(self._lengths[self._lengths > 0]) <= affordable
        banded = self._banded_inverse(curvature, max(int(affordable), 1) if mostly_short else 1)
        return (lambda rhs: banded(rhs) + rhs / curvature.bound), False

    @cached_property
    def _lengths(self) -> Array:
        """Span of each chord; one that ends past the support only adds to the diagonal."""
        return np.where(self._stop < self._size, self._stop - self._first, 0)

    def _scale(self, vectors: Array) -> Array:
        return vectors if self._heights is None else vectors * self._heights

    def _unscale(self, vectors: Array) -> Array:
        return vectors if self._heights is None else vectors / self._heights

    def _tally(self, columns: Array, values: Array) -> Array:
        return np.bincount(columns, values, self._size + 1)[:-1].astype(float, copy=False)

    def _banded_inverse(self, curvature: Curvature, bandwidth: int) -> LinearMap:
        """Factor the Laplacian, keeping only the diagonal of chords longer than ``bandwidth``."""
        path = self._unscale(self._unscale(curvature.columns))
        diagonal = path + self._tally(self._first, curvature.rows)
        diagonal[1:] += path[:-1]
        band = np.zeros((self._size, bandwidth + 1))
        if not self._one_sided:
            diagonal += self._tally(self._stop, curvature.rows)
            short = np.flatnonzero((self._lengths > 0) & (self._lengths <= bandwidth))
            np.subtract.at(band, (self._first[short], self._lengths[short]), curvature.rows[short])
        band[:-1, 1] -= path[:-1]
        for ridge in (0.0, 1e-14, 1e-11, 1e-8):
            band[:, 0] = diagonal * (1 + ridge)
            solve = _factor_band(band)
            if solve is not None:
                break

        def inverse(rhs: Array) -> Array:
            assert solve is not None
            tails = solve(np.diff(self._unscale(rhs), prepend=0.0))
            return self._unscale(-np.diff(tails, append=0.0))

        return inverse


def _factor_band(band: Array) -> LinearMap | None:
    """Factor the symmetric matrix with ``band[k, j]`` at (k + j, k); None if not positive."""
    if band.shape[1] == 2 and len(band) > 1:
        diagonal, lower, failed = lapack.dpttrf(band[:, 0], band[:-1, 1])
        return None if failed else lambda rhs: lapack.dpttrs(diagonal, lower, rhs.T)[0].T
    factor, failed = lapack.dpbtrf(band.T, lower=True)
    return None if failed else lambda rhs: lapack.dpbtrs(factor, rhs.T, lower=True)[0].T
