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
    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) * len(self.x) < _SMALL_MATRIX:
            return super().operator(points, store=store, rough=rough)
        kernel = self.kernel
        assert kernel.normal_precision is not None
        root = np.linalg.cholesky(kernel.normal_precision)
        rows, places = kernel.locate(self.x) @ root, points @ root
        shortfall = kernel.logpdf(self.x[:1], kernel.locate(self.x[:1])) - self.log_scale
        thick = lie_thickly(places)
        # A row far from every allowed point needs entries that the grid leaves out.
        if shortfall.max() > _MOST_SHORTFALL or not thick.any():
            return super().operator(points, store=store, rough=rough)
        nodes = shared_nodes(rows, places[thick])
        entries = min(self.entries(points[thick]), MAX_ENTRIES)
        if entries < _SMALL_MATRIX or not separable_cost(rows, places[thick], nodes) < entries:
            return super().operator(points, store=store, rough=rough)
        core = SeparableOperator(rows, places[thick], nodes, np.exp(shortfall), self.log_scale)
        if thick.all():
            return core
        every = np.arange(len(rows))
        others = super().operator(points[~thick], store=store, rough=rough)
        pieces = [Piece.at(every, core, thick), Piece.at(every, others, ~thick)]
        return InterpolatedOperator(pieces, self.log_scale)
