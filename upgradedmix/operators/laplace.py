"""The operator of ``exp(-|x - t|)``: one recursion from each side."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap
from upgradedmix.operators.ordered import Merge, OrderedOperator, union
from upgradedmix.operators.panels import run_starts

_ALWAYS_FACTOR = 10_000
_RUNS_PER_SCALE = 8
_SMOOTHNESS = 1 / 8

# Over a longer stretch the exponentials that rescale a running sum would overflow.
_RESCALABLE = 1000.0


class Sweep:
    """Running sums that decay by ``exp(-distance)`` along sorted ``points``.

    Times ``growth`` such a sum is a plain cumulative one, which is several times faster than the
    recursion that a long stretch needs.
    """

    def __init__(self, points: Array) -> None:
        self._points = points
        self._is_plain = bool(len(points)) and points[-1] - points[0] < _RESCALABLE
        middle = (points[0] + points[-1]) / 2 if self._is_plain else points
        self.growth = np.exp(points - middle)

    @cached_property
    def decay(self) -> Array:
        return np.exp(-np.diff(self._points))

    @cached_property
    def _band(self) -> Array:
        band = np.zeros((2, len(self._points)), order="F")
        band[1, :-1] = -self.decay
        return band

    def rightward(self, grown: Array) -> Array:
        """Return ``growth`` times the sums from the left, given ``growth`` times the values."""
        if self._is_plain:
            return np.cumsum(grown, axis=-1, out=grown)
        return lapack.dtbtrs(self._band, grown.T, uplo="L", diag="U")[0].T

    def leftward(self, shrunk: Array) -> Array:
        """The same from the right, with ``1 / growth``. Both may overwrite their argument."""
        if self._is_plain:
            return np.cumsum(shrunk[..., ::-1], axis=-1, out=shrunk[..., ::-1])[..., ::-1]
        return lapack.dtbtrs(self._band, shrunk.T, uplo="L", trans="T", diag="U")[0].T

    def from_left(self, values: Array) -> Array:
        sums = self.rightward(values * self.growth)
        return np.divide(sums, self.growth, out=sums)

    def from_right(self, values: Array) -> Array:
        sums = self.leftward(values / self.growth)
        return np.multiply(sums, self.growth, out=sums)


class LaplaceOperator(OrderedOperator):
    """``K[i, k] = exp(-|x[i] - points[k]|)`` for sorted ``points``, times ``exp(constant)``.

    ``cells[i]`` counts the points below ``x[i]``. With ``rescale`` each row's largest entry is 1.
    """

    def __init__(
        self, x: Array, points: Array, cells: Array, *, rescale: bool = False, constant: float = 0.0
    ) -> None:
        self._x, self._points, self._cells = x, points, cells
        self._sweep, self._size = Sweep(points), len(points)
        self._rescale, self._constant, self.log_scale = rescale, constant, constant
        padded = np.concatenate([[-np.inf], points, [np.inf]])
        left, right = padded.take(cells), padded[1:].take(cells)
        left -= x
        np.subtract(x, right, out=right)
        if rescale:
            largest = np.maximum(left, right)
            left, right, self.log_scale = left - largest, right - largest, constant + largest
        self._left, self._right = np.exp(left, out=left), np.exp(right, out=right)
        self._below = cells - 1

    def keeping(self, columns: Array) -> "LaplaceOperator":
        cells = np.concatenate([[0], np.cumsum(columns)])[self._cells]
        points = self._points[columns]
        return LaplaceOperator(
            self._x, points, cells, rescale=self._rescale, constant=self._constant
        )

    def _runs(self) -> Array:
        return union(super()._runs(), run_starts(np.floor(self._points * _RUNS_PER_SCALE)))

    def merging(self, columns: Array) -> Merge:
        points = self._points[columns]
        runs = union(
            run_starts(np.floor(self._x * 2 * _RUNS_PER_SCALE)), np.searchsorted(self._x, points)
        )
        runs = runs[runs < len(self._x)]
        first, cells = self._x[runs], np.searchsorted(points, self._x[runs], "right")
        growth = first.repeat(np.diff(runs, append=len(self._x)))
        np.exp(np.subtract(self._x, growth, out=growth), out=growth)

        def merge(values: Array) -> tuple[OrderedOperator, Array]:
            # From outside, a run of rows is exactly one row, at the right place between them.
            up, down = (np.add.reduceat(v, runs) for v in (values * growth, values / growth))
            x = first + np.log(up / down) / 2
            return LaplaceOperator(x, points, cells, rescale=self._rescale), np.sqrt(up * down)

        return merge

    def _contrasts(self, rows: Array) -> Array:
        seen = self.rdot(rows * _SMOOTHNESS)
        return (seen[1:] + seen[:-1]) * np.diff(self._points)

    @cached_property
    def _unscaling(self) -> tuple[Array, Array]:
        """Each row's two factors, with the sweep's growth taken back out."""
        # Indices that wrap or clip at the ends meet a factor of zero.
        growth = self._sweep.growth
        return self._left / growth.take(self._below), self._right * growth.take(
            self._cells, mode="clip"
        )

    def dot(self, weights: Array) -> Array:
        sweep, (left, right) = self._sweep, self._unscaling
        fitted = sweep.leftward(weights / sweep.growth).take(self._cells, axis=-1, mode="clip")
        fitted *= right
        below = sweep.rightward(weights * sweep.growth).take(self._below, axis=-1)
        below *= left
        fitted += below
        return fitted

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        sweep, (left, right) = self._sweep, self._unscaling
        total, below = (
            sweep.leftward(self._tally(values * left)[1:]),
            sweep.rightward(self._tally(values * right)[:-1]),
        )
        total *= sweep.growth
        total += np.divide(below, sweep.growth, out=below)
        return total

    def _tally(self, values: Array) -> Array:
        return np.bincount(self._cells, values, self._size + 1)

    @property
    def _is_cheap(self) -> bool:
        return self._size <= _ALWAYS_FACTOR

    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        """Solve exactly, as a banded system with both sweeps and their adjoints as unknowns."""
        right, right_adjoint, step, left_adjoint, left = range(5)
        unit = np.median(curvature.bound[:: self._size // 64 + 1])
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

        return inverse, True
