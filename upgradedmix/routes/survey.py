"""Finds numerically where the likelihood of a kernel with no stated geometry lies."""

from dataclasses import dataclass

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.climb import compass_climb
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.samples import Rows, distinct, spaced

_PROBES = 128
_MEASURED_ROWS = 400


@dataclass(frozen=True)
class Survey:
    homes: Array
    """A likely z for each row."""
    seeds: Array
    widths: Array


def box_grid(low: Array, high: Array, size: int) -> Array:
    """Return about ``size`` points that fill a box, as scalars if it has one dimension."""
    if np.ndim(low) == 0:
        return np.linspace(low, high, size)
    axes = np.linspace(low, high, max(round(size ** (1 / len(low))), 2)).T
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(low))


def survey(rows: Rows, direct: Array, bounds: Bounds) -> Survey:
    """Locate every row roughly, then measure the mode and width of a few hundred exactly."""
    kernel, x = rows.kernel, rows.x
    comparable = x.shape[1:] == direct.shape[1:]
    known = [np.clip(part, *bounds) for part in (direct, x if comparable else direct) if len(part)]
    ends = np.array(np.broadcast_arrays(*bounds)).reshape(2, *direct.shape[1:])
    known.append(ends[np.isfinite(ends).reshape(2, -1).all(axis=1)])
    hull = np.concatenate(known)
    size = np.maximum(np.ptp(hull, axis=0), 1e-3 * np.abs(hull).max(axis=0))
    size = np.where(size > 0, size, 1.0)
    probes = [part[spaced(len(part), _PROBES // 4)] for part in known]
    probes += [
        box_grid(part.min(axis=0), part.max(axis=0), _PROBES // 2) for part in known if len(part)
    ]
    points = distinct(np.concatenate(probes))
    peak, best = Columns(kernel, x).row_maxima(points)
    homes = points[best]
    if comparable:
        own = np.clip(x, *bounds)
        closer = kernel.logpdf(x, own) >= peak
        homes[closer], peak[closer] = own[closer], np.inf
    lost = np.flatnonzero(~(peak > -np.inf))
    if len(lost):
        # Look far and near for the rows that no probe explains.
        ladder = np.multiply.outer(np.outer([-1, 1], np.logspace(-9, 3, 49)).ravel(), size)
        tries = np.clip((x[lost] if comparable else homes[lost]) + ladder[:, None], *bounds)
        homes[lost] = tries[
            kernel.take(lost).logpdf(x[lost], tries).argmax(axis=0), np.arange(len(lost))
        ]

    def likelihood(points: Array, owners: Array) -> Array:
        return kernel.take(owners).logpdf(x[owners], points)

    measured = spaced(len(x), _MEASURED_ROWS)
    steps = np.broadcast_to(size / 8, homes[measured].shape)
    modes, tops = compass_climb(
        lambda z, j: likelihood(z, measured[j]), homes[measured], steps, bounds
    )
    homes[measured] = modes
    widths = _half_widths(rows.take(measured), modes, tops, size, bounds)
    # Seeds that fill the hull catch the further modes of a likelihood that has several.
    extent = np.concatenate([modes, direct])
    filler = box_grid(extent.min(axis=0), extent.max(axis=0), _PROBES)
    coarse = np.broadcast_to(
        np.maximum(widths.max(axis=0), 8 * np.ptp(extent, axis=0) / _PROBES), filler.shape
    )
    typical = np.broadcast_to(np.median(widths, axis=0), homes.shape)
    return Survey(
        homes, np.concatenate([modes, homes, filler]), np.concatenate([widths, typical, coarse])
    )


def _half_widths(rows: Rows, modes: Array, tops: Array, size: Array, bounds: Bounds) -> Array:
    """Return how far along each axis the log-likelihood stays within 1/2 of its top."""
    ladder = np.exp2(-np.arange(40.0))
    widths = []
    for axis, length in zip(np.eye(rows.kernel.dim), np.atleast_1d(size), strict=True):
        near = np.zeros((len(ladder), len(modes)), dtype=bool)
        for sign in (-1, 1):
            shift = np.multiply.outer(sign * length * ladder, axis.reshape(modes.shape[1:]))
            points = modes + shift[:, None]
            clipped = np.clip(points, *bounds)
            inside = (points == clipped).reshape(*near.shape, -1).all(axis=2)
            near |= inside & (rows.kernel.logpdf(rows.x, clipped) >= tops - 0.5)
        widths.append(length * ladder[np.where(near.any(axis=0), near.argmax(axis=0), -1)])
    return np.stack(widths, axis=-1).reshape(modes.shape)
