"""The two-dimensional normal kernel, factored through a separable grid."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator

# exp(-(x - t)² / 2) is the integral over g of exp(-(x - g)² - (t - g)²) √(2/π). The trapezoid
# rule gives it to 5e-11 at this step, from nodes within the margin of the midpoint of x and t.
_STEP = 0.45
_MARGIN = 3.3
_REACH = 8.0


def shared_nodes(x: Array, points: Array) -> Array:
    """Return the grid nodes on one axis that some pair of ``x`` and ``points`` needs."""
    offsets = np.arange(-int(_REACH / _STEP), int(_REACH / _STEP) + 1)
    near = [np.unique(np.rint(side / _STEP))[:, None] + offsets for side in (x, points)]
    nodes = _STEP * np.intersect1d(*near)
    low, high = (x.min() + points.min()) / 2, (x.max() + points.max()) / 2
    return nodes[(nodes >= low - _MARGIN) & (nodes <= high + _MARGIN)]


class _Spread:
    """Moves values between scattered points and the grid."""

    def __init__(self, points: Array, nodes: list[Array]) -> None:
        self._axes = []
        for coordinate, axis in zip(points.T, nodes, strict=True):
            exponent = np.square(axis[:, None] - coordinate)
            # The floor keeps denormal numbers, which are slow, out of the products.
            np.minimum(exponent, 100.0, out=exponent)
            self._axes.append(np.exp(np.negative(exponent, out=exponent), out=exponent))
        self._blocks = [slice(start, start + 2048) for start in range(0, len(points), 2048)]

    def to_grid(self, values: Array) -> Array:
        first, second = self._axes
        return np.asarray(sum((first[:, b] * values[b]) @ second[:, b].T for b in self._blocks))

    def from_grid(self, grid: Array) -> Array:
        first, second = self._axes
        return np.concatenate(
            [np.einsum("gi,gi->i", grid @ second[:, b], first[:, b]) for b in self._blocks]
        )


class SeparableOperator(Operator):
    """``K[i, k] = row_factors[i] * exp(-|x[i] - points[k]|² / 2)`` in the plane."""

    def __init__(
        self, x: Array, points: Array, nodes: list[Array], row_factors: Array, log_scale: Array
    ) -> None:
        self._rows, self._points = _Spread(x, nodes), _Spread(points, nodes)
        self._factors = row_factors * (2 / np.pi * _STEP**2)
        self.log_scale = log_scale

    def dot(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return np.stack([self.dot(vector) for vector in weights])
        return self._factors * self._rows.from_grid(self._points.to_grid(weights))

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        return self._points.from_grid(self._rows.to_grid(self._factors * values))
