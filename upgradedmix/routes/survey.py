"""Finds numerically where the likelihood of a kernel with no stated geometry lies."""

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.ends import are_poles, edges_of, levels_off, refuse_rising
from upgradedmix.routes.modes import modes_above, starts_of
from upgradedmix.routes.samples import Rows, distinct, spaced
from upgradedmix.routes.scan import box_grid, further_summits

_PROBES = 128
_RUN, _SPARE = 500, 100


@record
class Survey:
    homes: Array
    """A likely z for each row."""
    seeds: Array
    widths: Array
    edges: Array
    """The modes in a scalar z, and the last values at which some row is still possible."""
    far: Array
    """Points that stand for an infinite z, where some likelihood has levelled off at its top."""


def survey(rows: Rows, direct: Array, bounds: Bounds) -> Survey:
    """Find the modes of every row, and measure their widths."""
    ends = np.array(np.broadcast_arrays(*bounds)).reshape(2, *direct.shape[1:])
    ends = ends[np.isfinite(ends).reshape(2, -1).all(axis=1)]
    data = [direct] + [rows.x] * (rows.x.shape[1:] == direct.shape[1:])
    points, span = _probes([*data, ends], bounds)
    homes, tops = modes_above(
        rows, *starts_of(rows, points, _probes(data, bounds)[1], bounds), bounds
    )
    refuse_rising(rows, homes, tops == np.inf)
    # Neither x nor the support need be on the scale of z, so from here the modes set it.
    near, size = _probes([direct, homes], bounds)
    found = [further_summits(rows, homes, near, size, bounds)]
    if np.any(np.ptp(np.concatenate([points, near]), axis=0) > 1.5 * size):
        found.append(further_summits(rows, homes, points, span, bounds))
    owners, starts, steps = map(np.concatenate, zip(*found, strict=True))
    others, heights = modes_above(rows.take(owners), starts, steps, bounds)
    refuse_rising(rows.take(owners), others, heights == np.inf)
    modes, best = np.concatenate([homes, others]), tops.copy()
    owners, heights = np.append(np.arange(len(rows)), owners), np.append(tops, heights)
    np.maximum.at(best, owners, heights)
    highest = np.flatnonzero(heights == best[owners])[::-1]
    homes[owners[highest]] = modes[highest]
    size = _probes([direct, homes], bounds)[1]
    # A single mode sets no scale, and on a flat top it may be within rounding of 0.
    is_lone = np.ptp(np.concatenate([direct, homes]), axis=0) == 0
    is_level, far = levels_off(rows, homes, best, np.maximum(size, span * is_lone), bounds)
    if is_level.all() and not len(direct):
        raise ValueError(
            "No peak was found in the likelihood of any x, and it stays level as z runs off. Say "
            "where z lies with support=, or check the density."
        )
    # No row has under 1/N of its top at the optimum, so D cannot reach N on far lower modes.
    matters = heights >= best[owners] - np.log(_SPARE * (rows.counts.sum() + len(direct)))
    rows, modes = rows.take(owners[matters]), modes[matters]
    refuse_rising(rows, modes, are_poles(rows, modes, bounds))
    runs = np.array_split(np.arange(len(modes)), len(modes) // _RUN + 1)
    widths, steep = np.concatenate(
        [_half_widths(rows.take(run), modes[run], size, bounds) for run in runs], axis=1
    )
    skewed = (steep < widths / 4).reshape(len(modes), -1).any(axis=1)
    # Seeds that fill the hull catch a peak of D that lies far from any mode.
    extent = np.concatenate([modes, direct])
    filler = box_grid(extent.min(axis=0), extent.max(axis=0), _PROBES)
    coarse = np.maximum(widths.max(axis=0), 8 * np.ptp(extent, axis=0) / _PROBES)
    edges = homes[:0]
    if rows.kernel.dim == 1:
        edges = np.append(modes, edges_of(rows, modes, widths, size, bounds))
    seeds = np.concatenate([modes, modes[skewed], filler])
    widths = np.concatenate([widths, steep[skewed], np.full(filler.shape, coarse)])
    return Survey(homes, seeds, widths, edges, far)


def _probes(parts: list[Array], bounds: Bounds) -> tuple[Array, Array]:
    """Return allowed points spread over each of ``parts``, and their extent."""
    parts = [part for part in parts if len(part)] or [np.ones((1, *parts[0].shape[1:]))]
    parts = [np.clip(part, *bounds) for part in parts]
    some = [part[spaced(len(part), _PROBES // 4)] for part in parts]
    boxes = [box_grid(part.min(axis=0), part.max(axis=0), _PROBES // 2) for part in parts]
    points = distinct(np.concatenate(some + boxes))
    size = np.maximum(np.ptp(points, axis=0), 1e-3 * np.abs(points).max(axis=0))
    return points, np.where(size > 0, size, 1.0)


def _half_widths(rows: Rows, modes: Array, size: Array, bounds: Bounds) -> Array:
    """Return how far along each axis the log-likelihood stays within 1/2 of its top.

    The first line is for the wider side, and the second for the narrower unless that is an edge.
    """
    tops, each = rows.kernel.logpdf(rows.x, modes), np.arange(len(modes))
    least = np.min(np.abs(modes / size), where=modes != 0, initial=1)
    ladder, widths = np.exp2(np.arange(max(np.log2(least) // 1 - 56, -800), 13)), []
    for axis, length in zip(np.eye(rows.kernel.dim), np.atleast_1d(size), strict=True):
        sides, slopes = [], []
        for sign in (-1, 1):
            shift = np.multiply.outer(sign * length * ladder, axis.reshape(modes.shape[1:]))
            points = modes + shift[:, None]
            clipped = np.clip(points, *bounds)
            logs = rows.kernel.logpdf(rows.x, clipped)
            near = (points == clipped).reshape(*logs.shape, -1).all(axis=2) & (logs >= tops - 0.5)
            last = np.maximum(np.logical_and.accumulate(near).sum(axis=0) - 1, 0)
            # A likelihood that never falls has no width of its own.
            sides.append(length * np.where(near.all(axis=0), 1.0, ladder[last]))
            slopes.append(near[last, each] & (logs[last, each] < tops - 1e-4))
        wide = np.max(sides, axis=0)
        widths.append([wide, np.where(slopes, sides, wide).min(axis=0)])
    return np.stack(widths, axis=-1).reshape(2, *modes.shape)
