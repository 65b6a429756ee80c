"""The likelihood of a vector with normal noise, through a grid wherever the points lie thickly."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.interpolated import InterpolatedOperator, Piece
from upgradedmix.operators.separable import (
    SeparableOperator,
    lie_thickly,
    separable_cost,
    shared_nodes,
)
from upgradedmix.routes.columns import MAX_ENTRIES, Columns

_SMALL_MATRIX = 2e6
_MOST_SHORTFALL = 8


class SeparableColumns(Columns):
    """Takes the few points in thin tails, and small matrices, entry by entry."""

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) * len(self.x) < _SMALL_MATRIX or (found := self._core(points)) is None:
            return super().operator(points, store=store, rough=rough)
        core, thick = found
        if thick.all():
            return core
        every = np.arange(len(self.x))
        others = super().operator(points[~thick], store=store, rough=rough)
        pieces = [Piece.at(every, core, thick), Piece.at(every, others, ~thick)]
        return InterpolatedOperator(pieces, self.log_scale)

    def _core(self, points: Array) -> tuple[Operator, Array] | None:
        """Return the operator at the points that lie thickly, and mark them; if that is quicker."""
        kernel = self.kernel
        assert kernel.normal_precision is not None
        root = np.linalg.cholesky(kernel.normal_precision)
        rows, places = kernel.locate(self.x) @ root, points @ root
        shortfall = kernel.logpdf(self.x[:1], kernel.locate(self.x[:1])) - self.log_scale
        thick = lie_thickly(places)
        # A row far from every allowed point needs entries that the grid leaves out.
        if shortfall.max() > _MOST_SHORTFALL or not thick.any():
            return None
        places, entries = places[thick], min(self.entries(points[thick]), MAX_ENTRIES)
        nodes = shared_nodes(rows, places)
        if entries < _SMALL_MATRIX or not separable_cost(rows, places, nodes) < entries:
            return None
        return SeparableOperator(rows, places, nodes, np.exp(shortfall), self.log_scale), thick
