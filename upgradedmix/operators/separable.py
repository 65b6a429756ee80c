"""The two-dimensional normal kernel, factored through a separable grid."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.panels import run_starts

# exp(-(x - t)² / 2) is the integral over g of exp(-(x - g)² - (t - g)²) √(2/π). By step of the
# trapezoid rule, the precision to work in, and the distance past which a point needs no node:
# to 5e-11 for values, and to 3e-5 for the curvature.
_EXACT = (0.45, np.float64, 6.0)
_ROUGH = (0.67, np.float32, 4.6)
_MARGIN = 3.3
_REACH = 8.0
_TILE = 4.0


def shared_nodes(x: Array, points: Array, step: float = _EXACT[0]) -> Array:
    """Return the grid nodes on one axis that some pair of ``x`` and ``points`` needs."""
    offsets = np.arange(-int(_REACH / step), int(_REACH / step) + 1)
    near = [np.unique(np.rint(side / step))[:, None] + offsets for side in (x, points)]
    nodes = step * np.intersect1d(*near)
    low, high = (x.min() + points.min()) / 2, (x.max() + points.max()) / 2
    return nodes[(nodes >= low - _MARGIN) & (nodes <= high + _MARGIN)]


class _Spread:
    """Moves values between scattered points and the grid, one tile of points at a time."""

    def __init__(self, points: Array, nodes: list[Array], dtype: type, reach: float) -> None:
        tiles = np.floor((points - points.min(axis=0)) / _TILE).astype(int)
        labels = tiles[:, 0] * (tiles[:, 1].max() + 1) + tiles[:, 1]
        self._order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
        self._shape, self._dtype = (len(nodes[0]), len(nodes[1])), dtype
        starts = np.union1d(run_starts(labels[self._order]), np.arange(0, len(points), 4096))
        self._tiles: list[tuple[slice, list[slice], Array, Array]] = []
        for start, members in zip(starts, np.split(self._order, starts[1:]), strict=True):
            spans, factors = [], []
            for coordinate, axis in zip(points[members].T, nodes, strict=True):
                span = slice(
                    *np.searchsorted(axis, [coordinate.min() - reach, coordinate.max() + reach])
                )
                exponent = np.square((axis[span, None] - coordinate).astype(dtype, copy=False))
                # The floor keeps denormal numbers, which are slow, out of the products.
                np.minimum(exponent, reach**2 + 4, out=exponent)
                spans.append(span)
                factors.append(np.exp(np.negative(exponent, out=exponent), out=exponent))
            self._tiles.append((slice(start, start + len(members)), spans, factors[0], factors[1]))

    def to_grid(self, values: Array) -> Array:
        values, unit = self._normalised(values[self._order])
        grid = np.zeros(self._shape)
        for members, (down, across), first, second in self._tiles:
            grid[down, across] += (first * values[members]) @ second.T
        return grid * unit

    def from_grid(self, grid: Array) -> Array:
        grid, unit = self._normalised(grid)
        values = np.empty(len(self._order))
        for members, (down, across), first, second in self._tiles:
            values[self._order[members]] = np.einsum("gi,gi->i", grid[down, across] @ second, first)
        return values * unit

    def _normalised(self, values: Array) -> tuple[Array, float]:
        """Scale into the upper range of single precision, where products do not underflow."""
        unit = np.abs(values).max() * 2.0**-90 or 1.0
        return (values / unit).astype(self._dtype, copy=False), unit


class SeparableOperator(Operator):
    """``K[i, k] = row_factors[i] * exp(-|x[i] - points[k]|² / 2)`` in the plane."""

    def __init__(
        self,
        x: Array,
        points: Array,
        nodes: list[Array],
        row_factors: Array,
        log_scale: Array,
        accuracy: tuple[float, type, float] = _EXACT,
    ) -> None:
        step, dtype, reach = accuracy
        self._rows, self._points = (_Spread(side, nodes, dtype, reach) for side in (x, points))
        self._factors = row_factors * (2 / np.pi * step**2)
        self._stated, self.log_scale = (x, points, row_factors), log_scale

    def rough(self) -> Operator:
        return self._rough

    @cached_property
    def _rough(self) -> Operator:
        x, points, row_factors = self._stated
        nodes = [shared_nodes(x[:, j], points[:, j], _ROUGH[0]) for j in range(2)]
        return SeparableOperator(x, points, nodes, row_factors, np.asarray(self.log_scale), _ROUGH)

    def dot(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return np.stack([self.dot(vector) for vector in weights])
        return self._factors * self._rows.from_grid(self._points.to_grid(weights))

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        return self._points.from_grid(self._rows.to_grid(self._factors * values))
