"""The likelihood of a normal x whose z is its mean and sd, through grids in x."""

from functools import partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.octaves import OctaveOperator, octave_cost
from upgradedmix.routes.columns import Columns

_SMALL_MATRIX, _MOST_COST = 3e5, 1.3e8
_MOST_SHORTFALL = 8


class OctaveColumns(Columns):
    """Takes small matrices entry by entry."""

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) * len(self.x) < _SMALL_MATRIX or not self._suits_grids(points):
            return super().operator(points, store=store, rough=rough)
        build = partial(OctaveOperator, self.x, points, self.log_scale)
        if rough or not store:
            return build(rough=rough)
        return CostlyOperator(build(), partial(build, rough=True))

    def _suits_grids(self, points: Array) -> bool:
        sds = points[:, 1]
        # A row far from every allowed point needs entries that the grids leave out.
        if (-np.log(sds.min()) - self.log_scale).max() > _MOST_SHORTFALL:
            return False
        cost = octave_cost(self.x, sds)
        return bool(cost + _SMALL_MATRIX < min(self.entries(points), _MOST_COST))
