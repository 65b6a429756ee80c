"""Local maximisation of many starting points at once."""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.local import Local, directions
from upgradedmix.routes.nearest import nearest_allowed

_LEAST = 1e-5


def newton_climb(
    expand: Callable[[Array, Array], Local],
    starts: Array,
    widths: Array,
    bounds: Bounds,
    level: float,
    steps: int,
) -> tuple[Array, Array]:
    """Climb until it is clear how far each top is from ``level``; return tops and heights.

    ``expand(points, widths)`` describes a smooth surface.
    """
    shape = starts.shape[1:]
    trial = starts.reshape(len(starts), -1).copy()
    widths = widths.reshape(trial.shape)
    best, heights = trial.copy(), np.full(len(trial), -np.inf)
    radius = np.full(len(trial), 0.25)
    active = np.arange(len(trial))
    for _ in range(steps):
        local = expand(trial[active].reshape(-1, *shape), widths[active])
        slope, curvatures, axes = local.principal(trial[active], bounds)
        along = np.vecdot(axes.mT, slope[:, None])
        stiffness = np.maximum(-curvatures, np.abs(along) / radius[active, None]) + 1e-300
        step = along / stiffness
        better = local.heights > heights[active]
        rose, fell = active[better], active[~better]
        gain = np.where(better, np.vecdot(along, step), heights[active] - local.heights)
        best[rose], heights[rose] = trial[rose], local.heights[better]
        moved = trial[rose] + widths[rose] * np.vecdot(axes[better], step[better, None])
        trial[rose] = _kept_within(moved, bounds, widths[rose], axes[better], stiffness[better])
        trial[fell] = best[fell] + (trial[fell] - best[fell]) / 4
        radius[active] *= np.where(better, 1.5, 0.25)
        enough = 1e-13 * level + 1e-3 * np.abs(heights[active] - level)
        active = active[(gain > enough) & (radius[active] > 1e-4)]
        if not len(active):
            break
    return best.reshape(starts.shape), heights


def _kept_within(
    ends: Array, bounds: Bounds, widths: Array, axes: Array, stiffness: Array
) -> Array:
    """Return the allowed tops of the quadratics with this ``stiffness``, which peak at ``ends``.

    A step that is merely clipped need not rise, and the climb would end short of the peak.
    """
    clipped = ends.clip(*bounds)
    if ends.shape[1] == 1 or np.array_equal(ends, clipped):
        return clipped
    give = 1 / (stiffness / stiffness.max(axis=1, keepdims=True) + _LEAST)
    # A coordinate that presses against a bound has no part in any axis.
    spread = (axes * give[:, None]) @ axes.mT + _LEAST * np.eye(ends.shape[1])
    precision = np.linalg.inv(spread) / (widths[:, None] * widths[:, :, None])
    return nearest_allowed(ends, bounds, precision)


def compass_climb(
    surface: Callable[[Array], Array], starts: Array, steps: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """Climb without derivatives."""
    shape = starts.shape[1:]
    best = starts.reshape(len(starts), -1).copy()
    steps = steps.reshape(best.shape)
    moves = np.concatenate([directions(best.shape[1]), -directions(best.shape[1])])
    active = np.arange(len(best))
    heights, scale = surface(starts), np.ones(len(best))
    for _ in range(120):
        stride = steps[active] * scale[active, None]
        points = np.clip(best[active] + moves[:, None] * stride, *bounds)
        values = surface(points.reshape(-1, *shape))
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
