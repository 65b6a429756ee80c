"""Finds numerically where the likelihood of a kernel with no stated geometry lies."""

from dataclasses import dataclass

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.climb import compass_climb
from upgradedmix.routes.columns import likeliest
from upgradedmix.routes.samples import Rows, distinct, spaced

_PROBES = 128
_MEASURED_ROWS = 400
_SCOUTS = 16
# Distances, in sizes of the data, at which a row that no probe explains is looked for.
_LADDER = np.outer([-1, 1], np.logspace(-11, 4, 2000)).ravel()
_BISECTIONS = 70


@dataclass(frozen=True, eq=False)
class Survey:
    homes: Array
    """A likely z for each row."""
    seeds: Array
    widths: Array
    edges: Array
    """The last values of a scalar z at which some row is still possible."""


def box_grid(low: Array, high: Array, size: int) -> Array:
    """Return about ``size`` points that fill a box, as scalars if it has one dimension."""
    if np.ndim(low) == 0:
        return np.linspace(low, high, size)
    axes = np.linspace(low, high, max(round(size ** (1 / len(low))), 2)).T
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(low))


def survey(rows: Rows, direct: Array, bounds: Bounds) -> Survey:
    """Locate the rows, and measure the width of a few hundred of them."""
    kernel, x = rows.kernel, rows.x
    points, size = _probes(x, direct, bounds)
    homes = _rough_homes(rows, points, size, bounds)
    measured = spaced(len(x), _MEASURED_ROWS)
    # A scalar likelihood may have a corner at its mode, so every one is climbed.
    climbed = np.arange(len(x)) if kernel.dim == 1 else measured
    homes[climbed] = _modes(rows.take(climbed), homes[climbed], size, bounds)
    modes = homes[measured]
    widths = _half_widths(rows.take(measured), modes, size, bounds)
    # Seeds that fill the hull catch the further modes of a likelihood that has several.
    extent = np.concatenate([modes, direct])
    filler = box_grid(extent.min(axis=0), extent.max(axis=0), _PROBES)
    coarse = np.maximum(widths.max(axis=0), 8 * np.ptp(extent, axis=0) / _PROBES)
    typical = np.median(widths, axis=0)
    return Survey(
        homes,
        np.concatenate([modes, homes, filler]),
        np.concatenate([widths, np.full(homes.shape, typical), np.full(filler.shape, coarse)]),
        _edges(rows, homes, size + widths.max(), bounds) if kernel.dim == 1 else homes[:0],
    )


def _probes(x: Array, direct: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Return allowed points spread over everything that is known of z, and their extent."""
    ends = np.array(np.broadcast_arrays(*bounds)).reshape(2, *direct.shape[1:])
    parts = [direct, ends[np.isfinite(ends).reshape(2, -1).all(axis=1)]]
    parts += [x] * (x.shape[1:] == direct.shape[1:])
    parts = [part for part in parts if len(part)] or [np.ones((1, *direct.shape[1:]))]
    parts = [np.clip(part, *bounds) for part in parts]
    some = [part[spaced(len(part), _PROBES // 4)] for part in parts]
    boxes = [box_grid(part.min(axis=0), part.max(axis=0), _PROBES // 2) for part in parts]
    points = distinct(np.concatenate(some + boxes))
    size = np.maximum(np.ptp(points, axis=0), 1e-3 * np.abs(points).max(axis=0))
    return points, np.where(size > 0, size, 1.0)


def _rough_homes(rows: Rows, points: Array, size: Array, bounds: Bounds) -> Array:
    """Return for each row an allowed point at which it is possible, if one can be found."""
    peak, best = likeliest(rows.kernel, rows.x, points)
    homes = points[best]
    anchors = rows.x if rows.x.shape == homes.shape else homes.copy()

    def attempt(chosen: Array, shifts: Array) -> None:
        tries = np.clip(anchors[chosen] + shifts[:, None], *bounds)
        logs = rows.kernel.take(chosen).logpdf(rows.x[chosen], tries)
        winners = logs.argmax(axis=0), np.arange(len(chosen))
        better = logs[winners] >= peak[chosen]
        homes[chosen[better]], peak[chosen[better]] = tries[winners][better], logs[winners][better]

    attempt(np.arange(len(homes)), np.zeros_like(homes[:1]))
    lost = np.flatnonzero(~(peak > -np.inf))
    while len(lost):
        # A few rows search far and near, and the others try the shifts that worked for them.
        scouts = lost[spaced(len(lost), _SCOUTS)]
        attempt(scouts, np.multiply.outer(_LADDER, size))
        found = scouts[peak[scouts] > -np.inf]
        if not len(found):
            break
        attempt(lost, homes[found] - anchors[found])
        lost = np.setdiff1d(lost[~(peak[lost] > -np.inf)], scouts)
    return homes


def _modes(rows: Rows, starts: Array, size: Array, bounds: Bounds) -> Array:
    def likelihood(points: Array, owners: Array) -> Array:
        return rows.kernel.take(owners).logpdf(rows.x[owners], points)

    return compass_climb(likelihood, starts, np.broadcast_to(size / 8, starts.shape), bounds)[0]


def _half_widths(rows: Rows, modes: Array, size: Array, bounds: Bounds) -> Array:
    """Return how far along each axis the log-likelihood stays within 1/2 of its top."""
    ladder = np.exp2(np.arange(12, -40, -1.0))
    tops = rows.kernel.logpdf(rows.x, modes)
    widths = []
    for axis, length in zip(np.eye(rows.kernel.dim), np.atleast_1d(size), strict=True):
        near = np.zeros((len(ladder), len(modes)), dtype=bool)
        for sign in (-1, 1):
            shift = np.multiply.outer(sign * length * ladder, axis.reshape(modes.shape[1:]))
            points = modes + shift[:, None]
            clipped = np.clip(points, *bounds)
            inside = (points == clipped).reshape(*near.shape, -1).all(axis=2)
            near |= inside & (rows.kernel.logpdf(rows.x, clipped) >= tops - 0.5)
        rungs = ladder[np.where(near.any(axis=0), near.argmax(axis=0), -1)]
        # A likelihood that never falls has no width of its own.
        widths.append(length * np.where(near[0], 1.0, rungs))
    return np.stack(widths, axis=-1).reshape(modes.shape)


def _edges(rows: Rows, homes: Array, size: Array, bounds: Bounds) -> Array:
    """Return the points, on either side of ``homes``, beyond which a row becomes impossible."""
    edges = []
    for sign in (-1, 1):
        outside = np.clip(homes + 4 * sign * size, *bounds)
        ending = ~(rows.kernel.logpdf(rows.x, outside) > -np.inf)
        some, inside, outside = rows.take(ending), homes[ending], outside[ending]
        for _ in range(_BISECTIONS if ending.any() else 0):
            middle = inside + (outside - inside) / 2
            possible = some.kernel.logpdf(some.x, middle) > -np.inf
            inside, outside = np.where(possible, [middle, outside], [inside, middle])
        edges.append(inside)
    return np.concatenate(edges)
