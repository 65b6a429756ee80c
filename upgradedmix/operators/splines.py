"""The normal kernel of a vector to three or four digits, through cubic splines on a grid."""

import math

import numpy as np
from numpy.polynomial import polynomial
from scipy import sparse

from upgradedmix._typing import Array

_STEP = 0.5
# In nodes: how far the blur reaches, and how many it gives from one matrix product.
_BAND, _RUN = 12, 48
# The coefficients, by power, of the four B-splines that are not 0 in a cell.
_CUBICS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_DERIVATIVES = np.stack(
    [np.pad(polynomial.polyder(_CUBICS, k, 1 / _STEP), ((0, k), (0, 0))) for k in range(3)]
)


def _blur_matrix() -> Array:
    """Return the normal kernel, less the variance and the kurtosis that two B-splines add."""
    variance = 1 - 2 * _STEP**2 / 3
    apart = np.arange(-_BAND, _RUN + _BAND)[:, None] - np.arange(_RUN)
    squares = (_STEP * apart) ** 2 / variance
    correction = 1 + _STEP**4 / (360 * variance**2) * (squares**2 - 6 * squares + 3)
    return np.exp(-squares / 2) * correction / np.sqrt(variance) * (np.abs(apart) <= _BAND)


_BLUR = _blur_matrix()


class Splines:
    """A grid for points between 0 and ``extent``, on which ``exp(-|x - t|² / 2)`` is a blur.

    Every factor is positive, so a small entry keeps a digit or two of its own.
    """

    def __init__(self, extent: Array) -> None:
        self._shape = tuple(int(side / _STEP) + 4 for side in extent)
        self.size = math.prod(self._shape)
        stencil = np.indices((4,) * len(extent)).reshape(len(extent), -1)
        self._stencil = np.ravel_multi_index(tuple(stencil), self._shape).astype(np.int32)

    def at(self, points: Array, marked: Array, dtype: type) -> sparse.csr_array:
        """Return the values of the B-splines at ``points``, in the ``marked`` rows of a matrix."""
        nodes, powers = self._cells(points)
        values, *others = (_CUBICS.T @ powers).astype(dtype, copy=False)
        for other in others:
            values = (values[:, None] * other).reshape(-1, len(points))
        starts = (nodes.shape[1] * np.append(0, np.cumsum(marked))).astype(np.int32)
        return sparse.csr_array((values.T.ravel(), nodes.ravel(), starts), (len(marked), self.size))

    def blurred(self, grid: Array) -> Array:
        whole = _BLUR.astype(grid.dtype)
        for size in self._shape:
            # Each pass moves its axis from first to last.
            lines, grid = grid.reshape(size, -1), np.empty((self.size // size, size), grid.dtype)
            for start in range(0, size, _RUN):
                low, high = max(start - _BAND, 0), min(start + _RUN + _BAND, size)
                blur = whole[low - start + _BAND : high - start + _BAND, : size - start]
                np.matmul(lines[low:high].T, blur, out=grid[:, start : start + _RUN])
        return grid.ravel()

    def expand(self, grid: Array, points: Array) -> tuple[Array, Array, Array]:
        """Return the value, slope and Hessian at ``points`` of the spline with this ``grid``."""
        nodes, powers = self._cells(points)
        sums = grid[nodes.T][None]
        for factors in _DERIVATIVES.mT @ powers[:, None]:
            sums = np.einsum("abcp,kbp->akcp", sums.reshape(len(sums), 4, -1, len(points)), factors)
            sums = sums.reshape(-1, *sums.shape[2:])
        # The digits of an index, in base 3, count the derivatives along each axis.
        once, sums = 3 ** np.arange(len(powers))[::-1], sums[:, 0].T
        return sums[:, 0], sums[:, once], sums[:, once[:, None] + once]

    def _cells(self, points: Array) -> tuple[Array, Array]:
        """Return the nodes around each point, and (d, 4, points) powers of its place among them."""
        places = np.ascontiguousarray(points.T) / _STEP
        cells = places.astype(np.int32)
        places -= cells
        first = np.ravel_multi_index(tuple(cells), self._shape).astype(np.int32)
        squares = places * places
        powers = np.stack([np.ones_like(places), places, squares, squares * places], axis=1)
        return first[:, None] + self._stencil, powers
