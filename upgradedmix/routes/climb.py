"""Local maximisation of many starting points at once."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds

Surface = Callable[[Array], Array]

_DIFFERENCE_STEP = 1e-3


@cache
def _directions(dim: int) -> Array:
    """Return each axis, then the sum of each pair of axes."""
    axes = np.eye(dim)
    return np.array([*axes, *(first + second for first, second in itertools.combinations(axes, 2))])


class Stencil:
    """Finite differences around (k, d) ``centres``, in units of ``widths`` and within bounds."""

    def __init__(self, centres: Array, widths: Array, bounds: Bounds) -> None:
        low, high = bounds
        dim = centres.shape[1]
        # A coordinate with no room is stepped all the same, and never moves.
        room = np.where(np.less(low, high), np.subtract(high, low), np.inf)
        step = np.minimum(_DIFFERENCE_STEP * widths, room / 4)
        # Each axis takes one step either way or, beside a bound, two steps away from it.
        first = np.where(centres + step > high, -step, step)
        second = np.where((centres - step < low) | (first < 0), 2 * first, -first)
        shifts = [_directions(dim)[:, None] * first, np.eye(dim)[:, None] * second]
        self.points = np.concatenate([centres[None], *(centres + shift for shift in shifts)])
        """(stencil, k, d), beginning with the centres."""
        self._first, self._second = first.T / widths.T, second.T / widths.T
        self._at_low, self._at_high = centres <= low, centres >= high
        self._dim, self._seconds = dim, len(self.points) - dim

    def slope(self, axis: int, at: Callable[[int], Any]) -> Any:
        """Return the slope of the lines ``at(point)``, one line per centre, along ``axis``."""
        first, second = self._first[axis, :, None], self._second[axis, :, None]
        slope = at(1 + axis) * (second / (first * (second - first)))
        slope -= at(self._seconds + axis) * (first / (second * (second - first)))
        if np.any(first + second):
            slope -= at(0) * ((first + second) / (first * second))
        return slope

    def derivatives(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the slope, and the Hessian as eigenvalues and eigenvectors.

        A coordinate that presses against a bound is taken out of all three.
        """
        dim, rises = self._dim, values[1:] - values[0]
        near, far = rises[:dim] / self._first, rises[-dim:] / self._second
        bend = (far - near) / (self._second - self._first)
        slope = (near - bend * self._first).T
        hessian = 2 * bend.T[:, :, None] * np.eye(dim)
        for pair, (i, j) in enumerate(itertools.combinations(range(dim), 2), start=dim):
            mixed = (rises[pair] - rises[i] - rises[j]) / (self._first[i] * self._first[j])
            hessian[:, i, j] = hessian[:, j, i] = mixed
        movable = ~((self._at_low & (slope <= 0)) | (self._at_high & (slope >= 0)))
        hessian *= movable[:, :, None] & movable[:, None, :]
        curvatures, axes = np.linalg.eigh(hessian) if dim > 1 else (hessian[:, 0], 1.0)
        return slope * movable, curvatures, axes * movable[:, :, None]


def newton_climb(
    surface: Surface, starts: Array, widths: Array, bounds: Bounds, level: float, steps: int
) -> tuple[Array, Array]:
    """Climb a smooth ``surface`` until it is clear how far each top is from ``level``."""
    shape = starts.shape[1:]
    trial = starts.reshape(len(starts), -1).copy()
    widths = widths.reshape(trial.shape)
    best, heights = trial.copy(), np.full(len(trial), -np.inf)
    radius = np.full(len(trial), 0.25)
    active = np.arange(len(trial))
    for _ in range(steps):
        stencil = Stencil(trial[active], widths[active], bounds)
        values = surface(stencil.points.reshape(-1, *shape)).reshape(len(stencil.points), -1)
        slope, curvatures, axes = stencil.derivatives(values)
        along = np.vecdot(axes.mT, slope[:, None])
        step = along / (np.maximum(-curvatures, np.abs(along) / radius[active, None]) + 1e-300)
        better = values[0] > heights[active]
        rose, fell = active[better], active[~better]
        gain = np.where(better, np.vecdot(along, step), heights[active] - values[0])
        best[rose], heights[rose] = trial[rose], values[0][better]
        moved = trial[rose] + widths[rose] * np.vecdot(axes[better], step[better, None])
        trial[rose] = np.clip(moved, *bounds)
        trial[fell] = best[fell] + (trial[fell] - best[fell]) / 4
        radius[active] *= np.where(better, 1.5, 0.25)
        enough = 1e-13 * level + 1e-3 * np.abs(heights[active] - level)
        active = active[(gain > enough) & (radius[active] > 1e-4)]
        if not len(active):
            break
    return best.reshape(starts.shape), heights


def compass_climb(
    surface: Callable[[Array, Array], Array], starts: Array, steps: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """Climb without derivatives; ``surface(points, owners)`` also gets each point's start."""
    shape = starts.shape[1:]
    best = starts.reshape(len(starts), -1).copy()
    steps = steps.reshape(best.shape)
    moves = np.concatenate([_directions(best.shape[1]), -_directions(best.shape[1])])
    active = np.arange(len(best))
    heights, scale = surface(starts, active), np.ones(len(best))
    for _ in range(120):
        stride = steps[active] * scale[active, None]
        points = np.clip(best[active] + moves[:, None] * stride, *bounds)
        values = surface(points.reshape(-1, *shape), np.tile(active, len(moves)))
        values = np.fmax(values.reshape(len(moves), -1), -np.inf)
        choice = values.argmax(axis=0), np.arange(len(active))
        better = values[choice] > heights[active]
        flat = np.isclose(values, heights[active], rtol=1e-12, atol=0).all(axis=0)
        best[active[better]], heights[active[better]] = (
            points[choice][better],
            values[choice][better],
        )
        scale[active[~better]] /= 3
        active = active[~flat & (scale[active] > 1e-11)]
        if not len(active):
            break
    return best.reshape(starts.shape), heights
