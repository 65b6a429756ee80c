"""The normal kernel of a vector, factored through a separable grid."""

import math
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.boxes import box_labels
from upgradedmix.operators.panels import run_starts

# exp(-(x - t)² / 2) is the integral over g of exp(-(x - g)² - (t - g)²) √(2/π). By step of the
# trapezoid rule, the precision to work in, and the distance past which a point needs no node:
# to 5e-11 for values, and to 3e-4 for the curvature.
_EXACT = (0.45, np.float64, 6.0)
_ROUGH = (0.75, np.float32, 3.8)
_MARGIN = 3.3
_REACH = 8.0
_TILE_SIDES, _TILE_COST = (4.0, 8.0, 16.0, 32.0), 40_000
_MAX_CELLS, _THIN = 4e6, 40
_CACHED_POINTS = {2: 4096, 3: 256}


def shared_nodes(x: Array, points: Array, step: float = _EXACT[0]) -> list[Array]:
    """Return the grid nodes on each axis that some pair of ``x`` and ``points`` needs."""
    return [_axis_nodes(*sides, step) for sides in zip(x.T, points.T, strict=True)]


def _axis_nodes(x: Array, points: Array, step: float) -> Array:
    offsets = np.arange(-int(_REACH / step), int(_REACH / step) + 1)
    near = [np.unique(np.rint(side / step))[:, None] + offsets for side in (x, points)]
    nodes = step * np.intersect1d(*near)
    low, high = (x.min() + points.min()) / 2, (x.max() + points.max()) / 2
    return nodes[(nodes >= low - _MARGIN) & (nodes <= high + _MARGIN)]


def separable_cost(x: Array, points: Array, nodes: list[Array]) -> float:
    """Return how many entries of a stored matrix cost as much in a product."""
    cells = math.prod(map(len, nodes))
    if not 0 < cells <= _MAX_CELLS:
        return np.inf
    return 5 * cells + sum(_best_tiles(side)[0] for side in (x, points))


def lie_thickly(points: Array) -> Array:
    """Mark the points that are worth a place on the grid: all, unless many tiles have few."""
    _, tiles, counts = np.unique(_labels(points, 8.0), return_inverse=True, return_counts=True)
    thin = counts < _THIN
    return ~thin[tiles] | (thin.sum() < _THIN)


def _best_tiles(points: Array) -> tuple[float, float]:
    """Return the cost, and the side, of the tiles that suit how thickly the points lie."""
    probes = points[:: len(points) // 20_000 + 1]
    return min(
        (
            len(points) * (side + 12) ** points.shape[1] / 2
            + _TILE_COST * len(np.unique(_labels(probes, side))),
            side,
        )
        for side in _TILE_SIDES
    )


def _labels(points: Array, side: float) -> Array:
    return box_labels(np.floor(axis / side) for axis in points.T)


class _Spread:
    """Moves values between scattered points and the grid, one tile of points at a time."""

    def __init__(self, points: Array, nodes: list[Array], dtype: type, reach: float) -> None:
        labels = _labels(points, _best_tiles(points)[1])
        self._order = np.argsort(labels, kind="stable")
        self._shape, self._dtype = tuple(map(len, nodes)), dtype
        cuts = np.arange(0, len(points), _CACHED_POINTS[len(nodes)])
        starts = np.union1d(run_starts(labels[self._order]), cuts)
        self._tiles: list[tuple[slice, tuple[slice, ...], list[Array]]] = []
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
            if all(map(len, factors)):
                self._tiles.append((slice(start, start + len(members)), tuple(spans), factors))

    def to_grid(self, values: Array) -> Array:
        values, unit = self._normalised(values[self._order])
        grid = np.zeros(self._shape)
        for members, spans, (*others, last) in self._tiles:
            part = values[None, members]
            for factor in others:
                part = (part[:, None] * factor).reshape(-1, last.shape[1])
            grid[spans] += (part @ last.T).reshape(*map(len, others), -1)
        return grid * unit

    def from_grid(self, grid: Array) -> Array:
        grid, unit = self._normalised(grid)
        values = np.zeros(len(self._order))
        for members, spans, (*others, last) in self._tiles:
            part = grid[spans].reshape(-1, len(last)) @ last
            for factor in reversed(others):
                part = np.einsum("agi,gi->ai", part.reshape(-1, *factor.shape), factor)
            values[self._order[members]] = part[0]
        return values * unit

    def _normalised(self, values: Array) -> tuple[Array, float]:
        """Scale into the upper range of single precision, where products do not underflow."""
        unit = np.abs(values).max() * 2.0**-90 or 1.0
        return (values / unit).astype(self._dtype, copy=False), unit


class SeparableOperator(Operator):
    """``K[i, k] = row_factors[i] * exp(-|x[i] - points[k]|² / 2)``."""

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
        self._factors = row_factors * (np.sqrt(2 / np.pi) * step) ** len(nodes)
        self._stated, self.log_scale = (x, points, row_factors), log_scale

    def rough(self) -> Operator:
        return self._rough

    @cached_property
    def _rough(self) -> Operator:
        x, points, row_factors = self._stated
        nodes = shared_nodes(x, points, _ROUGH[0])
        return SeparableOperator(x, points, nodes, row_factors, np.asarray(self.log_scale), _ROUGH)

    def dot(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return np.stack([self.dot(vector) for vector in weights])
        return self._factors * self._rows.from_grid(self._points.to_grid(weights))

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        return self._points.from_grid(self._rows.to_grid(self._factors * values))
