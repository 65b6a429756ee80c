"""The operator of ``exp(-|x - t|)``: one recursion from each side."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from upgradedmix._blocks import blocks
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap
from upgradedmix.operators.ordered import Merge, OrderedOperator
from upgradedmix.operators.panels import Panels, run_starts
from upgradedmix.operators.runs import Bins, union

_ALWAYS_FACTOR = 20_000
_RUNS_PER_SCALE = 8

# Closer points, such as the twins either side of a constraint's jump, are factored as if this far
# apart, or rounding would swamp the solve. Conjugate gradients make up the difference, unless the
# step need only be so rough.
_CLOSEST, _ROUGH = 1e-7, 0.01

# Further from the middle the exponentials that rescale a running sum would overflow.
_RESCALABLE = 500.0


class Sweep:
    """Running sums that decay by ``exp(-distance)`` along sorted ``points``.

    Times ``growth`` such a sum is a plain cumulative one, which is several times faster than the
    recursion that the points far from the middle need.
    """

    def __init__(self, points: Array) -> None:
        middle = points[len(points) // 2] if len(points) else 0.0
        low, high = np.searchsorted(points, [middle - _RESCALABLE, middle + _RESCALABLE], "right")
        self._plain = slice(min(low, len(points) // 2), high)
        self.anchors = np.broadcast_to(middle, len(points))
        if high - low < len(points):
            self.anchors = points.copy()
            self.anchors[self._plain] = middle
        growth = points - self.anchors
        self.growth = np.exp(growth, out=growth)
        """``exp(points - anchors)``."""

    @cached_property
    def _tails(self) -> list[tuple[slice, Array]]:
        """The points either side, with the nearest plain one, and the band of their recursion."""
        tails = []
        for part in slice(self._plain.start + 1), slice(self._plain.stop - 1, None):
            band = np.zeros((2, len(self.anchors[part])), order="F")
            band[1, :-1] = -np.exp(-np.diff(self.anchors[part]))
            tails.append((part, band))
        return tails

    def rightward(self, grown: Array) -> Array:
        """Turn ``growth`` times some values into ``growth`` times their sums from the left."""
        return self._summed(grown, 1)

    def leftward(self, shrunk: Array) -> Array:
        """The same from the right, with ``1 / growth``. Both work in place."""
        return self._summed(shrunk, -1)

    def _summed(self, values: Array, way: int) -> Array:
        before, after = self._tails[::way]
        _recur(values, *before, way)
        plain = values[..., self._plain][..., ::way]
        np.cumsum(plain, axis=-1, out=plain)
        _recur(values, *after, way)
        return values

    def from_left(self, values: Array) -> Array:
        sums = self.rightward(values * self.growth)
        return np.divide(sums, self.growth, out=sums)

    def from_right(self, values: Array) -> Array:
        sums = self.leftward(values / self.growth)
        return np.multiply(sums, self.growth, out=sums)


def _recur(values: Array, part: slice, band: Array, way: int) -> None:
    if band.shape[1] > 1:
        solved = lapack.dtbtrs(band, values[..., part].T, "L", "N" if way > 0 else "T", "U", True)
        values[..., part] = solved[0].T


def _exponents(x: Array, points: Array, cells: Array) -> tuple[Array, Array]:
    """Return minus the distances from each of ``x`` to the ``points`` either side of its cell."""
    padded = np.concatenate([[-np.inf], points, [np.inf]])
    left, right = padded.take(cells), padded[1:].take(cells)
    return np.subtract(left, x, out=left), np.subtract(x, right, out=right)


class LaplaceOperator(OrderedOperator):
    """``K[i, k] = exp(-|x[i] - points[k]|)`` for sorted ``points``, times ``exp(constant)``.

    ``cells[i]`` counts the points below ``x[i]``. With ``rescale`` each row's largest entry is 1.
    """

    def __init__(
        self, x: Array, points: Array, cells: Array, *, rescale: bool = False, constant: float = 0.0
    ) -> None:
        self._x, self._points, self._cells = x, points, cells
        self._sweep, self._size = Sweep(points), len(points)
        self._bins = Bins(cells, self._size)
        self._rescale, self._constant = rescale, constant
        self._largest = np.maximum(*_exponents(x, points, cells)) if rescale else 0.0
        self.log_scale = constant + self._largest
        self._left, self._right = self._factors(self._sweep.anchors)

    def _factors(self, points: Array) -> tuple[Array, Array]:
        """Return each row's entries at the ``points`` either side of it."""
        left, right = _exponents(self._x, points, self._cells)
        if self._rescale:
            left, right = left - self._largest, right - self._largest
        return np.exp(left, out=left), np.exp(right, out=right)

    def keeping(self, columns: Array) -> LaplaceOperator:
        cells = np.concatenate([[0], np.cumsum(columns)])[self._cells]
        points = self._points[columns]
        return LaplaceOperator(
            self._x, points, cells, rescale=self._rescale, constant=self._constant
        )

    def _runs(self) -> Array:
        return union(super()._runs(), run_starts(np.floor(self._points * _RUNS_PER_SCALE)))

    def merging(self, columns: Array) -> Merge:
        points = self._points[columns]
        panels = Panels.of_width(self._x, 0.5 / _RUNS_PER_SCALE)
        runs = union(panels.starts, np.searchsorted(self._x, points))
        runs = runs[runs < len(self._x)]
        first, cells = self._x[runs], np.searchsorted(points, self._x[runs], "right")
        growth = first.repeat(np.diff(runs, append=len(self._x)))
        np.exp(np.subtract(self._x, growth, out=growth), out=growth)

        def merge(values: Array) -> tuple[OrderedOperator, Array]:
            # From outside, a run of rows is exactly one row, at the right place between them.
            grown = values * growth
            up = np.add.reduceat(grown, runs)
            down = np.add.reduceat(np.divide(values, growth, out=grown), runs)
            x = first + np.log(up / down) / 2
            return LaplaceOperator(x, points, cells, rescale=self._rescale), np.sqrt(up * down)

        return merge

    def _contrasts(self, rows: Array) -> Array:
        # The kernel has no jump, so a gap counts for only a fraction of its length.
        seen, points = self.rdot(rows), self._points
        contrasts = seen[:-1]
        for part in blocks(len(contrasts)):
            contrasts[part] += seen[1:][part]
            contrasts[part] *= (points[1:][part] - points[:-1][part]) / 8
        return contrasts

    def above(self, weights: Array) -> Array:
        """Return the part of ``K w`` from the points that are not below each row."""
        with self._sums_for(weights) as sums:
            sums[..., -1] = 0.0
            self._sweep.leftward(np.divide(weights, self._sweep.growth, out=sums[..., :-1]))
            fitted = sums.take(self._cells, axis=-1)
        return np.multiply(fitted, self._right, out=fitted)

    def add_below(self, weights: Array, fitted: Array) -> Array:
        """Add the other part to ``fitted``."""
        with self._sums_for(weights) as sums:
            sums[..., 0] = 0.0
            self._sweep.rightward(np.multiply(weights, self._sweep.growth, out=sums[..., 1:]))
            for rows in blocks(len(self._cells)):
                fitted[..., rows] += sums.take(self._cells[rows], axis=-1) * self._left[rows]
        return fitted

    def dot(self, weights: Array) -> Array:
        return self.add_below(weights, self.above(weights))

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        sweep, terms = self._sweep, values * self._left
        total = sweep.leftward(self._bins.totals(terms)[1:])
        below = sweep.rightward(self._bins.totals(np.multiply(values, self._right, out=terms))[:-1])
        total *= sweep.growth
        total += np.divide(below, sweep.growth, out=below)
        return total

    @property
    def _is_cheap(self) -> bool:
        return self._size <= _ALWAYS_FACTOR

    @cached_property
    def _interpolation(self) -> tuple[Array, Array, Array, Array]:
        """Return T's diagonal and its negated neighbour, and each row's two entries of B.

        ``K = B T⁻¹``, where ``T⁻¹ w`` is the density at the points, and T is tridiagonal.
        """
        gaps = np.maximum(np.diff(self._points, prepend=-np.inf, append=np.inf), _CLOSEST)
        decay, gain = np.exp(-gaps), -1 / np.expm1(-2 * gaps)
        left, right = self._factors(self._points)
        across, scale = decay.take(self._cells), gain.take(self._cells)
        below, above = (left - across * right) * scale, (right - across * left) * scale
        return gain[:-1] + gain[1:] - 1, (decay * gain)[1:-1], below, above

    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        """Solve ``Bᵀ R B g = T v`` and ``C T g + v = rhs``, in which the solution is ``T g``.

        Without v the band would be narrower, but would lose twice the digits at close points.
        """
        own, link, below, above = self._interpolation
        probes = np.sort(curvature.bound[:: self._size // 16 + 1])
        unit = probes[len(probes) // 2]
        rows = curvature.rows / unit
        columns = (curvature.columns + 1e-14 * curvature.bound) / unit
        share = 1 / (1 + columns)
        band = np.zeros((self._size, 2, 10))

        def enter(equation: int, unknown: int, middle: Array, before: Array, after: Array) -> None:
            """Enter a tridiagonal matrix, whose columns have ``before`` above the diagonal."""
            line = 6 + equation - unknown
            band[:, unknown, line] = middle
            band[1:, unknown, line - 2], band[:-1, unknown, line + 2] = before, after

        cross, stiff = self._bins.totals(rows * below * above)[1:-1], columns * share
        squares = self._bins.totals(rows * below**2)[1:] + self._bins.totals(rows * above**2)[:-1]
        enter(0, 0, squares, cross, cross)
        enter(0, 1, -own, link, link)
        enter(1, 0, stiff * own, -stiff[:-1] * link, -stiff[1:] * link)
        band[:, 1, 6] = share
        factor, pivots, _ = lapack.dgbtrf(band.reshape(-1, 10).T, 3, 3, overwrite_ab=True)

        def inverse(rhs: Array) -> Array:
            rhs, padded = rhs / unit, np.zeros((*rhs.shape[:-1], 2 * self._size))
            padded[..., 1::2] = rhs * share
            solved = lapack.dgbtrs(factor, 3, 3, padded.T, pivots)[0].T
            density, pull = solved[..., ::2], solved[..., 1::2]
            solution = own * density
            solution[..., 1:] -= link * density[..., :-1]
            solution[..., :-1] -= link * density[..., 1:]
            # The second equation gives it too, and far better where C is large.
            return (solution / own + rhs - pull) / (1 / own + columns)

        is_rough = curvature.kept.tolerance > _ROUGH
        return inverse, is_rough or bool(np.all(np.diff(self._points) >= _CLOSEST))
