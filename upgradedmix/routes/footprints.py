"""Tiles for a kernel whose z sets its own width, so that a row has no reach but a point has."""

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.routes.density import Density

_FEW_ROWS, _RUN, _MANY_WIDTHS = 400, 128, 100


@record
class Footprints:
    """Runs of ``rows`` that span ``low`` to ``high`` in x, which a z reaches by its footprint."""

    rows: list[Array]
    low: Array
    high: Array
    kernel: Density
    is_sparse = False

    @classmethod
    def of(cls, kernel: Density, x: Array) -> Footprints | None:
        if len(x) <= _FEW_ROWS or kernel.footprint(kernel.locate(x[:1])) is None:
            return None
        if np.ptp(kernel.row_position(x)) < _MANY_WIDTHS:
            return None
        runs = np.array_split(np.argsort(x, kind="stable"), len(x) // _RUN)
        low, high = x[[run[[0, -1]] for run in runs]].T
        return cls(runs, low, high, kernel)

    def reached(self, points: Array) -> list[Array]:
        ends = self.kernel.footprint(points)
        assert ends is not None
        meets = (ends[0] <= self.high[:, None]) & (ends[1] >= self.low[:, None])
        return [np.flatnonzero(each) for each in meets]
