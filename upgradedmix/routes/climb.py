"""Local maximisation of many starting points at once."""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from upgradedmix._typing import Array, Bounds

Surface = Callable[[Array], Array]

DIFFERENCE_STEP = 1e-3
"""Step of finite differences, in kernel widths."""


@cache
def _stencil(dim: int) -> Array:
    """Return the centre, a step up each axis and each pair of axes, then the same steps down."""
    axes = np.eye(dim)
    up = np.array([*axes, *(first + second for first, second in itertools.combinations(axes, 2))])
    return np.concatenate([np.zeros((1, dim)), up, -up])


class Stencil:
    """Finite differences around (k, d) ``centres``, in units of ``widths`` and within bounds."""

    def __init__(self, centres: Array, widths: Array, bounds: Bounds) -> None:
        low, high = bounds
        step = np.minimum(DIFFERENCE_STEP * widths, np.subtract(high, low) / 2)
        inside = np.clip(centres, low + step, high - step)
        self.points = np.clip(inside + _stencil(centres.shape[1])[:, None] * step, low, high)
        """(stencil, k, d); point ``1 + j`` and point ``1 + j + self.half`` straddle axis j."""
        self.half = len(self.points) // 2
        self._at_low, self._at_high = centres <= low, centres >= high
        self._offset = (centres - inside) / widths

    def derivatives(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the slope, and the Hessian as eigenvalues and eigenvectors.

        A coordinate that presses against a bound is taken out of all three.
        """
        dim = self.points.shape[2]
        up, down = values[1 : 1 + self.half].T, values[1 + self.half :].T
        second = (up + down - 2 * values[0][:, None]) / DIFFERENCE_STEP**2
        hessian = second[:, :dim, None] * np.eye(dim)
        for pair, (i, j) in enumerate(itertools.combinations(range(dim), 2), start=dim):
            hessian[:, i, j] = hessian[:, j, i] = (
                second[:, pair] - second[:, i] - second[:, j]
            ) / 2
        slope = (up - down)[:, :dim] / (2 * DIFFERENCE_STEP) + np.vecdot(
            hessian, self._offset[:, None]
        )
        movable = ~((self._at_low & (slope <= 0)) | (self._at_high & (slope >= 0)))
        hessian *= movable[:, :, None] & movable[:, None, :]
        curvatures, axes = (
            (hessian[:, 0], np.ones_like(hessian)) if dim == 1 else np.linalg.eigh(hessian)
        )
        return slope * movable, curvatures, axes * movable[:, :, None]


def newton_climb(
    surface: Surface, starts: Array, widths: Array, bounds: Bounds, enough: float, steps: int
) -> tuple[Array, Array]:
    """Climb a smooth ``surface`` until under ``enough`` is left; return tops and heights."""
    shape = starts.shape[1:]
    trial = starts.reshape(len(starts), -1).copy()
    widths = widths.reshape(trial.shape)
    best, heights = trial.copy(), np.full(len(trial), -np.inf)
    radius = np.full(len(trial), 0.25)
    active = np.arange(len(trial))
    for _ in range(steps):
        stencil = Stencil(trial[active], widths[active], bounds)
        points = np.concatenate([trial[None, active], stencil.points])
        values = surface(points.reshape(-1, *shape)).reshape(len(points), -1)
        slope, curvatures, axes = stencil.derivatives(values[1:])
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
    moves = _stencil(best.shape[1])[1:]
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
