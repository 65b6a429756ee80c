"""Points just either side of the jumps of a constraint, where a profile may want mass."""

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.base import Functions
from upgradedmix.routes.samples import distinct, jumps

_SECTIONS = np.linspace(0, 1, 257)


def edges_beside(functions: Functions, cuts: Array, origin: Array | float, bounds: Bounds) -> Array:
    """Do the job of `find_edges` for functions that can jump only at the user's values ``cuts``."""
    cuts = cuts[np.isfinite(cuts)]
    # Coding and decoding each round, and near 0 a kernel may divide by z.
    margin = 4 * np.spacing(np.abs(cuts) + np.abs(origin) + 1e-100)
    points = np.clip(cuts - origin + np.outer([-1, 0, 1], margin), *bounds)
    values = functions(points.ravel())
    values = values.reshape(len(values), *points.shape)
    steps = np.abs(np.diff(values, axis=1)).sum(axis=0)
    jumping = np.flatnonzero(steps.max(axis=0) > 0)
    return distinct(points[steps.argmax(axis=0)[jumping] + [[0], [1]], jumping].ravel())


def find_edges(functions: Functions, probes: Array) -> Array:
    """Return points just either side of each jump of the functions."""
    values = functions(probes)
    usable = np.isfinite(values).all(axis=0)
    probes, values = probes[usable], values[:, usable]
    if len(probes) < 2:
        return probes[:0]
    if probes.ndim == 1:
        before = jumps(values)[:20]
        starts, ends = probes[before], probes[before + 1]
    else:
        starts, ends = _across_the_boundary(probes, values)
    if not len(starts):
        return starts
    rises = []
    for _ in range(3):
        starts, ends, rise = _steepest_section(functions, starts, ends)
        rises.append(rise)
    # A function that is only steep, as an exponential is, rises less on each shorter section.
    sudden = rises[-1] > rises[-2] / 4
    starts, ends = starts[sudden], ends[sudden]
    if probes.ndim > 1 or not len(starts):
        return distinct(np.concatenate([starts, ends]))
    # A row's bound may lie just on the threshold, so go on to neighbouring numbers.
    for _ in range(4):
        starts, ends, _ = _steepest_section(functions, starts, ends)
    return distinct(np.concatenate([starts, ends, np.clip(0, starts, ends)]))


def _steepest_section(functions: Functions, starts: Array, ends: Array) -> tuple[Array, ...]:
    """Return the ends of the steepest short section of each path, and the rise across it."""
    path, rows = starts + np.multiply.outer(_SECTIONS, ends - starts), np.arange(len(starts))
    path[-1] = ends
    along = functions(path.reshape(-1, *starts.shape[1:])).reshape(-1, *path.shape[:2])
    steps = np.abs(np.diff(along, axis=1)).sum(axis=0)
    section = steps.argmax(axis=0)
    return path[section, rows], path[section + 1, rows], steps[section, rows]


def _across_the_boundary(probes: Array, values: Array) -> tuple[Array, Array]:
    """Pair each of the probes nearest to the boundary of an event with one on its other side."""
    starts, ends = [probes[:0]], [probes[:0]]
    scaled = probes / np.where(probes.std(axis=0) > 0, probes.std(axis=0), 1.0)
    for row in values:
        levels = np.unique(row)
        if len(levels) == 2:
            inside = row == levels[0]
            apart = np.square(scaled[inside, None] - scaled[~inside]).sum(axis=2)
            for here, there, distances in ((inside, ~inside, apart), (~inside, inside, apart.T)):
                nearest = np.argsort(distances.min(axis=1))[:16]
                starts.append(probes[here][nearest])
                ends.append(probes[there][distances[nearest].argmin(axis=1)])
    return np.concatenate(starts), np.concatenate(ends)
