"""The likelihood of a normal x whose z is its mean and sd, through grids in x."""

from functools import partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.interpolated import InterpolatedOperator, Piece
from upgradedmix.operators.octaves import OctaveOperator, octave_cost
from upgradedmix.routes.columns import MAX_STORED, Columns
from upgradedmix.routes.separable import MOST_SHORTFALL, SMALL_MATRIX


class OctaveColumns(Columns):
    """Takes small matrices, and rows that are far from every allowed point, entry by entry."""

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) * len(self.x) < SMALL_MATRIX:
            return super().operator(points, store=store, rough=rough)
        is_far = -np.log(points[:, 1].min()) - self.log_scale > MOST_SHORTFALL
        near, far = np.flatnonzero(~is_far), np.flatnonzero(is_far)
        cost = octave_cost(self.x[near], points[:, 1]) + len(far) * len(points) + SMALL_MATRIX
        if cost > min(self.entries(points), MAX_STORED):
            return super().operator(points, store=store, rough=rough)
        build = partial(self._through_grids, points, near, far)
        if rough or not store:
            return build(rough=rough)
        return CostlyOperator(build(rough=False), partial(build, rough=True))

    def _through_grids(self, points: Array, near: Array, far: Array, *, rough: bool) -> Operator:
        grids = OctaveOperator(self.x[near], points, self.log_scale[near], rough=rough)
        if not len(far):
            return grids
        every, others = np.ones(len(points), bool), self.take(far).operator(points)
        pieces = [Piece.at(near, grids, every), Piece.at(far, others, every)]
        return InterpolatedOperator(pieces, self.log_scale)
