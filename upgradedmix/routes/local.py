"""A surface to second order, in units of the kernel's widths, and its finite differences."""

import itertools
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.tiled import Tile

_DIFFERENCE_STEP = 1e-3


@cache
def directions(dim: int) -> Array:
    """Return each axis, then the sum of each pair of axes."""
    axes = np.eye(dim)
    return np.array([*axes, *(first + second for first, second in itertools.combinations(axes, 2))])


@record
class Local:
    """A surface to second order at k points."""

    heights: Array
    slope: Array
    hessian: Array
    precision: Array | None = None
    """That of normal noise on a vector, which is wider along some slanted axes than others."""

    def __sub__(self, other: Local) -> Local:
        slope, hessian = self.slope - other.slope, self.hessian - other.hessian
        return Local(self.heights - other.heights, slope, hessian, self.precision)

    def principal(self, centres: Array, bounds: Bounds) -> tuple[Array, Array, Array]:
        """Return the slope, and the Hessian as curvatures along axes that are one width long.

        A coordinate of the (k, d) ``centres`` that presses against a bound is taken out of all.
        """
        slope, (low, high) = self.slope, bounds
        movable = ~(((centres <= low) & (slope <= 0)) | ((centres >= high) & (slope >= 0)))
        both = movable[:, :, None] & movable[:, None, :]
        hessian = self.hessian * both
        if slope.shape[1] == 1:
            return slope * movable, hessian[:, 0], 1.0 * movable[:, :, None]
        frame = np.eye(slope.shape[1])
        if self.precision is not None:
            diagonal = self.precision.diagonal()
            metric = self.precision / np.sqrt(np.outer(diagonal, diagonal))
            metric = metric if movable.all() else np.where(both, metric, frame)
            frame = np.linalg.inv(np.linalg.cholesky(metric))
        curvatures, axes = np.linalg.eigh(frame @ hessian @ frame.mT)
        # Axes that keep their sense from step to step let a factor be used again.
        axes *= np.copysign(1, axes.sum(axis=1, keepdims=True))
        return slope * movable, curvatures, frame.mT @ axes * movable[:, :, None]


class Stencil:
    """Finite differences around k ``points`` with (k, d) ``widths``, within bounds."""

    def __init__(self, points: Array, widths: Array, bounds: Bounds) -> None:
        centres, (low, high) = points.reshape(widths.shape), bounds
        size, dim = widths.shape
        self._size, self._dim, self._widths = size, dim, widths
        # A coordinate with no room is stepped all the same, and never moves.
        room = np.where(np.less(low, high), np.subtract(high, low), np.inf)
        step = np.minimum(_DIFFERENCE_STEP * widths, room / 4)
        # Each axis takes one step either way or, beside a bound, two steps away from it.
        first = np.where(centres + step > high, -step, step)
        second = np.where((centres - step < low) | (first < 0), 2 * first, -first)
        shifts = [directions(dim)[:, None] * first, np.eye(dim)[:, None] * second]
        self.around = (centres + np.concatenate(shifts)).reshape(-1, *points.shape)
        """The centres after each shift."""
        self._first, self._second = first.T / widths.T, second.T / widths.T

    @cached_property
    def _factors(self) -> Array:
        first, second = self._first, self._second
        return np.stack([second / first, first / second]) / ((second - first) * self._widths.T)

    def slopes(self, tile: Tile, around: Array) -> Array:
        """Return a tile's (d, lines, rows) slopes, overwriting its values ``around``."""
        near, far = around[: self._dim], around[-self._dim :]
        factors = self._factors[:, :, tile.lines, None]
        near -= tile.block
        near *= factors[0]
        far -= tile.block
        far *= factors[1]
        return np.subtract(near, far, out=near)

    def local(self, values: Array) -> Local:
        values = values.reshape(-1, self._size)
        dim, rises = self._dim, values[1:] - values[0]
        near, far = rises[:dim] / self._first, rises[-dim:] / self._second
        bend = (far - near) / (self._second - self._first)
        hessian = 2 * bend.T[:, :, None] * np.eye(dim)
        for pair, (i, j) in enumerate(itertools.combinations(range(dim), 2), start=dim):
            mixed = (rises[pair] - rises[i] - rises[j]) / (self._first[i] * self._first[j])
            hessian[:, i, j] = hessian[:, j, i] = mixed
        return Local(values[0], (near - bend * self._first).T, hessian)


def differenced(
    surface: Callable[[Array], Array], points: Array, widths: Array, bounds: Bounds
) -> Local:
    stencil = Stencil(points, widths, bounds)
    return stencil.local(surface(np.concatenate([points, *stencil.around])))
