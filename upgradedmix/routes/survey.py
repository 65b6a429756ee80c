"""Finds numerically where the likelihood of a kernel with no stated geometry lies."""

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.climb import compass_climb
from upgradedmix.routes.columns import likeliest
from upgradedmix.routes.samples import Rows, distinct, spaced
from upgradedmix.routes.scan import box_grid, further_summits

_PROBES = 128
_RUN, _SPARE = 2000, 100
_SCOUTS = 16
# Distances, in sizes of the data, at which a row that no probe explains is looked for.
_LADDER = np.outer([-1, 1], np.logspace(-11, 4, 2000)).ravel()
_BISECTIONS = 70


@record
class Survey:
    homes: Array
    """A likely z for each row."""
    seeds: Array
    widths: Array
    edges: Array
    """The modes in a scalar z, and the last values at which some row is still possible."""


def survey(rows: Rows, direct: Array, bounds: Bounds) -> Survey:
    """Find the modes of every row, and measure their widths."""
    points, size = _probes(rows.x, direct, bounds)
    homes = _modes(rows, _rough_homes(rows, points, size, bounds), size / 8, bounds)[0]
    tops, total = rows.kernel.logpdf(rows.x, homes), rows.counts.sum() + len(direct)
    owners, starts, steps = further_summits(rows, homes, points, size, bounds)
    others, heights = _modes(rows.take(owners), starts, steps, bounds)
    modes, best = np.concatenate([homes, others]), tops.copy()
    owners, heights = np.append(np.arange(len(rows)), owners), np.append(tops, heights)
    np.maximum.at(best, owners, heights)
    highest = np.flatnonzero(heights == best[owners])[::-1]
    homes[owners[highest]] = modes[highest]
    # No row has under 1/N of its top at the optimum, so D cannot reach N on far lower modes.
    matters = heights >= best[owners] - np.log(_SPARE * total)
    owners, modes = owners[matters], modes[matters]
    runs = np.array_split(np.arange(len(modes)), len(modes) // _RUN + 1)
    widths = np.concatenate(
        [_half_widths(rows.take(owners[run]), modes[run], size, bounds) for run in runs]
    )
    # Seeds that fill the hull catch a peak of D that lies far from any mode.
    extent = np.concatenate([modes, direct])
    filler = box_grid(extent.min(axis=0), extent.max(axis=0), _PROBES)
    coarse = np.maximum(widths.max(axis=0), 8 * np.ptp(extent, axis=0) / _PROBES)
    edges = homes[:0]
    if rows.kernel.dim == 1:
        edges = np.append(modes, _edges(rows.take(owners), modes, widths, size, bounds))
    return Survey(
        homes,
        np.concatenate([modes, filler]),
        np.concatenate([widths, np.full(filler.shape, coarse)]),
        edges,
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


def _modes(rows: Rows, starts: Array, steps: Array, bounds: Bounds) -> tuple[Array, Array]:
    if not len(starts):
        return starts, np.empty(0)

    def likelihood(points: Array, owners: Array) -> Array:
        return rows.kernel.take(owners).logpdf(rows.x[owners], points)

    return compass_climb(likelihood, starts, np.broadcast_to(steps, starts.shape), bounds)


def _half_widths(rows: Rows, modes: Array, size: Array, bounds: Bounds) -> Array:
    """Return how far along each axis the log-likelihood stays within 1/2 of its top."""
    ladder = np.exp2(np.arange(-39, 13.0))
    tops = rows.kernel.logpdf(rows.x, modes)
    widths = []
    for axis, length in zip(np.eye(rows.kernel.dim), np.atleast_1d(size), strict=True):
        rungs = np.ones(len(modes), dtype=int)
        for sign in (-1, 1):
            shift = np.multiply.outer(sign * length * ladder, axis.reshape(modes.shape[1:]))
            points = modes + shift[:, None]
            clipped = np.clip(points, *bounds)
            near = (points == clipped).reshape(len(ladder), len(modes), -1).all(axis=2)
            near &= rows.kernel.logpdf(rows.x, clipped) >= tops - 0.5
            rungs = np.maximum(rungs, np.logical_and.accumulate(near).sum(axis=0))
        # A likelihood that never falls has no width of its own.
        widths.append(length * np.where(rungs == len(ladder), 1.0, ladder[rungs - 1]))
    return np.stack(widths, axis=-1).reshape(modes.shape)


def _edges(rows: Rows, modes: Array, widths: Array, size: Array, bounds: Bounds) -> Array:
    """Return the points, on either side of ``modes``, beyond which a row becomes impossible."""
    edges = []
    # A row may be possible again further out, so a near end is tried first.
    for sign in (-1, 1):
        near, far = (np.clip(modes + sign * d, *bounds) for d in (2 * widths, 4 * (size + widths)))
        outside = np.where(rows.kernel.logpdf(rows.x, near) > -np.inf, far, near)
        ending = ~(rows.kernel.logpdf(rows.x, outside) > -np.inf)
        some, inside, outside = rows.take(ending), modes[ending], outside[ending]
        for _ in range(_BISECTIONS if ending.any() else 0):
            middle = inside + (outside - inside) / 2
            possible = some.kernel.logpdf(some.x, middle) > -np.inf
            inside, outside = np.where(possible, [middle, outside], [inside, middle])
        edges.append(inside)
    return np.concatenate(edges)
