"""A function of ``x - z`` with a few corners, as Chebyshev series on ever smaller cells.

Two cells, one of x and one of z, meet through a series if the function is smooth between them.
Otherwise they stay *open*, and their halves try again.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.factor import TINY
from upgradedmix.operators.falloff import ON_CHILDREN, ORDER, TOLERANCE
from upgradedmix.operators.runs import middles_of

# In widths: the smallest cell, and that below which only a corner keeps cells open.
_FINEST, _FINE = 2.0**-32, 2.0**-6
_MOST_OPEN, _BESIDE, _PROBES = 400, 4, 16
# In widths, twice as far as a corner that is found by trial can be off.
_ASTRAY = 4e-9
# A cell is at most a width long, or this share of its distance from the middle of the function.
_SHARE = 1 / 4
# So many terms on a small cell are the mark of a power such as 1.5, which is no polynomial.
_BRANCHING = 9
_NEARLY = 1e-3


class Level(NamedTuple):
    cell: float
    order: int
    """Terms of the series on a cell."""
    open: Array
    """The sorted offsets, from a cell of z to one of x, at which no series will do."""
    offsets: Array
    """Offsets between parents, some of whose halves meet here."""
    series: Array
    """For each of them a matrix, from the series on two halves of z to those on two of x."""
    raising: Array
    """Turns the moments on two halves into those on their parent."""


@record
class Pieces:
    """The function ``shape``, which peaks at 1 over a ``width``."""

    shape: Callable[[Array], Array]
    width: float
    corners: Array
    levels: list[Level]
    """From the coarsest."""
    middle: float
    """Where the function peaks."""
    reach: Array
    body: Array
    """The ends of the ranges in which it matters at all, and to a rough curvature."""

    @classmethod
    def fitted(
        cls,
        shape: Callable[[Array], Array],
        width: float,
        modes: Array,
        ends: Array,
        reach: Array,
        body: Array,
        floor: float,
    ) -> Pieces | None:
        """Keep ten digits of the value plus ``floor``, or return None if that takes too many cells.

        Corners are found by trial, and moved to any of the ``modes`` or ``ends`` that is as near.
        The first mode is the highest.
        """
        cell, middle = 2 ** np.ceil(np.log2(np.abs(reach).max())), modes[0]
        low, high = np.arcsinh((reach - middle) / width)
        spread = np.linspace(low, high, _PROBES + 2)[1:-1]
        probes, parents, order = middle + width * np.sinh(spread), np.arange(-1, 2), ORDER
        levels = []
        while len(parents) and (cell := cell / 2) > _FINEST * width:
            offsets = np.unique(2 * parents[:, None] + np.arange(-1, 2))
            offsets = offsets[((offsets + 1) * cell > reach[0]) & ((offsets - 1) * cell < reach[1])]
            # The probes stand for the cells that met higher up, whose moments pass through here.
            tried = np.append(offsets, np.rint(probes / cell))
            series, orders = _series(shape, cell, tried, order, floor)
            orders[cell > np.maximum(width, _SHARE * np.abs(tried * cell - middle))] = ORDER + 1
            is_met, above = orders <= order, order
            if cell <= _FINE * width:
                order = orders[is_met].max(initial=1)
            is_met, series = is_met[: len(offsets)], series[: len(offsets), :order, :order]
            between = _between_halves(parents, offsets[is_met], series[is_met])
            parents = offsets[~is_met]
            raising = ON_CHILDREN[:, :order, :above].reshape(-1, above)
            levels.append(Level(float(cell), order, parents, *between, raising))
            if len(parents) > _MOST_OPEN:
                return None
        found, slack = _last_open([each for each in levels if each.cell <= _FINE * width])
        for known in modes, ends:
            which, where = np.nonzero(np.abs(found[:, None] - known) <= slack[:, None])
            found[which] = known[where]
        # Only an end is known exactly, so any other jump is placed just on its upper side.
        below, above = shape(found + _ASTRAY * width * np.array([[-1], [1]]))
        jumps = (np.abs(above - below) > 1e-7) & ~np.isin(found, ends)
        corners = np.unique(found + jumps * np.sign(above - below) * _ASTRAY * width)
        return cls(shape, width, corners, levels, middle, reach, body)

    @cached_property
    def _powers(self) -> Array:
        """The power of the distance as which the function sets out from each corner."""
        steps = np.outer([1e-10, 1e-6], [-1, 1])[..., None] * self.width
        steps = steps + 4 * np.sign(steps) * np.spacing(np.abs(self.corners))
        near, far = self.shape(self.corners + steps).max(axis=1) + TINY
        return np.where(near > TINY, np.log(far / near) / np.log(steps[1, 1] / steps[0, 1]), np.inf)

    @property
    def peaks(self) -> Array:
        """The corners at which a sum can peak, as it cannot where a term only sets out from 0."""
        return self.corners[self._powers < _NEARLY]

    @property
    def cusps(self) -> Array:
        """The corners from which the function sets out as a root, whose curvature has no bound."""
        return self.corners[(self._powers > _NEARLY / 100) & (self._powers < 1 - _NEARLY)]

    @cached_property
    def concavity(self) -> float:
        """About the most that the function curves downward between its corners, but at cusps."""
        close = self.width * np.geomspace([1e-4, -1e-4], [1, -1], 60).ravel()
        at = self.middle + self.width * np.sinh(np.linspace(-8, 8, 1000))
        at = np.append(at, self.corners[:, None] + close)
        at = at[np.all(np.abs(at - self.cusps[:, None]) > self.width / 8, axis=0)]
        steps = np.abs(at - self.corners[:, None]).min(axis=0, initial=self.width / 8) / 2
        at, steps = at[steps > 1e-5 * self.width], steps[steps > 1e-5 * self.width]
        below, level, above = self.shape(at + np.outer([-1, 0, 1], steps))
        return float(np.max((2 * level - below - above - 1e-14) / np.square(steps), initial=0))

    @cached_property
    def cuts(self) -> Array:
        """Offsets between which a Gauss rule on a short panel integrates the function."""
        graded = np.array([each.cell for each in self.levels if each.order >= _BRANCHING])
        is_branching = graded[-1] <= _FINE * self.width
        steps = graded[(1e-7 * self.width < graded) & (graded < self.width / 2) & is_branching]
        beside = (self.corners[:, None] + np.append(steps, -steps)).ravel()
        astray = self.corners[:, None] + 2 * _ASTRAY * self.width * np.array([-1, 1])
        return np.concatenate([self.corners, astray, beside[self.shape(beside) > 0]], axis=None)


def _last_open(levels: list[Level]) -> tuple[Array, Array]:
    """Return the places where open cells come to an end, and how far off each may be."""
    found, later = [np.empty((2, 0))], np.empty(0)
    for level in reversed(levels):
        offsets = level.open[
            np.all(np.abs(level.open[:, None] - later / level.cell) > _BESIDE, axis=1)
        ]
        starts = np.flatnonzero(np.diff(offsets, prepend=-np.inf) > _BESIDE)
        middles = offsets[middles_of(starts, len(offsets))]
        found.append(level.cell * np.array([middles, np.full(len(middles), _BESIDE)]))
        later = level.open * level.cell
    places, slack = np.hstack(found)
    return places, slack


@cache
def _fit(size: int) -> tuple[Array, Array]:
    """Return the offsets between nodes on two cells, ends included, and the map to a series."""
    nodes = chebyshev.chebpts2(size)
    return np.subtract.outer(nodes, nodes) / 2, np.linalg.inv(chebyshev_table(nodes, size).T)


def _series(
    shape: Callable[[Array], Array], cell: float, offsets: Array, most: int, floor: float
) -> tuple[Array, Array]:
    """Return the series at each offset, and the terms that it needs, or more than ``most``."""
    apart, fit = _fit(most + 3)
    values = shape(cell * (offsets[:, None, None] + apart))
    series, least, top = fit @ values @ fit.T, values.min(axis=(1, 2)), values.max(axis=(1, 2))
    # Beside a corner far from 0, the offset itself has few digits to spare.
    rounding = 2e-15 * (top + np.abs(offsets) * (top - least))
    allowed = TOLERANCE * (least / 10 + 3 * floor) + rounding
    is_large = np.abs(series).max(axis=1) > allowed[:, None]
    return series, (is_large * np.arange(1, most + 4)).max(axis=1)


def _between_halves(parents: Array, offsets: Array, series: Array) -> tuple[Array, Array]:
    """Return the ``parents`` with halves at some of the ``offsets``, and the matrix of each."""
    halves = 2 * parents[:, None, None] + np.array([[0, -1], [1, 0]])
    blocks = np.tensordot(halves[..., None] == offsets, series, 1).swapaxes(2, 3)
    used, size = blocks.any(axis=(1, 2, 3, 4)), 2 * series.shape[-1]
    return parents[used], blocks[used].reshape(-1, size, size)
