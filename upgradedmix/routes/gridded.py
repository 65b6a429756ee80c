"""The likelihood of smooth rows from an even grid in z, which is coarser the blunter they are."""

from functools import cached_property

import numpy as np
from scipy import sparse

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.interpolated import Grid, InterpolatedOperator, Piece
from upgradedmix.routes.columns import Columns, Use
from upgradedmix.routes.density import Density
from upgradedmix.routes.reduction import bands_of, sharpest
from upgradedmix.routes.samples import spaced

# The order, the steps to try in widths, and the error allowed relative to an entry plus the floor.
_EXACT, _ROUGH = (24, (0.22, 0.16, 0.11), 1e-9), (12, (0.36, 0.25), 3e-3)
_FEW_ROWS = 150
_PROBED_ROWS, _PROBED_POINTS = 12, 1500


@record
class _Tier:
    """Some ``rows``, and a ``grid`` in units of ``step`` widths of the ``ruler``."""

    rows: Array
    columns: Columns
    ruler: Density
    step: float
    grid: Grid

    @classmethod
    def of(cls, whole: Columns, rows: Array, use: Use) -> _Tier | None:
        """Return the coarsest tier that is accurate at the busy points, if any is."""
        if len(rows) < _FEW_ROWS:
            return None
        columns, busy = whole.take(rows), use.busy
        order, steps, tolerance = _ROUGH if use.rough else _EXACT
        ruler = sharpest(columns.kernel, 0.0, busy)
        centres, points = columns.kernel.locate(columns.x), busy[spaced(len(busy), _PROBED_POINTS)]
        ranked, even = np.argsort(centres), spaced(len(rows), _PROBED_ROWS)
        for step in steps:
            tier = cls(rows, columns, ruler, step, Grid.under(_places(ruler, step, busy), order))
            served, weights = tier.weights(points)
            if not served.any():
                return None
            # The error is largest in a row beside a point, which the evenly spaced rows may miss.
            some = points[served][spaced(served.sum(), _PROBED_ROWS)]
            beside = centres.searchsorted(some, sorter=ranked)
            probes = ranked.take(np.append(even, beside), mode="clip")
            expected = columns.block(points, probes)
            errors = np.abs(weights @ columns.block(tier.nodes, probes) - expected)
            if np.all((errors <= tolerance * (expected + use.floor))[served]):
                return tier
        return None

    def weights(self, points: Array) -> tuple[Array, sparse.csr_array]:
        return self.grid.weights(_places(self.ruler, self.step, points))

    @cached_property
    def nodes(self) -> Array:
        return self.ruler.destabilise((self.grid.nodes + 0.5) * self.step)

    @cached_property
    def operator(self) -> Operator:
        return self.columns.operator(self.nodes)


def _places(ruler: Density, step: float, points: Array) -> Array:
    # Half a step keeps the nodes off an end of the domain.
    with np.errstate(divide="ignore"):
        return ruler.stabilise(points) / step - 0.5


class GriddedColumns(Columns):
    """Has a grid wherever the busy points are thick, and elsewhere takes each point as it is."""

    def __init__(self, kernel: Density, x: Array, log_scale: Array, homes: Array, use: Use) -> None:
        super().__init__(kernel, x, log_scale)
        self._homes, self._use = homes, use

    @cached_property
    def _tiers(self) -> tuple[list[_Tier], Array, Columns]:
        """The tiers of rows that are about equally sharp, then the other rows and their columns."""
        kernel, x = self.kernel, self.x
        # A row that peaks out of bounds is too steep for the grid.
        with np.errstate(all="ignore"):
            beyond = kernel.destabilise(kernel.stabilise(self._homes) + np.array([[-2], [2]]))
            others = np.fmax(*kernel.logpdf(x, beyond)) > self.log_scale + 1
        labels = bands_of(next(iter(kernel.per_row.values()), np.ones(len(x))))
        tiers = []
        for label in np.unique(labels):
            rows = np.flatnonzero((labels == label) & ~others)
            if (tier := _Tier.of(self, rows, self._use)) is None:
                others[rows] = True
            else:
                tiers.append(tier)
        return tiers, np.flatnonzero(others), self.take(others)

    def factorable(self, points: Array) -> Operator:
        return super().operator(points)

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if 10 * len(points) < len(self._use.busy) or not self._tiers[0]:
            return super().operator(points, store=store, rough=rough)
        tiers, others, columns = self._tiers
        pieces, left = [], [(others, columns, np.ones(len(points), dtype=bool))]
        for tier in tiers:
            served, weights = tier.weights(points)
            pieces.append(Piece(tier.rows, tier.operator, weights))
            left.append((tier.rows, tier.columns, ~served))
        pieces += [
            Piece.at(rows, columns.operator(points[marked], store=store, rough=rough), marked)
            for rows, columns, marked in left
            if len(rows) and marked.any()
        ]
        return InterpolatedOperator(pieces, self.log_scale)
