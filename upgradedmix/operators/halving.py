"""Sums of a function of ``x - z`` with corners: a multipole method that halves cells near them."""

from functools import cached_property

import numpy as np
from scipy import sparse

from upgradedmix._blocks import blockwise
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.panels import ranges, run_starts
from upgradedmix.operators.pieces import Level, Pieces

FARTHEST = 1e13
"""Widths from 0 within which cells far smaller than a width can be numbered."""

_MOST_CELLS = 2.0**61
_PROBES, _WINDOWS = 300, 2048
# The plain entries that cost as much as a cell, and as a level.
_CELL_COST, _LEVEL_COST = 3, 2000


class Halves:
    """Sorted ``values`` in the cells of the first ``depth`` levels, paired under their parents."""

    def __init__(self, pieces: Pieces, values: Array, depth: int) -> None:
        self.pieces, self.values, self.levels = pieces, values, pieces.levels[:depth]
        scaled, order = values / self.levels[-1].cell, self.levels[-1].order
        # A point too far out to be numbered meets no row, wherever it is put.
        cells = np.floor(scaled := scaled.clip(-_MOST_CELLS, _MOST_CELLS))
        table = chebyshev_table(2 * (scaled - cells) - 1, order).T.ravel()
        self.cells = cells = cells.astype(np.int64)
        self.parents: list[Array] = []
        self._places: list[Array] = []
        """For each level, where the cells stand among the halves of the parents."""
        for _ in self.levels:
            starts = run_starts(cells >> 1)
            first = np.arange(0, 2 * len(starts), 2).repeat(np.diff(starts, append=len(cells)))
            self._places.insert(0, first + (cells & 1))
            self.parents.insert(0, cells := cells[starts] >> 1)
        columns = order * self._places[-1][:, None].astype(np.int32) + np.arange(order, dtype="i")
        entries = table, columns.ravel(), np.arange(0, len(table) + 1, order, dtype=np.int32)
        self._basis = sparse.csr_array(entries, (len(values), self._size(-1)))
        self._transposed = self._basis.T

    @classmethod
    def facing(cls, pieces: Pieces, x: Array, points: Array) -> Halves:
        """Return the cells of ``x``, halved for as long as that saves work against ``points``."""
        probes = points[:: len(points) // _PROBES + 1]
        finest = 8 * np.abs(x[[0, -1]]).max() / _MOST_CELLS
        for depth, level in enumerate(pieces.levels[:-1], 1):
            first, stop = x.searchsorted(_open_cells(level, probes // level.cell) * level.cell)
            reached = (stop - first).sum() / len(probes)
            cells = len(x) / max(reached / max(len(level.open), 1), 1) + len(points)
            if reached * len(points) < _CELL_COST * cells + _LEVEL_COST or level.cell < finest:
                return cls(pieces, x, depth)
        return cls(pieces, x, len(pieces.levels))

    def _size(self, depth: int) -> int:
        """Return the numbers held at a level. One more parent stands for any that is missing."""
        return 2 * self.levels[depth].order * (len(self.parents[depth]) + 1)

    def moments(self, weights: Array) -> list[Array]:
        """Return for each level the moments of ``weights``, with a line for each parent."""
        found = [(self._transposed @ weights).reshape(-1, 2 * self.levels[-1].order)]
        for depth in range(len(self.levels) - 1, 0, -1):
            order = self.levels[depth - 1].order
            raised = np.zeros(self._size(depth - 1)).reshape(-1, order)
            raised[self._places[depth - 1]] = found[0][:-1] @ self.levels[depth].raising
            found.insert(0, raised.reshape(-1, 2 * order))
        return found

    def sums(self, moments: list[Array], meetings: list[tuple[Array, Array, Array]]) -> Array:
        """Return at each value the sum of the series that the other side's ``moments`` give."""
        above = np.zeros((len(self.parents[0]), self.levels[0].raising.shape[1]))
        for depth, (level, (met, windows, matrix)) in enumerate(
            zip(self.levels, meetings, strict=True)
        ):
            series = np.zeros(self._size(depth)).reshape(-1, 2 * level.order)
            np.matmul(above, level.raising.T, out=series[:-1])
            for begin in range(0, len(met), _WINDOWS):
                part = slice(begin, begin + _WINDOWS)
                around = moments[depth].take(windows[part], axis=0)
                series[met[part]] += around.reshape(len(around), -1) @ matrix
            if depth + 1 < len(self.levels):
                above = series.reshape(-1, level.order).take(self._places[depth], axis=0)
        return self._basis @ series.ravel()


class HalvedOperator(Operator):
    """``K[i, k] = shape(x[i] - points[k])``, for the x of ``rows`` and sorted ``points``."""

    def __init__(self, rows: Halves, points: Array) -> None:
        self.rows, self._lines = rows, Halves(rows.pieces, points, len(rows.levels))
        first, stop = rows.cells.searchsorted(_open_cells(rows.levels[-1], self._lines.cells))
        near, counts = ranges(first.ravel(), (stop - first).ravel()), (stop - first).sum(axis=1)
        entries = blockwise(rows.pieces.shape, rows.values[near] - points.repeat(counts))
        starts = np.append(0, np.cumsum(counts))
        self._near = sparse.csr_array((entries, near, starts), (len(points), len(rows.values)))

    def dot(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return np.stack([self.dot(vector) for vector in weights])
        return self.rows.sums(self._lines.moments(weights), self._to_x) + self._near.T @ weights

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        return self.rdot_from(values, self.rows.moments(values))

    def rdot_from(self, values: Array, moments: list[Array]) -> Array:
        """Do the job of `rdot`, given the rows' ``moments`` of the ``values``."""
        return self._lines.sums(moments, self._to_z) + self._near @ values

    @cached_property
    def _to_x(self) -> list[tuple[Array, Array, Array]]:
        sides = zip(self.rows.levels, self.rows.parents, self._lines.parents, strict=True)
        return [_meeting(x, z, -level.offsets, level.series.mT) for level, x, z in sides]

    @cached_property
    def _to_z(self) -> list[tuple[Array, Array, Array]]:
        sides = zip(self.rows.levels, self.rows.parents, self._lines.parents, strict=True)
        return [_meeting(z, x, level.offsets, level.series) for level, x, z in sides]


def _meeting(
    targets: Array, sources: Array, offsets: Array, series: Array
) -> tuple[Array, Array, Array]:
    """Return the ``targets`` with ``sources`` at some of the ``offsets``, those, and the matrix."""
    windows = np.full((len(targets), len(offsets)), len(sources), dtype=np.int32)
    # Looking the few up among the many is quicker.
    if len(sources) < len(targets):
        which, own, found = _matches(sources, -offsets, targets)
        windows[found, which] = own
    else:
        which, own, found = _matches(targets, offsets, sources)
        windows[own, which] = found
    met = np.flatnonzero((windows < len(sources)).any(axis=1))
    return met, windows[met], series.reshape(-1, series.shape[-1])


def _matches(cells: Array, offsets: Array, others: Array) -> tuple[Array, Array, Array]:
    """Return the indices of each offset, cell and one of ``others`` that is their sum."""
    sought = offsets[:, None] + cells
    places = others.searchsorted(sought)
    is_found = others.take(places, mode="clip") == sought
    which, own = np.nonzero(is_found)
    return which, own, places[is_found]


def _open_cells(level: Level, cells: Array) -> Array:
    """Return, as (2, cells, runs), the ends of each run of x's cells that is open to these of z."""
    starts = run_starts(level.open - np.arange(len(level.open)))
    low = level.open[starts]
    return np.array([low, low + np.diff(starts, append=len(level.open))])[:, None] + cells[:, None]
