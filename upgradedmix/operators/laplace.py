"""The operator of ``exp(-|x - t|)``: one recursion from each side."""

import numpy as np
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator

_ALWAYS_FACTOR = 30_000
_FEW_LOOSE_COLUMNS = 200


class Sweep:
    """Running sums that decay by ``exp(-distance)`` along sorted ``points``."""

    def __init__(self, points: Array) -> None:
        self.decay = np.exp(-np.diff(points))
        self._band = np.zeros((2, len(points)), order="F")
        self._band[1, :-1] = -self.decay

    def from_left(self, values: Array) -> Array:
        return lapack.dtbtrs(self._band, values.T, uplo="L", diag="U")[0].T

    def from_right(self, values: Array) -> Array:
        return lapack.dtbtrs(self._band, values.T, uplo="L", trans="T", diag="U")[0].T


class LaplaceOperator(Operator):
    """``K[i, k] = exp(-|x[i] - points[k]|)`` for sorted ``points``.

    ``cells[i]`` counts the points below ``x[i]``. With ``rescale`` each row's largest entry is 1.
    """

    def __init__(self, x: Array, points: Array, cells: Array, *, rescale: bool = False) -> None:
        self._sweep = Sweep(points)
        self._size = len(points)
        self._cells = cells
        padded = np.concatenate([[-np.inf], points, [np.inf]])
        left, right = padded[cells] - x, x - padded[1:][cells]
        if rescale:
            self.log_scale = np.maximum(left, right)
            left, right = left - self.log_scale, right - self.log_scale
        self._left, self._right = np.exp(left, out=left), np.exp(right, out=right)

    def dot(self, weights: Array) -> Array:
        # Indices that wrap or clip at the ends meet a factor of zero.
        fitted = self._sweep.from_right(weights).take(self._cells, axis=-1, mode="clip")
        fitted *= self._right
        below = self._sweep.from_left(weights).take(self._cells - 1, axis=-1)
        below *= self._left
        fitted += below
        return fitted

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        total = self._sweep.from_right(self._tally(values * self._left)[1:])
        total += self._sweep.from_left(self._tally(values * self._right)[:-1])
        return total

    def _tally(self, values: Array) -> Array:
        return np.bincount(self._cells, values, self._size + 1)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        loose = np.count_nonzero(curvature.columns < 0.1 * curvature.bound)
        if self._size > _ALWAYS_FACTOR and loose <= _FEW_LOOSE_COLUMNS:
            return (lambda rhs: rhs / curvature.bound), False
        return self._banded_inverse(curvature), True

    def _banded_inverse(self, curvature: Curvature) -> LinearMap:
        """Solve exactly, as a banded system with both sweeps and their adjoints as unknowns."""
        right, right_adjoint, step, left_adjoint, left = range(5)
        unit = np.median(curvature.bound)
        rows, decay = curvature.rows / unit, self._sweep.decay
        band = np.zeros((self._size, 5, 16))

        def couple(equation: int, unknown: int, shift: int, values: Array | float) -> None:
            """Enter in each point's ``equation`` an ``unknown`` of the point ``shift`` on."""
            points = slice(max(shift, 0), self._size + min(shift, 0))
            band[points, unknown, 10 + equation - unknown - 5 * shift] = values

        couple(step, step, 0, (curvature.columns + 1e-14 * curvature.bound) / unit)
        cross = self._tally(rows * self._left * self._right)[1:-1]
        sides = (
            (left, left_adjoint, right, 1, self._tally(rows * self._left**2)[1:]),
            (right, right_adjoint, left, -1, self._tally(rows * self._right**2)[:-1]),
        )
        for sweep, adjoint, other, onward, square in sides:
            couple(sweep, sweep, 0, 1.0)
            couple(sweep, sweep, -onward, -decay)
            couple(sweep, step, 0, -1.0)
            couple(adjoint, adjoint, 0, 1.0)
            couple(adjoint, adjoint, onward, -decay)
            couple(adjoint, sweep, 0, -square)
            couple(adjoint, other, onward, -cross)
            couple(step, adjoint, 0, 1.0)
        factor, pivots, _ = lapack.dgbtrf(band.reshape(-1, 16).T, 5, 5, overwrite_ab=True)

        def inverse(rhs: Array) -> Array:
            padded = np.zeros((*rhs.shape[:-1], 5 * self._size))
            padded[..., step::5] = rhs / unit
            return lapack.dgbtrs(factor, 5, 5, padded.T, pivots)[0].T[..., step::5].copy()

        return inverse
