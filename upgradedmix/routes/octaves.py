"""The likelihood of a normal x whose z is its mean and sd, through grids in x."""

from functools import partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.octaves import OctaveOperator, octave_cost
from upgradedmix.routes.columns import MAX_STORED, Columns
from upgradedmix.routes.separable import MOST_SHORTFALL, SMALL_MATRIX


class OctaveColumns(Columns):
    """Takes small matrices entry by entry."""

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) * len(self.x) < SMALL_MATRIX or not self._suits_grids(points):
            return super().operator(points, store=store, rough=rough)
        build = partial(OctaveOperator, self.x, points, self.log_scale)
        if rough or not store:
            return build(rough=rough)
        return CostlyOperator(build(), partial(build, rough=True))

    def _suits_grids(self, points: Array) -> bool:
        sds = points[:, 1]
        if (-np.log(sds.min()) - self.log_scale).max() > MOST_SHORTFALL:
            return False
        cost = octave_cost(self.x, sds)
        return bool(cost + SMALL_MATRIX < min(self.entries(points), MAX_STORED))
