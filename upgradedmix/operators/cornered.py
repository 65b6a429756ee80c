"""The operator of noise with corners, whose likelihood is smooth between a few for each point."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from upgradedmix._blocks import blockwise
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.factor import TINY
from upgradedmix.operators.halving import HalvedOperator, Halves
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.ordered import Merge, OrderedOperator
from upgradedmix.operators.panels import Panels, run_starts
from upgradedmix.operators.pieces import Pieces
from upgradedmix.operators.runs import heaviest, middles_of, union
from upgradedmix.operators.tiled import Tile

_FEW_ENTRIES, _TILE_ROWS = 3e5, 256
_RIDGE = 1e-10
# In widths.
_RUN = _PANEL = 0.25


def cuts_at(x: Array, points: Array, offsets: Array) -> Array:
    """Cut sorted ``x`` at ``offsets`` from ``points``. Those within rounding of one stand apart."""
    places = offsets[:, None] + points
    slack = 8 * np.spacing(np.abs(offsets)[:, None] + np.abs(points))
    return x.searchsorted([places - slack, places + slack]).ravel()


class CorneredOperator(OrderedOperator):
    """``K[i, k] = shape(x[i] - points[k])`` times ``exp(log_scale)``, for sorted x and points.

    ``halves`` are the cells of x, if they are at hand.
    """

    _suits_pooling = True

    def __init__(
        self,
        pieces: Pieces,
        x: Array,
        points: Array,
        log_scale: Array | float = 0.0,
        halves: Halves | None = None,
    ) -> None:
        self._pieces, self._x, self._points, self._size = pieces, x, points, len(points)
        self.log_scale, self._halves = log_scale, halves

    @cached_property
    def _products(self) -> Operator:
        if self._is_cheap:
            return self._matrix(self._pieces.reach)
        self._halves = self._halves or Halves.facing(self._pieces, self._x, self._points)
        return HalvedOperator(self._halves, self._points)

    def dot(self, weights: Array) -> Array:
        return self._products.dot(weights)

    def rdot(self, values: Array) -> Array:
        return self._products.rdot(values)

    def _pattern(self, reach: Array) -> tuple[Array, Array, Array]:
        """Return the first row of each tile, and the first and the stop of its lines."""
        x, points = self._x, self._points
        starts = np.arange(0, len(x), _TILE_ROWS)
        ends = np.array([x[starts], x.take(starts + _TILE_ROWS - 1, mode="clip")])
        # A row in the tail of every point has its curvature on the nearest.
        ends = ends.clip(*points[[0, -1]] + self._pieces.middle)
        first, stop = points.searchsorted(ends - reach[::-1, None])
        return starts, first, stop

    def _matrix(self, reach: Array) -> MatrixOperator:
        starts, first, stop = self._pattern(reach)
        rows, lines = np.arange(len(self._x)), np.arange(self._size)
        if len(starts) == 1 or 2 * (stop - first).mean() > self._size:
            starts, first, stop = starts[:1], np.zeros(1, dtype=int), np.array([self._size])
        tiles = [
            Tile(lines[a:b], own, self._x[own] - self._points[a:b, None])
            for a, b, own in zip(first, stop, np.split(rows, starts[1:]), strict=True)
        ]
        # A call to a SciPy density costs as much as a small tile's entries.
        offsets = np.concatenate([tile.block for tile in tiles], axis=None)
        ends = np.cumsum([tile.block.size for tile in tiles])[:-1]
        entries = np.split(blockwise(self._pieces.shape, offsets), ends)
        for tile, values in zip(tiles, entries, strict=True):
            tile.block[...] = values.reshape(tile.block.shape)
        return MatrixOperator(tiles, self._size, np.zeros(len(rows)))

    @cached_property
    def _is_cheap(self) -> bool:
        _, first, stop = self._pattern(self._pieces.reach)
        return bool((stop - first).mean() * len(self._x) <= _FEW_ENTRIES)

    @property
    def _cheap_runs(self) -> int:
        return self._size // 2000

    def solvable(self, curvature: Curvature) -> Curvature:
        # Under a flat top two free columns can be equal, and their difference is all rounding.
        columns = curvature.columns.copy()
        columns[self.free] += _RIDGE * curvature.bound[self.free]
        return replace(curvature, columns=columns)

    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if self._is_cheap:
            return self._products.approximate_inverse(curvature)
        return self._body.approximate_inverse(curvature)[0], False

    @cached_property
    def _body(self) -> MatrixOperator:
        return self._matrix(self._pieces.body)

    def keeping(self, columns: Array) -> CorneredOperator:
        kept = CorneredOperator(
            self._pieces, self._x, self._points[columns], self.log_scale, self._halves
        )
        if isinstance(self._products, MatrixOperator):
            kept._products, kept._is_cheap = self._products.keeping(columns), True
        return kept

    def _runs(self) -> Array:
        cells = np.floor(self._points / (_RUN * self._pieces.width))
        return union(super()._runs(), run_starts(cells))

    def _panels(self, points: Array, cuts: Array) -> Panels:
        panels = Panels.of_width(self._x, _PANEL * self._pieces.width)
        return panels.cut(cuts_at(self._x, points, cuts))

    def merging(self, columns: Array) -> Merge:
        points = self._points[columns]
        panels = self._panels(points, self._pieces.cuts)

        def merge(values: Array) -> tuple[OrderedOperator, Array]:
            rule = panels.rule(values)
            operator = CorneredOperator(self._pieces, rule.nodes, points)
            # A row that only other columns reach would have no density.
            if not (reached := operator.dot(np.ones(len(points))) > 0).all():
                operator = CorneredOperator(self._pieces, rule.nodes[reached], points)
            return operator, rule.weights[reached]

        return merge

    @cached_property
    def _coarse(self) -> tuple[Array, Merge]:
        """Two rows a panel give a preconditioner, and can stay where they are."""
        starts = self._isolating_free(self._runs())
        points = self._points[middles_of(starts, self._size)]
        panels = self._panels(points, self._pieces.corners)
        rows = panels.split(panels.sizes > 1, 2).starts
        coarse = CorneredOperator(self._pieces, self._x[middles_of(rows, len(self._x))], points)
        return starts, lambda values: (coarse, np.add.reduceat(values, rows))

    def told_apart(self, rows: Array, masses: Array, distance: float) -> Array:
        """Mark independent free columns, under this curvature of the ``rows``.

        Of neighbours within a relative ``distance``, only that with the most mass is marked.
        """
        order = np.argsort(self.free)
        free, rows = self.merging(self.free[order])(rows)
        assert isinstance(free, CorneredOperator)
        lengths, apart = np.zeros((2, len(order)))
        for lines, own, block in free._body.tiles:
            lengths[lines] += np.square(block) @ rows[own]
            # The line before a tile's first is 0 on its rows.
            apart[lines] += np.square(np.diff(block, axis=0, prepend=0)) @ rows[own]
        # Under a jump close atoms are many, and must not all be chained into one.
        steps = np.append(0, np.sqrt(apart / (lengths + TINY))[1:])
        spans = accumulate(steps, lambda span, step: (span + step) * (span + step < distance))
        marked = heaviest(np.cumsum((np.array([*spans]) == 0) & (steps > 0)), masses[order])
        marked[marked] = free._body.keeping(marked).independent(rows)
        return marked[np.argsort(order)]

    def _contrasts(self, rows: Array) -> Array:
        pieces, x, ends = self._pieces, self._x, self._points[[0, -1]]
        # The entries count squared, which matters for a row in the tail of every point.
        outside = np.flatnonzero((x < ends[0] + pieces.middle) | (x > ends[1] + pieces.middle))
        rows = rows.copy()
        rows[outside] *= pieces.shape(x[outside] - ends[:, None]).max(axis=0)
        seen, gaps = self.rdot(rows), np.diff(self._points) / pieces.width
        # A jump of one heavy row shows in the difference.
        return (seen[1:] + seen[:-1]) * gaps / 2 + np.abs(np.diff(seen))
